"""Scores and orders, against finite differences, weight surgery and exact Shapley values."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pruning_tools import gold_probability, padded, pruned, undecided
from scipy.stats import spearmanr
from tiny import FAMILIES, HEADS, LAYERS, classifier, surgery_logits, tokenizer
from torch.testing import assert_close

from ablation_hooks import UserError, sweep
from ablation_hooks.engine import runner
from ablation_hooks.engine.examples import Example
from ablation_hooks.engine.fused.block import FusedLayer
from ablation_hooks.engine.linear import Matmul
from ablation_hooks.modeling.loading import adopt
from ablation_hooks.pruning import measuring
from ablation_hooks.pruning.estimates import shapley_scores
from ablation_hooks.pruning.orders import fairest_order, shapley_orders
from ablation_hooks.pruning.passes import PrunedPasses
from ablation_hooks.tasks.tokenizing import tokenized

pytestmark = pytest.mark.filterwarnings("ignore:Nothing records", "ignore:The whole model", "ignore:No step")

NAMES = [f"L{layer}H{head}" for layer in range(LAYERS) for head in range(HEADS)]
SIX = [f"L{layer}H{head}" for layer in range(3) for head in range(2)]


def examples(items, split="validation"):
    return [Example("en", item, [tokenized(padded("en", split, [item])[0], tokenizer())]) for item in items]


def passes_of(model, precision):
    return PrunedPasses(adopt(model, tokenizer(), torch.device("cpu")), examples([0])[0], precision)


def finite_differences(model, items, gone=()):
    """Michel et al.'s scores, from one padded batch in double precision."""
    model = undecided().double() if model is None else model.double()
    inputs, gold = padded("en", "validation", items)
    for name in gone:
        layer, head = map(int, name[1:].split("H"))
        model.bert.encoder.layer[layer].attention.output.dense.weight.data.unflatten(1, (HEADS, -1))[:, head] = 0
    slopes = []
    for name in NAMES:
        less, more = (surgery_logits(model, inputs, name, scale) for scale in (0.999, 1.001))
        slopes.append(F.cross_entropy(more, gold, reduction="none") - F.cross_entropy(less, gold, reduction="none"))
    return F.normalize(torch.stack(slopes).abs().mean(dim=1).view(LAYERS, HEADS)).flatten().numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_passes_equal_surgery_whatever_set_came_before(family):
    model = classifier(family)
    sets = [(), (9,), (5, 9), (5, 8, 9, 10, 11), (1,), (0, 1, 2, 3), (0, 1, 2, 3, 6), (4, 5, 6, 7), tuple(range(12))]
    inputs = padded("en", "validation", range(7))[0]
    expected = torch.stack([surgery_logits(model, inputs, "+".join(NAMES[i] for i in each)) for each in sets])
    assert_close(passes_of(model, "fp32").logits(examples(range(7)), sets), expected, atol=1e-5, rtol=0)


def test_sets_share_their_lower_layers_and_skip_removed_heads(monkeypatch):
    seen, attend, passes = [], FusedLayer.attend, passes_of(classifier(), "fp32")
    monkeypatch.setattr(FusedLayer, "attend", lambda self, *args: seen.append(self.heads) or attend(self, *args))
    passes.logits(examples([0]), [(0,), (0, 9), (0, 5, 9)])
    assert seen == [(1, 2, 3), (0, 1, 2, 3), (0, 2, 3)]


def test_close_calls_in_bf16_are_settled_in_fp32(monkeypatch):
    model, sets, chosen = undecided(), [(), (1, 5), (0, 1, 2, 3)], examples(range(24), "test")
    fast, expected = passes_of(model, "bf16"), passes_of(model, "fp32").logits(chosen, sets).argmax(dim=2)
    rounded = Matmul.rounded
    monkeypatch.setattr(Matmul, "rounded", lambda *args: rounded(*args) * 1.03)
    assert torch.equal(fast.logits(chosen, sets).argmax(dim=2), expected)
    monkeypatch.setattr(runner.Runner, "settled", lambda self, begun, pairs: begun.scores(pairs, "bf16", self.budget))
    assert not torch.equal(fast.logits(chosen, sets).argmax(dim=2), expected)


@pytest.mark.parametrize(("budget", "piece"), [(2, 8), (90, 2400), (10**6, 2400)])
def test_gradient_scores_match_finite_differences_at_any_batch_size(
    budget, piece, splits, drawn, tmp_path, monkeypatch
):
    monkeypatch.setattr(runner, "token_budget", lambda device: budget)
    monkeypatch.setattr(measuring, "_PASSES_IN_A_PIECE", piece)
    result = pruned(undecided(), splits, tmp_path, steps=1)
    expected = finite_differences(None, drawn("scoring", "en"))
    assert list(result.scores["condition"]) == NAMES
    np.testing.assert_allclose(result.scores["score"], expected, atol=1e-4)
    assert result.order == [NAMES[place] for place in expected.argsort()]


def test_rescoring_takes_the_scores_of_what_is_left(splits, drawn, tmp_path):
    result, expected = pruned(undecided(), splits, tmp_path, rescore=True), []
    for _ in range(3):
        scores = finite_differences(None, drawn("scoring", "en"), expected)
        expected += [NAMES[place] for place in scores.argsort() if NAMES[place] not in expected][:3]
    assert result.order[:9] == expected
    assert expected != list(result.scores.sort_values("score")["condition"][:9])


def test_ablation_scores_and_the_agreement_with_them(splits, drawn, tmp_path):
    model = undecided()
    result = pruned(model, splits, tmp_path, method="ablation", compare="gradient", compare_on="en", rescore=True)
    items, scores = drawn("scoring", "en"), result.scores.groupby("method")["score"]

    def losses(gone):
        whole = gold_probability(model, gone, "en", items)
        return torch.stack([whole - gold_probability(model, [*gone, name], "en", items) for name in NAMES]).numpy()

    np.testing.assert_allclose(scores.get_group("ablation"), losses([]).mean(axis=1), atol=1e-5)
    second = [NAMES[place] for place in losses(result.order[:3]).mean(axis=1).argsort()]
    assert result.order[3:6] == [name for name in second if name not in result.order[:3]][:3]
    row, gradient = result.agreement.set_index("method").loc["gradient"], scores.get_group("gradient")
    assert row["with_loss"] == pytest.approx(spearmanr(gradient, losses([]).mean(axis=1)).statistic)
    assert row["with_size"] == pytest.approx(spearmanr(gradient, abs(losses([])).mean(axis=1)).statistic)


def test_ablation_scores_come_from_a_run(splits, tmp_path):
    model = undecided()
    swept = {"data": splits, "languages": "en", "grid": "single", "limit": 9}
    sweep(model, tokenizer(), split="validation", out=tmp_path / "run", **swept)
    own = pruned(model, splits, tmp_path / "own", method="ablation")
    taken = pruned(model, splits, tmp_path / "taken", method="ablation", run=tmp_path / "run")
    np.testing.assert_allclose(*(each.scores[["score", "low", "high"]] for each in (own, taken)), atol=1e-5)
    assert not (tmp_path / "taken" / "kept" / "ablation").exists()
    with pytest.raises(UserError, match="must be made with this --model"):
        pruned(classifier(seed=1), splits, tmp_path / "other", run=tmp_path / "run")
    sweep(model, tokenizer(), out=tmp_path / "test", **swept)
    with pytest.raises(UserError, match="--split validation"):
        pruned(model, splits, tmp_path / "other", run=tmp_path / "test")


def exact_shapley(model, items, most_gone=5):
    """By the formula over subsets. With `most_gone`, over those that a truncated order reaches."""
    worth = {
        frozenset(gone): float(gold_probability(model, gone, "en", items).mean())
        for count in range(7)
        for gone in itertools.combinations(SIX, count)
    }
    return [
        sum(
            (value - worth[gone | {head}]) / math.comb(5, len(gone)) / (most_gone + 1)
            for gone, value in worth.items()
            if head not in gone and len(gone) <= most_gone
        )
        for head in SIX
    ]


@pytest.mark.parametrize("length", [6, 3])
def test_shapley_values_over_all_orders_are_the_exact_ones(length):
    model, items = undecided(num_attention_heads=2), range(6)
    sets = [gone for count in range(7) for gone in itertools.combinations(range(6), count)]
    gold = padded("en", "validation", items)[1]
    probabilities = passes_of(model, "fp32").logits(examples(items), sets).softmax(dim=2)[:, items, gold].numpy()
    worth, orders = dict(zip(sets, probabilities, strict=True)), list(itertools.permutations(range(6), length))
    values = [np.stack([worth[tuple(sorted(order[:count]))] for count in range(length + 1)]) for order in orders]
    scores = shapley_scores(range(6), orders, values, np.arange(6) // 3)
    np.testing.assert_allclose(scores.value, exact_shapley(model, items, length - 1), atol=1e-5)


@pytest.mark.parametrize(("truncation", "most_gone"), [(1, 5), (0.5, 2)])
def test_sampled_shapley_values_come_close_to_the_exact_ones(truncation, most_gone, splits, drawn, tmp_path):
    model = undecided(num_attention_heads=2)
    scores = pruned(
        model, splits, tmp_path, method="shapley", shapley_orders=160, truncation=truncation, steps=1
    ).scores
    exact = np.array(exact_shapley(model, drawn("scoring", "en"), most_gone))
    assert abs(scores["score"] - exact).max() < 0.25 * np.ptp(exact)
    assert ((scores["low"] < exact) & (exact < scores["high"])).all()
    if truncation == 1:
        assert scores["score"].sum() == pytest.approx(exact.sum(), abs=1e-5)


def test_shapley_intervals_cover_a_planted_answer():
    """An additive game, with noise from both the examples and the orders."""
    random, truth, covered = np.random.default_rng(0), np.linspace(0, 1, 10), []
    for seed in range(60):
        own = truth[:, None] + np.repeat(random.normal(0, 1, (10, 20)), 3, axis=1)
        orders = shapley_orders(range(10), 20, 0.5, seed)
        steps = [own[order] + random.normal(0, 0.7, (5, 1)) for order in orders]
        values = [np.vstack([np.zeros(60), -each.cumsum(axis=0)]) for each in steps]
        scores = shapley_scores(range(10), orders, values, np.arange(60) // 3)
        covered += list((scores.low < truth) & (truth < scores.high))
    assert 0.93 < np.mean(covered) < 0.99


def test_the_joint_order_spares_the_worst_served_language():
    # By the mean cost, heads 0 and 1 would go first, and the first language would bear both.
    costs = np.array([[3.0, 3.1, 0.5, 9.0], [0.0, 0.0, 3.2, 9.0]])
    order = fairest_order(costs, [10, 11, 12, 13], 0)
    assert order == [10, 12, 11, 13]
    assert min(costs[:, pair].sum(axis=1).max() for pair in itertools.combinations(range(4), 2)) == 3.5
