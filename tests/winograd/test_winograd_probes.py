"""The protocols, on simulated attention with a planted answer."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from ablation_hooks.studies.winograd import tables
from ablation_hooks.studies.winograd.probes import paper_protocol, points_from, strict_protocol

LANGUAGES = np.repeat(["en", "fr", "ru"], [300, 160, 120])
GROUPS = np.arange(len(LANGUAGES)) // 2
ROWS = tables.GroupedRows(LANGUAGES, GROUPS)
NAMES = [f"L{head // 8}H{head % 8}" for head in range(40)]
PLANTED = [3, 11, 20, 28, 39]


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=(len(LANGUAGES), len(NAMES)))


def protocols(differences):
    return paper_protocol(differences, LANGUAGES, 0), strict_protocol(differences, LANGUAGES, GROUPS, 0)


def test_planted_heads_are_found_and_beat_random_ones(monkeypatch):
    monkeypatch.setattr(tables, "RANDOM_PROBES", 3)
    differences = noise()
    differences[:, PLANTED] += [0.6, -0.6, 0.6, 0.6, -0.6]
    both = protocols(differences)
    heads = tables.top_heads(NAMES, *both)
    assert set(heads["head"][:5]) == {NAMES[head] for head in PLANTED}
    assert heads["points"].is_monotonic_decreasing and heads["points"].sum() == 3 * sum(range(32))
    row = tables.top_k(ROWS, both, 0).query("protocol == 'strict' and k == 5 and language == 'all'").iloc[0]
    # The best possible accuracy is Phi(0.6 * sqrt(5)) = 0.91.
    assert row["low"] < 0.91 < row["high"] + 0.02 and row["n"] == len(LANGUAGES)
    assert row["over_random_low"] > 0.1 and row["sets_beaten"] == 3


def test_the_papers_protocol_equals_a_plain_transcription():
    differences = noise() + 0.1
    table = tables.transfer(ROWS, protocols(differences)[:1]).query("heads == 'all' and train == 'fr'")

    def labelled(rows):
        return [row if index % 2 else -row for index, row in enumerate(rows)], [index % 2 for index in range(len(rows))]

    rest, test = train_test_split(differences[LANGUAGES == "fr"], train_size=0.9, random_state=0)
    trains = [train_test_split(rest, test_size=len(test), random_state=seed)[0] for seed in range(5)]
    fits = [LogisticRegression().fit(*labelled(train)) for train in trains]
    for language, rows in (("fr", test), ("en", differences[LANGUAGES == "en"])):
        scores, row = [fit.score(*labelled(rows)) for fit in fits], table.set_index("test").loc[language]
        assert [row["accuracy"], row["sd"], row["n"]] == pytest.approx([np.mean(scores), np.std(scores), len(rows)])


def test_twins_mislead_only_the_papers_protocol():
    """Twins have nearly the same attention and opposite answers. Nothing here tells the answer."""
    generator = np.random.default_rng(0)
    differences = generator.normal(size=(len(LANGUAGES), 400))
    differences[1::2] = -differences[::2] + 0.1 * differences[1::2]
    own = tables.transfer(ROWS, protocols(differences)).query("heads == 'all' and train == test")
    assert (own.query("protocol == 'paper'")["accuracy"] < 0.3).all()
    assert own.query("protocol == 'strict'").eval("low < 0.5 < high").all()


def test_the_strict_choice_of_heads_ignores_the_tested_language_and_fold():
    strict = protocols(noise())[1]
    choices = list(strict.rankings())
    assert sorted(np.concatenate([rows for _, rows, _ in choices])) == list(range(len(LANGUAGES)))
    number, rows, ranking = choices[4]
    language, changed = LANGUAGES[rows[0]], noise()
    unseen = np.union1d(strict.folds[number].test["en"], np.flatnonzero(np.isin(LANGUAGES, language)))
    changed[unseen] = noise(1)[unseen] + 5 * (np.arange(len(NAMES)) == ranking[-1])
    paper, again = protocols(changed)
    assert list(again.ranking(number, language)) == list(ranking)
    assert ranking[-1] in paper.ranking()[:20]
    for fold in strict.folds:
        assert not any(set(GROUPS[train]) & set(GROUPS[fold.test[code]]) for code, train in fold.train.items())


def test_points_go_by_size_and_stop_at_32_heads():
    assert list(points_from(-np.arange(34.0))) == [0, 0, *range(32)]


def test_mas_counts_votes_and_gives_no_tie_to_the_correct_answer():
    differences = noise()
    differences[:, PLANTED] += 2
    to_pronoun = np.zeros_like(differences)
    to_pronoun[1, :3] = [0.1, 0.1, -0.9]
    to_pronoun[2, PLANTED] = [0.1, 0.1, 0.1, 0.1, -0.9]
    marks = dict(tables.attention_marks(ROWS, protocols(differences), to_pronoun))
    assert list(marks["mas_all"][:3]) == [0.5, 1, 1]
    assert list(marks["mas_top_paper"][:3]) == list(marks["mas_top_strict"][:3]) == [0.5, 0.5, 0]
