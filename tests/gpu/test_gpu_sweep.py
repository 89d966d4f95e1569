import pytest
import torch
from tiny import DEMO, FAMILIES, assert_same_rows, classifier, logprobs, tokenizer

from ablation_hooks import sweep
from ablation_hooks.engine.fused.fork import Fork

pytestmark = pytest.mark.filterwarnings("error:The fast sweep")


def swept(out, family="bert", **options):
    return sweep(classifier(family), tokenizer(), data=DEMO, languages="en,de", out=out, **options)


@pytest.mark.parametrize("hook", ["zero", "mean", "resample"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_gpu_equals_the_cpu(family, hook, on_both):
    assert_same_rows(*on_both(lambda out: swept(out, family, hook=hook, dtype="fp32")), 1e-4)


def test_bf16_and_the_screen_keep_the_predictions(tmp_path):
    exact = swept(tmp_path / "exact", grid="single", dtype="fp32").examples()
    fast = swept(tmp_path / "fast", grid="single", dtype="bf16", mode="screened").examples()
    assert fast["prediction"].equals(exact["prediction"])
    assert (logprobs(fast) - logprobs(exact))[fast["exact"].to_numpy()].abs().max() < 0.05


def test_the_fork_never_waits_for_the_device(tmp_path, monkeypatch):
    logits = Fork.hidden

    def strict(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return logits(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Fork, "hidden", strict)
    done, wanted = swept(tmp_path, dtype="bf16").progress()
    assert done == wanted
