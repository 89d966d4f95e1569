import copy

import numpy as np
import pandas as pd
import peft
import pytest
import torch
from sklearn.metrics import f1_score
from tiny import (
    DEMO,
    FAMILIES,
    HEADS,
    LABELS,
    LAYERS,
    assert_same_rows,
    batch,
    classifier,
    demo_rows,
    logprobs,
    surgery_logits,
    tokenizer,
    write_data,
)
from torch.testing import assert_close

from ablation_hooks import register_hook, sweep
from ablation_hooks.engine.fused.executor import FusedPass
from ablation_hooks.engine.generic import _GenericPass
from ablation_hooks.engine.loop import Loop
from ablation_hooks.engine.runner import Runner

# A fall back to the plain loop would let every test here pass without the fork.
pytestmark = pytest.mark.filterwarnings("error:The fast sweep")

SUMS = ["L0H1+L2H3", "L0H0+L1H1+L1H3", "L1+L2-only-H1"]
EVERYTHING = {"grid": "single,all-but-one,layer", "heads": SUMS}


def swept(model, out, **options):
    return sweep(model, tokenizer(), **{"data": DEMO, "languages": "en", "limit": 4, "out": out} | options)


def assert_equals_surgery(run, model, scale=0.0):
    for (language, condition), rows in run.examples().groupby(["language", "condition"]):
        expected = surgery_logits(model, batch(language, rows["item"]), condition, scale).log_softmax(dim=1)
        assert_close(logprobs(rows), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_condition_equals_weight_surgery(family, tmp_path):
    model = classifier(family)
    run = swept(model, tmp_path, **EVERYTHING)
    assert len(run.examples()) == 4 * (1 + 2 * LAYERS * HEADS + LAYERS + len(SUMS))
    assert run.manifest["executor"] == "fused"
    assert_equals_surgery(run, model)


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_a_hook_that_is_not_positionwise_equals_weight_surgery(family, tmp_path):
    register_hook("test-halve")(lambda z, site: z * 0.5)
    model = classifier(family)
    assert_equals_surgery(swept(model, tmp_path, hook="test-halve", **EVERYTHING), model, scale=0.5)


@pytest.mark.parametrize("hook", ["mean", "resample", "test-noise", "test-flip"])
def test_the_fork_equals_the_plain_loop(hook, tmp_path, monkeypatch):
    register_hook("test-noise")(lambda z, site: z + torch.randn_like(z))
    register_hook("test-flip")(lambda z, site: z.flip(1))
    forked = swept(classifier(), tmp_path / "fork", hook=hook, **EVERYTHING)
    monkeypatch.setattr("ablation_hooks.sweeps.driver.verified_runner", lambda task, *_: Runner(Loop(task)))
    assert_same_rows(forked, swept(classifier(), tmp_path / "loop", hook=hook, **EVERYTHING), 2e-5)


def test_a_fork_that_disagrees_falls_back_with_a_warning(tmp_path, monkeypatch):
    for kind in (FusedPass, _GenericPass):
        monkeypatch.setattr(kind, "scores", lambda self, pairs, *_: self.baseline.take([0] * len(pairs)))
    model = classifier()
    with pytest.warns(UserWarning, match="uses the plain loop"):
        run = swept(model, tmp_path, grid="layer")
    assert_equals_surgery(run, model)


def test_a_peft_model_is_swept_as_merged_and_left_as_it_was(tmp_path):
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(classifier(), config).train()
    before = copy.deepcopy(model.state_dict())
    run = swept(model, tmp_path, grid="single")
    assert model.training
    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert_equals_surgery(run, model.merge_and_unload().eval())


def test_a_half_precision_model_in_training_mode_is_swept_in_fp32_without_dropout(tmp_path):
    model = classifier().half().train()
    with torch.inference_mode():
        run = swept(model, tmp_path, grid="layer")
    assert model.dtype == torch.float16
    assert_equals_surgery(run, model.float().eval())


def test_the_summary_is_the_examples_counted_by_hand(tmp_path):
    run = swept(classifier(), tmp_path, languages="en,de", limit=30, grid="layer")
    rows, summary = run.examples(), run.summary()
    assert rows["prediction"].nunique() > 1
    assert list(rows["label"]) == [demo_rows(row.language)[row.item]["label"] for row in rows.itertuples()]
    assert list(rows["cluster"]) == list(rows["item"] // 3)
    gold = [LABELS.index(label) for label in rows["label"]]
    assert np.array_equal(rows["logprob"], logprobs(rows)[range(len(rows)), gold])
    for line in summary.itertuples():
        chosen = rows if line.language == "all" else rows[rows["language"] == line.language]
        own, baseline = (chosen[chosen["condition"] == name] for name in (line.condition, "baseline"))
        accuracy, before = ((each["label"] == each["prediction"]).mean() for each in (own, baseline))
        assert (line.n, line.accuracy, line.delta_accuracy) == pytest.approx((len(own), accuracy, accuracy - before))
        assert line.macro_f1 == pytest.approx(f1_score(own["label"], own["prediction"], average="macro"))
        assert line.delta_logprob == pytest.approx(own["logprob"].mean() - baseline["logprob"].mean(), abs=1e-6)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "summary.csv"), summary)


def test_the_library_prints_nothing(checkpoint, tmp_path, capfd):
    data = write_data(tmp_path / "unread", {"en": demo_rows("en")})
    sweep(checkpoint, data=data, grid="layer", out=tmp_path / "run")
    assert capfd.readouterr() == ("", "")
