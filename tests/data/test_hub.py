"""What is asked of the hub, and what is then possible without it."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr

import datasets
import pandas as pd
import pytest
from data_tools import read, rows_of, saved
from huggingface_hub import constants
from tiny import LABELS, demo_rows

from ablation_hooks import UserError
from ablation_hooks.data.splits import are_parallel
from ablation_hooks.runtime.quiet import silence_loading


def publish(hub, first=0):
    def splits(code):
        rows = pd.DataFrame(demo_rows(code)).assign(label=lambda rows: rows["label"].map(LABELS.index))
        return {"train": rows[:6], "validation": rows[6:12], "test": rows[first:]}

    hub.add("facebook/xnli", {"all_languages": splits("es"), **{code: splits(code) for code in ("de", "en", "ru")}})


def go_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def test_only_the_split_is_downloaded_with_a_bar_and_is_then_there_offline(hub, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    publish(hub)
    with silence_loading(), redirect_stderr(terminal):
        splits = read(None, ["en", "de"])
    assert rows_of(splits["de"]) == demo_rows("de") and are_parallel(splits)
    assert hub.downloads() == ["README.md", "de/test-00000-of-00001.parquet", "en/test-00000-of-00001.parquet"]
    assert "test-00000-of-00001.parquet:" in terminal.getvalue()
    hub.requests.clear()
    go_offline(monkeypatch)
    assert read(None, ["de"])["de"].digest == splits["de"].digest
    with pytest.raises(UserError, match="HF_HUB_OFFLINE is set, and the cache lacks it"):
        read(None, ["ru"])
    assert not hub.requests


def test_four_ranks_ask_no_more_than_one(hub, monkeypatch):
    publish(hub)
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setattr(
        datasets.Dataset,
        "from_parquet",
        lambda paths, features: datasets.Dataset.from_pandas(pd.read_parquet(paths[0])),
    )
    with ThreadPoolExecutor(4) as ranks:
        digests = set(ranks.map(lambda _: read(None, ["en"])["en"].digest, range(4)))
    assert len(digests) == 1 and len(hub.requests) == len(set(hub.requests)) == 5


def test_a_new_revision_is_noticed(hub):
    for first in (0, 3):
        publish(hub, first)
        assert rows_of(read(None, ["en"])["en"]) == demo_rows("en")[first:]


def test_the_cards_names_of_the_classes_count(hub, tmp_path):
    names = {"name": "label", "dtype": {"class_label": {"names": {"0": "good", "1": "bad"}}}}
    about = {"features": [{"name": "text", "dtype": "string"}, names]}
    hub.add("my/moods", {"default": {"test": pd.DataFrame({"text": ["a", "b"], "label": [0, 1]})}}, dataset_info=about)
    task = saved(tmp_path / "moods.yaml", "texts: text\nlabels: [bad, good]\ndata: my/moods")
    assert read(None, task=task)["und"].labels.tolist() == [1, 0]


def test_a_gated_data_set_and_a_missing_subset_are_not_blamed_on_the_network(hub):
    publish(hub)
    hub.gated.add("facebook/xnli")
    with pytest.raises(UserError, match="is gated"):
        read(None, ["en"])
    hub.gated.clear()
    with pytest.raises(UserError, match="Unknown subset 'fr'"):
        read(None, ["fr"])


@pytest.mark.usefixtures("quick_harness")
def test_the_harness_gets_only_its_split_and_reads_the_docs_copy_offline(hub, monkeypatch, tmp_path):
    from ablation_hooks.engine.settings import Settings
    from ablation_hooks.harness.selection import Selection

    def prompts(**options):
        selection = Selection(Settings.of({"task": "lm-eval:xnli", "languages": "de"} | options))
        with selection.with_requests(None):
            (task,) = selection.tasks.values()
        return [instance.args for instance in task.instances]

    publish(hub)
    plain = prompts()
    assert hub.downloads() == ["README.md", "de/validation-00000-of-00001.parquet"] and len(plain) == 18
    with_shots = prompts(num_fewshot=1)
    assert any(row["premise"] in with_shots[0][0] for row in demo_rows("de")[:6])
    for name, content in hub.repositories["facebook/xnli"].items():
        if not name.startswith("all_languages/"):
            saved(tmp_path / "xnli" / name, content)
    hub.requests.clear()
    go_offline(monkeypatch)
    assert prompts() == prompts(data=tmp_path / "xnli") == plain
    assert prompts(data=tmp_path / "xnli", num_fewshot=1) == with_shots and not hub.requests
