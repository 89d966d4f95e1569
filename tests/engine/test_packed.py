"""The executor that a GPU takes, run on the CPU against the loop."""

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from test_contract import CASES, swept
from test_fast_paths import undecided

from ablation_hooks import sweep
from ablation_hooks.engine import runner
from ablation_hooks.engine.fused.executor import Fused
from ablation_hooks.engine.fused.packed import Packed, Packing
from ablation_hooks.sweeps import driver

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:.*so the run uses fp32")


@pytest.fixture
def packing(monkeypatch):
    def begin(precision):
        monkeypatch.setattr(Packed, "suits", Fused.fits)
        monkeypatch.setattr(driver, "fast_precision", lambda *_: precision)

    return begin


def classified(model, out, **options):
    return sweep(model, tiny.tokenizer(), data=tiny.DEMO, languages="en", limit=12, out=out, **options)


def test_copies_do_not_overlap_and_rows_are_nearly_full():
    lengths = np.random.default_rng(0).integers(10, 100, 48)
    packing = Packing([list(range(48)), [5, 5, 7], list(range(48))], lengths, torch.device("cpu"))
    assert len(set(packing.filled)) == packing.lengths.sum() > 0.9 * len(packing.copies)
    assert (packing.places % packing.width + packing.lengths <= packing.width).all()


@pytest.mark.parametrize(("name", "budget"), [("classification", 10**6), ("embedding", 70), ("masked-lm", 300)])
def test_it_equals_the_loop(name, budget, packing, tmp_path, monkeypatch):
    model, options = CASES[name][0](), {"hook": "contract-shuffle", "monkeypatch": monkeypatch}
    expected = swept(name, model, tmp_path, "loop", **options)
    packing("fp32")
    monkeypatch.setattr(runner, "token_budget", lambda device: budget)
    pd.testing.assert_frame_equal(swept(name, model, tmp_path, "packed", **options), expected, atol=1e-4, rtol=0)


def test_fp16_keeps_the_baseline_the_predictions_and_a_zero(packing, tmp_path):
    model = undecided()
    tiny.projections(model)[0].weight.data.unflatten(1, (tiny.HEADS, -1))[:, 1] = 0
    expected = classified(model, tmp_path / "exact", grid="single", heads="L0H0+L1H1").examples()
    packing("bf16")
    run = classified(model, tmp_path / "fast", grid="single", heads="L0H0+L1H1")
    rows, noise = run.examples(), run.manifest["rounding_noise"]["logprob"]
    assert (run.manifest["executor"], run.manifest["precision"]) == ("packed", "fp16")
    assert rows["prediction"].equals(expected["prediction"])
    assert noise / 4 < (rows["logprob"] - expected["logprob"]).std() < 4 * noise < 0.01
    by_condition = rows.pivot(index="item", columns="condition", values="logprob")
    assert (by_condition["L0H1"] - by_condition["baseline"]).abs().max() < 1e-6


def test_what_overflows_fp16_gives_way_to_fp32(packing, tmp_path):
    options = {"grid": "layer", "hook": lambda z, site: z * (1e6 if site.layer == 1 else 0)}
    expected = classified(tiny.classifier(), tmp_path / "exact", **options)
    packing("bf16")
    tiny.assert_same_rows(classified(tiny.classifier(), tmp_path / "fast", **options), expected, 0.01)


@pytest.mark.parametrize(("family", "options"), [("deberta-v3", {}), ("bert", {"dtype": "bf16"})])
def test_the_fused_executor_takes_the_rest(family, options, packing, tmp_path):
    packing("bf16")
    assert classified(tiny.classifier(family), tmp_path, grid="layer", **options).manifest["executor"] == "fused"
