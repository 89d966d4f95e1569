"""The tables of scores, and of how well each method agrees with exact ablation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from ablation_hooks.conditions import Layer
from ablation_hooks.pruning.scoring import HeadScorer, ScoreRequest
from ablation_hooks.pruning.settings import METHODS


def score_table(scoring: HeadScorer, heads: Sequence[tuple[Layer, int]]) -> pd.DataFrame:
    """Of the whole model."""
    names = {
        "condition": [f"{layer}H{head}" for layer, head in heads],
        "layer": [str(layer) for layer, _ in heads],
        "head": [head for _, head in heads],
    }
    tables = [
        pd.DataFrame({"method": method, "language": language, **names, "score": value, "low": low, "high": high})
        for (method, language, removed), (value, low, high) in scoring.scores.items()
        if not removed
    ]
    return pd.concat(tables, ignore_index=True)


def agreement_table(scoring: HeadScorer, languages: Sequence[str]) -> pd.DataFrame:
    """Spearman's ρ with a head's mean loss, and with the mean size of its examples' losses, which is what a gradient
    score estimates. Ablation's own row sets half of the premises against the other half, to show its noise."""
    rows = []
    for language in languages:
        values, clusters = scoring.losses[language]
        half = np.unique(clusters, return_inverse=True)[1] % 2 == 0
        for method in METHODS:
            if (scores := scoring.scores.get(ScoreRequest(method, language))) is None:
                continue
            if method != "ablation":
                pairs = [(scores.value, each.mean(axis=0)) for each in (values, np.abs(values))]
            elif half.all():
                continue
            else:
                pairs = [(each[half].mean(axis=0), each[~half].mean(axis=0)) for each in (values, np.abs(values))]
            with_loss, with_size = (_spearman(*pair) for pair in pairs)
            rows.append([language, method, len(values), with_loss, with_size])
    return pd.DataFrame(rows, columns=["language", "method", "n", "with_loss", "with_size"])


def _spearman(first: np.ndarray, second: np.ndarray) -> float:
    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else np.nan
