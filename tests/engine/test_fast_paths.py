"""Batching, reduced precision and the screen, each against fp32 and exact results."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binom
from tiny import DEMO, HEADS, LAYERS, assert_same_rows, batch, classifier, logprobs, surgery_logits, tokenizer
from torch.testing import assert_close

from ablation_hooks import UserError, register_hook, sweep
from ablation_hooks.engine import linear, runner, screen
from ablation_hooks.engine.fused.fork import Fork, batches
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.linear import Matmul
from ablation_hooks.runs.audit import Audit
from ablation_hooks.runtime import devices
from ablation_hooks.sweeps import driver
from ablation_hooks.sweeps import rows as unit_rows

pytestmark = pytest.mark.filterwarnings("error:The fast sweep", "error:.*so the run uses fp32")

KEY = ["language", "item", "condition"]


def swept(out, model=None, **options):
    options = {"data": DEMO, "languages": "en,de", "grid": "single", "out": out} | options
    return sweep(model or undecided(), tokenizer(), **options)


def undecided(family="bert"):
    """A model with many close calls, whose heads each have a small effect, as in a trained one."""
    model = classifier(family)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "value" in name:
                parameter *= 0.15
        model.classifier.bias -= model(**batch("en", range(30))).logits.mean(dim=0)
    return model


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("exact"), dtype="fp32")


def flips(rows):
    baseline = rows[rows["condition"] == "baseline"].set_index(["language", "item"])["prediction"]
    return rows["prediction"].to_numpy() != baseline.loc[list(zip(rows["language"], rows["item"], strict=True))].array


def test_batches_hold_every_row_once_within_the_budget():
    random = np.random.default_rng(0)
    for _ in range(50):
        lengths, budget = random.integers(3, 40, 30).tolist(), int(random.integers(1, 200))
        groups = list(batches(range(30), lengths, budget))
        assert sorted(index for group in groups for index in group) == list(range(30))
        assert all(len(group) == 1 or sum(lengths[i] for i in group) <= budget for group in groups)


@pytest.mark.parametrize("budget", [1, 100, 10**6])
def test_results_do_not_depend_on_the_budget(budget, exact, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "token_budget", lambda device: budget)
    monkeypatch.setattr(unit_rows, "unit_size", lambda device: 17)
    assert_same_rows(swept(tmp_path), exact)


@pytest.mark.parametrize("options", [{"grid": "single"}, {"grid": "single", "heads": ["L0H0+L1H1"]}])
def test_batches_side_by_side_change_no_result_and_call_no_hook(options, tmp_path, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(runner, "token_budget", lambda device: 100)
    monkeypatch.setattr("ablation_hooks.engine.fused.workers._NARROWEST", 0)
    torch.set_num_threads(1)
    expected = swept(tmp_path / "one", **options)
    threads = {"_batch": set(), "replacement": set()}

    def watch(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: threads[name].add(threading.get_ident()) or real(*args))

    watch(Fork, "_batch")
    watch(Intervention, "replacement")
    torch.set_num_threads(2)
    assert_same_rows(swept(tmp_path / "two", **options), expected)
    assert threads["replacement"] == {threading.get_ident()}
    assert (len(threads["_batch"]) > 1) == ("heads" not in options)
    with ThreadPoolExecutor() as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def scarce_memory(monkeypatch, tokens):
    real = Fork._batch

    def limited(self, trace, rows, precision):
        if sum(len(trace.embedded[row.sequence]) for row in rows) > tokens and len(trace.embedded) > 1:
            raise torch.OutOfMemoryError
        return real(self, trace, rows, precision)

    monkeypatch.setattr(Fork, "_batch", limited)


def test_running_out_of_memory_halves_the_budget_and_goes_on(exact, tmp_path, monkeypatch):
    scarce_memory(monkeypatch, 300)
    assert_same_rows(swept(tmp_path), exact)


def test_an_example_that_never_fits_is_an_error(tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(runner.Runner, "settled", full)
    with pytest.raises(UserError, match="Lower --max-length"):
        swept(tmp_path)


@pytest.mark.parametrize(("precision", "share"), [("bf16", 0.01), ("int8", 0.05)])
def test_a_fast_precision_keeps_the_baseline_and_every_prediction(precision, share, exact, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "fast_precision", lambda *_: precision)
    run = swept(tmp_path)
    rows, expected = run.examples(), exact.examples()
    assert run.manifest["precision"] == precision
    assert flips(expected).sum() > 20
    assert rows["prediction"].equals(expected["prediction"])
    is_baseline = rows["condition"] == "baseline"
    assert torch.equal(logprobs(rows[is_baseline]), logprobs(expected[is_baseline]))
    effect = expected["logprob"] - expected.groupby(["language", "item"])["logprob"].transform("first")
    assert 1e-6 < (rows["logprob"] - expected["logprob"]).std() < share * effect.std()


@pytest.mark.parametrize("onednn", [True, False])
def test_either_cpu_kernel_gives_the_product_and_its_gradient(onednn, monkeypatch):
    monkeypatch.setattr(linear, "_FP32_BY_ONEDNN", onednn and linear._HAS_ONEDNN)
    torch.manual_seed(0)
    layer, tokens, upstream = torch.nn.Linear(48, 80), torch.randn(33, 48, requires_grad=True), torch.randn(33, 80)
    output = Matmul.of(layer).exact(tokens)
    output.backward(upstream)
    weight = layer.weight.double()
    assert_close(output, (tokens.double() @ weight.T + layer.bias).float())
    assert_close(tokens.grad, (upstream.double() @ weight).float())


def test_close_calls_are_computed_again_in_fp32(exact, tmp_path, monkeypatch):
    near = Matmul.delta
    monkeypatch.setattr(Matmul, "delta", lambda *args: near(*args) * 1.001)
    rows, expected = swept(tmp_path, dtype="bf16").examples(), exact.examples()
    best = logprobs(rows).topk(2).values
    close, error = best[:, 0] - best[:, 1] < 0.005, (logprobs(rows) - logprobs(expected)).abs().amax(dim=1)
    assert close.sum() > 5
    assert error[close].max() < 1e-5
    assert (error > 1e-4).sum() > 100


def test_a_precision_that_fails_its_trial_gives_way_with_a_warning(exact, tmp_path, monkeypatch):
    near = Matmul.delta
    monkeypatch.setattr(Matmul, "delta", lambda *args: near(*args) * 3)
    with pytest.warns(UserWarning, match="so the run uses fp32"):
        run = swept(tmp_path, dtype="bf16")
    assert run.manifest["precision"] == "fp32"
    assert_same_rows(run, exact)


def test_a_gpu_that_torch_cannot_use_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_NVIDIA_DEVICE", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.warns(UserWarning, match="has an NVIDIA GPU"):
        assert devices.default_device().type == "cpu"


@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
def test_estimates_equal_a_finite_difference(family, tmp_path):
    model = classifier(family)
    rows = swept(tmp_path, model, mode="screened", languages="en", limit=7).examples()
    model.double()
    for condition, own in rows[rows["condition"] != "baseline"].groupby("condition"):
        inputs = batch("en", own["item"])
        here, less, more = (surgery_logits(model, inputs, condition, scale) for scale in (1, 0.999, 1.001))
        gold = torch.tensor(own["label"].cat.codes.to_numpy(np.int64))
        expected = (here + (less - more) / 0.002).log_softmax(dim=1)[range(len(own)), gold]
        assert_close(torch.tensor(own["estimate"].to_numpy(np.float64)), expected, atol=2e-4, rtol=0)


def test_estimates_from_bf16_gradients_are_close_to_those_from_fp32(exact, tmp_path):
    rows, expected = (swept(tmp_path / each, mode="screened", dtype=each).examples() for each in ("bf16", "fp32"))
    baseline = expected.groupby(["language", "item"])["logprob"].transform("first")
    assert 0 < (rows["estimate"] - expected["estimate"]).std() < 0.02 * (expected["estimate"] - baseline).std()
    assert rows["prediction"].equals(exact.examples()["prediction"])


def test_the_screen_skips_work_and_finds_the_flips(exact, tmp_path):
    rows, expected = swept(tmp_path, mode="screened").examples(), exact.examples()
    assert (~rows["exact"]).sum() > 100
    assert rows["prediction"].equals(expected["prediction"])
    assert_close(logprobs(rows[rows["exact"]]), logprobs(expected[rows["exact"]]), atol=1e-5, rtol=0)
    skipped = rows[~rows["exact"]]
    assert skipped["logprob"].equals(skipped["estimate"])
    assert (skipped["inclusion_probability"] == np.float32(screen.AUDIT_RATE)).all()


def test_exact_mode_then_computes_only_what_was_estimated(exact, tmp_path, monkeypatch):
    screened, computed, score = swept(tmp_path, mode="screened").examples(), [], driver.scored_rows
    monkeypatch.setattr(driver, "scored_rows", lambda *args: computed.append(score(*args)) or computed[-1])
    run = swept(tmp_path)
    assert sum(map(len, computed)) == (~screened["exact"]).sum()
    assert run.audit() is None
    assert run.examples()["estimate"].equals(screened["estimate"])
    rows, expected = (each.examples().drop(columns="estimate") for each in (run, exact))
    pd.testing.assert_frame_equal(rows, expected, atol=1e-5, rtol=0)


def blind(monkeypatch, audit_rate):
    """A screen that skips all it can."""
    estimate = screen.estimate

    def nothing_flips(begun):
        logits, chosen = estimate(begun)
        return screen.Estimates(begun.baseline["logits"][:, None, None].expand_as(logits), torch.zeros_like(chosen))

    monkeypatch.setattr(screen, "estimate", nothing_flips)
    monkeypatch.setattr(screen, "AUDIT_RATE", audit_rate)


def test_the_audit_finds_out_a_bad_screen(exact, tmp_path, monkeypatch):
    blind(monkeypatch, 0.4)
    run = swept(tmp_path, mode="screened")
    audit, wrong = run.audit(), (run.examples()["prediction"] != exact.examples()["prediction"]).sum()
    assert audit.pairs == 60 * LAYERS * HEADS
    assert audit.miss_rate / 2 < wrong / audit.pairs < audit.upper_bound
    assert "misses flips on this model" in audit.warning


def test_audits_are_seeded_and_independent_across_languages(tmp_path, monkeypatch):
    blind(monkeypatch, 0.5)
    rows = swept(tmp_path / "a", mode="screened").examples()
    drawn = rows[rows["inclusion_probability"] < 1].pivot(index=KEY[1:], columns="language", values="exact")
    assert drawn.mean().between(0.42, 0.58).all()
    assert abs(drawn["en"].corr(drawn["de"])) < 0.15
    again = swept(tmp_path / "b", mode="screened", languages="de", limit=9).examples()
    assert again.merge(rows, on=KEY).eval("exact_x == exact_y").all()


@pytest.mark.parametrize("missed", [0, 3])
def test_the_audits_bound_is_the_binomial_one(missed):
    audit = Audit(pairs=10_000, estimated=8_000, audited=500, missed=missed)
    assert binom.cdf(missed, 500, audit.upper_bound / 0.8) == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("audited", "missed", "verdict"),
    [(0, 0, "too small"), (400, 1, "too small"), (400, 5, "misses flips"), (10**5, 90, "misses flips"), (3000, 0, "")],
)
def test_the_audit_tells_a_bad_screen_from_a_small_sample(audited, missed, verdict):
    warning = Audit(pairs=10**7, estimated=8 * 10**6, audited=audited, missed=missed).warning
    assert verdict in warning if verdict else warning is None


def test_other_grids_are_exact_in_a_screened_run(tmp_path, capsys):
    rows = swept(tmp_path, mode="screened", grid="single,all-but-one,layer", heads="L0H0+L1H1", limit=6, progress=True)
    estimated = rows.examples().query("not exact")["condition"].astype(str)
    assert len(estimated) and estimated.str.fullmatch(r"L\dH\d").all()
    assert "Only the single grid is screened" in capsys.readouterr().err


def test_a_hook_that_is_not_differentiable_is_computed_exactly(tmp_path):
    register_hook("test-sign")(lambda z, site: z.sign())
    with pytest.warns(UserWarning, match="not differentiable"):
        assert swept(tmp_path, mode="screened", hook="test-sign", limit=3).examples()["exact"].all()


def test_a_hook_must_be_differentiable_in_every_layer(tmp_path):
    register_hook("test-round")(lambda z, site: z.round() if site.layer else z * 0.5)
    with pytest.warns(UserWarning, match="not differentiable"):
        assert swept(tmp_path, mode="screened", hook="test-round", limit=3).examples()["exact"].all()
