"""Kinds of head, heads that only change the temperature, and the best head of a layer."""

import numpy as np
import pandas as pd
import pytest
from analysis_tools import effects_of, heads, noisy, table_of
from scipy import special

from ablation_hooks import analyze

GROUPS = {"a": "x", "b": "x", "c": "y", "d": "y", "e": "z", "f": "w"}
SIZES = dict(zip(GROUPS, (2.0, 1.8, 1.0, 0.9, 0.5, 0.4), strict=True))


def test_planted_kinds_are_recovered_though_languages_differ_fivefold_in_size():
    common = np.r_[-0.2, 0.15, -0.1, -0.3, 0.2, 0, 0, 0, 0, 0]
    own = np.eye(10) * -0.3
    profiles = {
        name: size * (common + (GROUPS[name] == "y") * own[5] + (name == "a") * own[6] + (name == "e") * own[7])
        for name, size in SIZES.items()
    }
    changes = noisy(profiles, items=300, noise=np.r_[[0.05] * 9, 2])
    kinds = analyze(table_of(changes, heads(2, 5)), groups=GROUPS).kinds
    assert list(zip(kinds["kind"], kinds["where"], strict=True)) == [
        *[("universal", "")] * 5,
        ("group-specific", "y"),
        ("language-specific", "a"),
        ("language-specific", "e"),
        ("dispensable", ""),
        ("undecided", ""),  # No difference between languages is seen, which does not make it universal.
    ]
    assert kinds.loc[5, ["there", "elsewhere"]].tolist() == pytest.approx([-0.3 * 1.1, 0], abs=0.02)


def test_scaling_alone_makes_no_head_specific_to_a_language_that_shares_few_effects():
    common, same_everywhere, own = np.r_[-0.2, 0.15, -0.1, -0.3, 0.2, 0, 0], 0.03 * np.eye(7)[5], -0.1 * np.eye(7)[6]
    profiles = {name: (own if name == "f" else common) + same_everywhere for name in GROUPS}
    kinds = analyze(table_of(noisy(profiles, items=300, noise=0.05), heads(1, 7)), groups=GROUPS).kinds
    assert kinds.loc[5:, ["kind", "where"]].to_numpy().tolist() == [["universal", ""], ["language-specific", "f"]]


def test_a_language_in_which_a_head_happens_to_flip_nothing_does_not_stand_out():
    changes = {name: np.zeros((150, 4)) for name in GROUPS}
    for index, name in enumerate("abcde"):
        changes[name][5 * index : 5 * index + 5] = -1
    for index, values in enumerate(changes.values()):
        values[:, 1:] = 0
        values[50 + 5 * index : 55 + 5 * index, 1:] = -1
    kinds = analyze(table_of(changes, heads(1, 4), measure="accuracy"), measure="accuracy", groups=GROUPS).kinds
    assert set(kinds["kind"]) == {"universal"}


def rows_of(language, condition, logits, gold):
    labels, values, items = np.array(["no", "maybe", "yes"]), special.log_softmax(logits, axis=1), np.arange(len(gold))
    rows = {"language": language, "item": items, "condition": condition, "label": labels[gold]}
    rows |= {"prediction": labels[values.argmax(axis=1)], "logprob": values[items, gold]}
    return pd.DataFrame(rows | {f"logprob_{name}": values[:, k] for k, name in enumerate(labels)})


def test_a_head_that_only_scales_the_logits_is_flagged():
    rng, frames = np.random.default_rng(0), []
    gold = np.arange(1500) % 3
    for language, skill in {"a": 3.0, "b": 3.0, "c": 3.0, "weak": 0.4}.items():
        signal, noise = skill * np.eye(3)[gold], 1.5 * rng.standard_normal((1500, 3))
        ablated = {"baseline": signal + noise, "L0H0": 0.5 * (signal + noise)}
        ablated |= {f"L0H{head}": signal + noise - head / 8 * np.eye(3)[gold] for head in range(1, 5)}
        for condition, logits in ablated.items():
            frames.append(rows_of(language, condition, logits, gold))
    analysis = analyze(pd.concat(frames))
    effects = effects_of(analysis, "logprob")
    assert effects.loc[[("a", "L0H0"), ("weak", "L0H0")], "direction"].tolist() == ["hurts", "helps"]
    assert effects.loc["a", "temperature_only"].tolist() == [True, False, False, False, False]
    assert effects.loc[("weak", "L0H0"), "temperature_only"]
    scaler = analysis.kinds.iloc[0]
    assert scaler["kind"].endswith("specific") and scaler["temperature_only"]


def test_a_change_of_confidence_is_flagged_whatever_items_another_grid_has():
    """The layer's items are hard and the rest easy, so a temperature that suits all of them does not suit these."""
    rng, frames = np.random.default_rng(0), []
    gold = np.arange(1500) % 3
    logits = np.repeat([0.5, 6.0], [300, 1200])[:, None] * np.eye(3)[gold] + 1.5 * rng.standard_normal((1500, 3))
    for condition, scale, count in [("baseline", 1, 1500), ("L0H0", 0.99, 1500), ("L0", 0.5, 300)]:
        frames.append(rows_of("en", condition, scale * logits[:count], gold[:count]))
    layer = effects_of(analyze(pd.concat(frames)), "logprob").loc[("en", "L0")]
    assert layer["direction"] == "helps" and layer["temperature_only"]


def test_the_best_head_is_found_and_set_beside_the_empty_layer():
    conditions = [*heads(2, 3, "L{}-only-H{}"), "L0", "L1"]
    truth = np.array([-0.3, 0.0, -0.2, -0.4, -0.5, -0.1, -0.6, -0.7])
    changes = noisy({"a": truth, "b": truth}, items=200, noise=0.03)
    best = analyze(table_of(changes, conditions)).best_heads.query("measure == 'logprob' and language == 'a'")
    assert best["head"].tolist() == best["same_items_head"].tolist() == [1, 2]
    assert best["verdict"].tolist() == ["dispensable", "matters"]
    assert best["held_out"].tolist() == pytest.approx([0, -0.1], abs=0.01)
    assert best["same_items"].tolist() == pytest.approx(changes["a"].mean(axis=0)[[1, 5]])
    assert best["no_heads"].tolist() == pytest.approx(changes["a"].mean(axis=0)[6:])


def test_more_items_in_another_grid_leave_the_best_heads_as_they_are():
    alone = table_of(noisy({"a": np.zeros(12), "b": np.zeros(12)}, items=240), heads(4, 3, "L{}-only-H{}"), 3)
    single = table_of(noisy({"a": np.zeros(12), "b": np.zeros(12)}, items=240, seed=1), heads(4, 3), 3)
    alone = alone[alone["cluster"] % 2 == 1]
    extended = pd.concat([alone[alone["condition"] != "baseline"], single])
    pd.testing.assert_frame_equal(analyze(extended).best_heads, analyze(alone).best_heads)


def test_a_head_chosen_for_its_luck_is_scored_on_items_unseen_in_any_language():
    luck = np.random.default_rng(0).standard_normal((20, 600)).repeat(3, axis=0)
    best = analyze(table_of({"a": luck, "b": luck}, heads(50, 12, "L{}-only-H{}"), 3)).best_heads
    best = best.query("measure == 'logprob' and language == 'all'")
    assert best["same_items"].mean() > 0.3
    assert abs(best["held_out"].mean()) < 0.1


def test_a_layer_that_needs_no_head_is_not_said_to_need_one():
    conditions = [*heads(4, 2, "L{}-only-H{}"), "L0", "L1", "L2"]
    truth = np.array([0, 0, 0, -0.3, -0.2, -0.3, 0, -0.3, 0, -0.4, -0.5])
    best = analyze(table_of(noisy({"a": truth}, items=200, noise=0.03), conditions)).best_heads
    answers = best.query("measure == 'logprob' and language == 'a'")["enough"].tolist()
    assert answers == ["no head", "one head", "more than one", "at most one head"]


def test_the_seed_hardly_moves_the_held_out_change():
    table = table_of(noisy({"a": np.zeros(60)}, items=60), heads(10, 6, "L{}-only-H{}"))
    first, second = (analyze(table, seed=seed).best_heads.query("measure == 'logprob'") for seed in (0, 1))
    error = (first["high"] - first["low"]).mean() / 4
    assert (first["held_out"] - second["held_out"]).abs().mean() < error / 4  # 1.6 errors with one split


def test_a_best_head_is_set_only_beside_a_layer_of_the_same_languages_and_items():
    kept, changes = heads(1, 3, "L{}-only-H{}"), noisy({"de": np.zeros(4), "en": np.zeros(4)})
    rows = table_of(changes, [*kept, "L0"])

    def no_heads(query):
        best = analyze(rows.query(f"condition == 'baseline' or {query}")).best_heads.query("measure == 'logprob'")
        return best.set_index("language")[["languages", "no_heads"]].T.fillna("withheld").to_dict("list")

    assert no_heads("(language == 'en') == (condition == 'L0')") == {
        "de": ["de", "withheld"],
        "all": ["de", "withheld"],
    }
    assert no_heads("language == 'de' or condition != 'L0' or item < 30") == {
        "de": ["de", pytest.approx(changes["de"][:, 3].mean())],
        "en": ["en", "withheld"],
        "all": ["de, en", "withheld"],
    }


def test_a_head_scored_only_in_an_easy_language_does_not_win_its_layer():
    changes = noisy({"easy": np.array([0, -0.1]), "hard": np.array([-1.0, -1.1])}, noise=0.01)
    rows = table_of(changes, heads(1, 2, "L{}-only-H{}")).query("language == 'easy' or condition != 'L0-only-H1'")
    pooled = analyze(rows).best_heads.query("measure == 'logprob' and language == 'all'").iloc[0]
    assert (pooled["head"], pooled["languages"]) == (0, "easy")


def test_a_small_effect_in_every_language_is_dispensable_and_not_also_universal():
    profiles = dict.fromkeys(GROUPS, np.array([-0.2, -0.015, 0, 0.1]))
    analysis = analyze(table_of(noisy(profiles, items=300, noise=0.05), heads(1, 4)), groups=GROUPS)
    assert analysis.kinds.loc[1, "q_across"] < 1e-6 and "matters" in set(
        analysis.effects.query("condition == 'L0H1'")["verdict"]
    )
    assert analysis.kinds["kind"].tolist() == ["universal", "dispensable", "dispensable", "universal"]
    assert analysis.heads["role"].tolist() == ["matters", "dispensable", "dispensable", "matters"]
