"""Agreement, families and the analysis of variance, against scipy, pingouin and planted answers."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pingouin
import pytest
from analysis_tools import assert_same, heads, noisy, table_of
from scipy import stats

from ablation_hooks import analyze
from ablation_hooks.analysis.anova import f_ratios

HEADS = heads(4, 10)
GROUPS = {"a": "x", "b": "x", "c": "y", "d": "y", "e": "z", "f": "z"}


def grouped_changes(size=0.3):
    rng = np.random.default_rng(1)
    common, own = 0.3 * rng.standard_normal(40), {group: size * rng.standard_normal(40) for group in "xyz"}
    return noisy({name: common + own[group] for name, group in GROUPS.items()})


@pytest.fixture(scope="module")
def changes():
    """Whole numbers, so that heads tie."""
    return {name: values.round() for name, values in grouped_changes().items()}


@pytest.fixture(scope="module")
def analysis(changes):
    return analyze(table_of(changes, HEADS, 3), groups=GROUPS)


def matrix_of(analysis, column):
    return analysis.pairs.pivot(index="language_a", columns="language_b", values=column)


def test_same_items_correlations_equal_scipys(changes, analysis):
    means = {name: values.mean(axis=0) for name, values in changes.items()}
    overall = analysis.agreement_statistics.set_index("statistic")["same_items"]
    for name, correlate in (("spearman", stats.spearmanr), ("kendall", stats.kendalltau)):
        expected = {(a, b): correlate(means[a], means[b]).statistic for a, b in combinations(means, 2)}
        ours = matrix_of(analysis, f"{name}_same")
        assert {pair: ours.loc[pair] for pair in expected} == pytest.approx(expected)
        assert overall[name] == pytest.approx(np.mean(list(expected.values())))
    assert analysis.agreement.loc[0, "same_items"] == pytest.approx(overall["spearman"])
    assert overall["kendall_w"] == pytest.approx(pingouin.friedman(pd.DataFrame(means).T)["W"].iloc[0])
    layers = np.arange(40).reshape(4, 10)
    within = [stats.spearmanr(means[a][k], means[b][k]).statistic for a, b in combinations(means, 2) for k in layers]
    assert overall["within_layers"] == pytest.approx(np.mean(within))


@pytest.mark.parametrize("pair", [("a", "a"), ("b", "e")])
def test_disjoint_correlations_equal_scipys_on_halves_of_whole_clusters(changes, analysis, pair):
    splits = analysis._reliability("single").weights.astype(bool)
    assert (splits.sum(axis=1) == 1).all() and (splits.sum(axis=2) == 10).all()
    first, second = (changes[name] for name in pair)
    halves = [(first[half].mean(axis=0), second[~half].mean(axis=0)) for half in splits.repeat(3, 2).reshape(-1, 60)]
    for name, correlate in (("spearman", stats.spearmanr), ("kendall", stats.kendalltau)):
        expected = np.mean([correlate(*both).statistic for both in halves])
        assert matrix_of(analysis, f"{name}_disjoint").loc[pair] == pytest.approx(expected)


def test_top_overlap_counts_the_most_harmful_heads():
    first = np.arange(40.0)
    second = first[[0, 1, 2, 39, *range(4, 39), 3]]
    analysis = analyze(table_of(noisy({"a": first, "b": second}, noise=0.01), HEADS))
    row = analysis.agreement_statistics.set_index("statistic").loc["top_overlap"]
    assert list(row[["top", "same_items", "disjoint_items", "ceiling"]]) == pytest.approx([4, 0.75, 0.75, 1])


@pytest.mark.parametrize(("noisy_heads", "chance"), [(200, 0.1), (60, 1 / 3)])
def test_noisy_heads_overlap_by_chance(noisy_heads, chance):
    """The top 20 are drawn at random from the noisy heads."""
    noise = np.random.default_rng(0).standard_normal((3, 90, 200)) * np.where(np.arange(200) < noisy_heads, 1, 1e-3)
    table = table_of(dict(zip("abc", noise, strict=True)), heads(10, 20))
    row = analyze(table).agreement_statistics.set_index("statistic").loc["top_overlap"]
    assert row["chance"] == pytest.approx(chance, abs=0.02)
    assert row["disjoint_items"] == pytest.approx(chance, abs=0.06)


def test_shared_noise_is_agreement_on_the_same_items_only():
    noise = np.random.default_rng(0).standard_normal((90, 200))
    row = analyze(table_of({"a": noise, "b": noise}, heads(10, 20))).agreement.iloc[0]
    assert row["same_items"] == pytest.approx(1)
    assert row["disjoint_low"] < 0 < row["disjoint_high"] < 0.25
    assert np.isnan(row["ratio"])


def test_the_ratio_recovers_the_true_correlation_under_unequal_noise():
    common, first, second = np.random.default_rng(0).standard_normal((3, 400))
    truth = {"a": common + first, "b": 0.5 * (common + second)}
    row = analyze(table_of(noisy(truth, noise=4), heads(20, 20))).agreement.iloc[0]
    assert row["disjoint_high"] < row["ratio_low"] + 0.05
    assert row["ratio_low"] < stats.spearmanr(*truth.values()).statistic < row["ratio_high"] < 0.7


def test_the_family_test_equals_a_full_enumeration(analysis):
    matrix = matrix_of(analysis, "spearman_disjoint").to_numpy()
    ratios = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))

    def difference(groups):
        pairs = list(combinations(range(6), 2))
        within = [ratios[a, b] for a, b in pairs if groups[a] == groups[b]]
        return np.mean(within) - np.mean([ratios[a, b] for a, b in pairs if groups[a] != groups[b]])

    for groups in ("xxyyzz", "xyxyzz", "xyzxyw"):
        ours = analyze_groups(analysis, groups).families.iloc[0]
        everything = np.array([difference(order) for order in set(permutations(groups))])
        assert ours["difference"] == pytest.approx(difference(groups))
        assert ours["p"] == pytest.approx((everything >= difference(groups) - 1e-12).mean(), abs=0.015)
        assert ours["smallest_p"] == pytest.approx(np.isclose(everything, everything.max()).mean())


def analyze_groups(analysis, groups):
    return type(analysis)(analysis._scores, {"own": dict(zip(GROUPS, groups, strict=True))}, analysis.settings, [])


def test_the_rival_equals_a_regression_on_closeness_in_accuracy(changes):
    table = table_of(changes, HEADS, 3)
    right = dict(zip(GROUPS, (58, 50, 45, 52, 30, 36), strict=True))
    table["score"] = (table["item"] < table["language"].map(right)).astype(float)
    analysis = analyze(table, groups=GROUPS)
    ratios, pairs = matrix_of(analysis, "ratio"), list(combinations(GROUPS, 2))
    agreement = [ratios.loc[pair] for pair in pairs]
    design = np.array([[1, GROUPS[a] == GROUPS[b], -abs(right[a] - right[b])] for a, b in pairs], float)
    ours = analysis.families.iloc[0]
    assert ours["accuracy_r"] == pytest.approx(stats.pearsonr(agreement, design[:, 2]).statistic)
    assert ours["adjusted_difference"] == pytest.approx(np.linalg.lstsq(design, agreement)[0][1])


def test_a_language_without_a_ceiling_is_left_out_by_name_but_one_unlike_the_rest_is_not():
    own = 0.5 * np.random.default_rng(5).standard_normal(40)
    changes = grouped_changes() | noisy({"noise": np.zeros(40), "unlike": own}, seed=3)
    analysis = analyze(table_of(changes, HEADS), groups=GROUPS | {"noise": "x", "unlike": "w"})
    assert list(analysis.left_out["language"]) == ["noise"]
    assert analysis.families.loc[0, "languages"] == 7
    assert matrix_of(analysis, "ratio")["noise"].isna().all()


def test_pairs_are_ordered_with_each_group_together(analysis):
    order = [GROUPS[name] for name in analysis.pairs["language_a"].unique()]
    assert order[::2] == order[1::2]


def test_the_anova_equals_pingouins_on_languages_of_one_size():
    rng = np.random.default_rng(0)
    common, own = rng.standard_normal(40), rng.standard_normal((6, 40)) + np.repeat([[1], [0], [0]], 2, axis=0)
    own -= own.mean(axis=0)
    own -= np.outer(own @ common, common) / (common @ common)
    noise = rng.standard_normal((6, 30, 40))
    changes = dict(zip(GROUPS, (common + own)[:, None] + noise - noise.mean(axis=1, keepdims=True), strict=True))
    rows = [
        (name, group, layer, changes[name][:, 10 * layer : 10 * layer + 10].mean())
        for name, group in GROUPS.items()
        for layer in range(4)
    ]
    data = pd.DataFrame(rows, columns=["language", "group", "layer", "effect"])
    expected = pingouin.mixed_anova(data, "effect", "layer", "language", "group", correction=False)
    # Scaling a language's common part changes nothing.
    changes["a"], changes["b"] = changes["a"] + 0.5 * common, changes["b"] - 0.5 * common
    ours = analyze(table_of(changes, HEADS), groups=GROUPS).anova
    assert ours[["F", "df1", "df2", "p_independent"]].to_numpy() == pytest.approx(
        expected[["F", "DF1", "DF2", "p_unc"]].to_numpy(float)
    )
    assert (ours["p"] >= ours["p_independent"] - 1e-12).all()
    cells = data["effect"].to_numpy().reshape(1, 6, 4)
    assert f_ratios(cells, np.repeat([0, 1, 2], 2))[0] == pytest.approx(expected["F"].to_numpy())


def test_the_anova_finds_a_group_that_uses_another_layer():
    common = np.random.default_rng(0).standard_normal(40)
    profiles = {name: common + (group == "x") * np.repeat([-0.5, 0.5, 0, 0], 10) for name, group in GROUPS.items()}
    assert (
        analyze(table_of(noisy(profiles), HEADS), groups=GROUPS).anova.set_index("source").loc["interaction", "p"]
        < 0.01
    )


def test_the_seed_fixes_the_result_and_the_order_of_rows_does_not_matter(changes, analysis):
    shuffled = table_of(changes, HEADS, 3).sample(frac=1, random_state=0)
    assert_same(analysis, analyze(shuffled, groups=GROUPS), ["agreement", "families", "anova", "kinds"])
    other = analyze(shuffled, groups=GROUPS, seed=1).agreement.loc[0, "disjoint_items"]
    assert 0 < abs(other - analysis.agreement.loc[0, "disjoint_items"]) < 0.02
