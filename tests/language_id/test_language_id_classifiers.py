"""The SVM and INLP, against scikit-learn and a planted direction."""

import numpy as np
import pytest
import torch
from language_id_tools import masked_lm, tokenizer, word
from scipy.linalg import null_space
from sklearn.svm import LinearSVC

from ablation_hooks.studies.language_id.corpus import NEITHER
from ablation_hooks.studies.language_id.inlp import accuracies, fit_directions
from ablation_hooks.studies.language_id.states import collect_states, sample_words
from ablation_hooks.studies.language_id.subwords import Subwords
from ablation_hooks.studies.language_id.svm import Svm


def two_clouds(distance, rows=600, width=12, seed=0):
    """Correlated, and off the origin: an intercept, centring or a QR's signs would each change the answer."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 2
    states = rng.normal(size=(rows, width)) @ rng.normal(size=(width, width)) / 2 + rng.normal(size=width)
    return states + distance * np.outer(2 * labels - 1, rng.normal(size=width)), labels


def reference(states, labels):
    return LinearSVC(dual=False, fit_intercept=False, tol=1e-12, max_iter=10_000).fit(states, labels).coef_[0]


@pytest.mark.parametrize(("distance", "rows"), [(0, 600), (0.3, 600), (5, 600), (1, 8)])
def test_the_svm_is_scikit_learns(distance, rows):
    states, labels = two_clouds(distance, rows)
    np.testing.assert_allclose(Svm(states, labels).solve(np.empty((0, 12))), reference(states, labels), atol=1e-6)


@pytest.mark.parametrize("distance", [0.3, 3])
def test_inlp_is_the_plain_loop(distance):
    (states, held_out), (labels, held_out_labels) = (np.split(each, 2) for each in two_clouds(distance, 1200))
    directions = fit_directions(states, labels, 5)
    found = accuracies(directions, held_out, held_out_labels, np.arange(600))
    basis, earlier = np.eye(12), []
    for direction, (accuracy, low, high) in zip(directions, found, strict=True):
        weights = reference(states @ basis @ basis.T, labels)
        np.testing.assert_allclose(direction, weights / np.linalg.norm(weights), atol=1e-4)
        assert low < accuracy == np.mean((held_out @ basis @ basis.T @ weights > 0) == held_out_labels) <= high + 1e-9
        earlier.append(weights)
        basis = null_space(np.array(earlier))
    np.testing.assert_allclose(directions @ directions.T, np.eye(5), atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_each_direction_points_to_the_second_language(seed):
    states, labels = two_clouds(1, seed=seed)
    directions = fit_directions(states, labels, 6)
    assert (directions @ (states[labels == 1].mean(axis=0) - states[labels == 0].mean(axis=0)) > 0).all()
    np.testing.assert_allclose(fit_directions(states, 1 - labels, 6), -directions, atol=1e-6)


def test_a_planted_direction_is_recovered_and_then_gone():
    rng = np.random.default_rng(0)
    planted, labels = null_space(rng.normal(size=(15, 16)))[:, 0], np.arange(8000) % 2
    states = rng.normal(size=(8000, 16)) + 1.5 * np.outer(2 * labels - 1, planted)
    directions = fit_directions(states[:6000], labels[:6000], 2)
    first, second = accuracies(directions, states[6000:], labels[6000:], np.arange(2000))
    assert directions[0] @ planted > 0.99
    assert first[0] > 0.9 and abs(second[0] - 0.5) < 0.06


def test_inlp_stops_when_the_states_run_out():
    states, labels = two_clouds(1, width=3)
    assert len(fit_directions(np.pad(states, [(0, 0), (0, 7)]), labels, 8)) == 3
    assert len(fit_directions(np.repeat(states, 2, axis=0), np.tile([0, 1], len(states)), 8)) == 0


def test_the_sample_is_balanced_masked_and_of_first_subwords():
    rng, subwords = np.random.default_rng(0), Subwords(tokenizer())
    kinds = [("aa", 0), ("aa", 0), ("bb", 1), ("cc", NEITHER)]
    sentences = [[(word(code, rng.integers(60)), label) for code, label in kinds * (1 + n % 4)] for n in range(400)]
    sample = sample_words(sentences, subwords, 14, None, rng)
    labels = [label for passage in sample.passages for label in passage.labels]
    assert labels.count(0) == labels.count(1) == sample.counts["used"] / 2
    assert sum(sample.counts[key] for key in ("used", "surplus", "cut", "neither")) == sample.counts["words"] == 4000
    assert sample.counts["cut"] > 0 and len(sample.passages[0].ids) == 14
    inner = [token for passage in sample.passages for token in passage.ids[1:-1]]
    assert inner.count(subwords.mask) / len(inner) == pytest.approx(0.15, abs=0.02)
    for passage in sample.passages:
        tokens = tokenizer().convert_ids_to_tokens(list(passage.ids))
        assert (tokens[0], tokens[-1]) == ("[CLS]", "[SEP]")
        for position, label in zip(passage.positions, passage.labels, strict=True):
            assert tokens[position].startswith(("[MASK]", ("aa", "bb")[label]))


@pytest.mark.parametrize("layer", [0, 2])
def test_the_states_are_the_layers_output(layer):
    model, rng = masked_lm(), np.random.default_rng(0)
    sentences = [[(word("aa", n), 0), (word("bb", n), 1)] * (1 + n % 3) for n in range(8)]
    passages = sample_words(sentences, Subwords(tokenizer()), 32, None, rng).passages[::-1]
    with torch.no_grad():
        found = collect_states(model, passages, layer)["states"]
        alone = [model(torch.tensor([one.ids]), output_hidden_states=True).hidden_states for one in passages]
    expected = torch.cat([states[layer + 1][0, one.positions] for states, one in zip(alone, passages, strict=True)])
    np.testing.assert_allclose(found, expected, atol=1e-5)
