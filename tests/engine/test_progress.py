import io
from types import SimpleNamespace

from rich.console import Console

from ablation_hooks.runtime import progress


def test_kept_work_counts_in_the_share_and_not_in_the_pace(monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 60]).__next__))
    log = io.StringIO()
    with progress.metering(Console(file=log), 100, kept=40) as meter:
        meter.show(40)
        meter.show(50)
    assert log.getvalue() == "50% done in 0:01:00, about 0:05:00 left\n"
