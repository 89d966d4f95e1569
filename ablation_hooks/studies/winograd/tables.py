"""From marks for each row to the study's tables. Accuracies are fractions; intervals are clustered by twin group."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.analysis.estimates import Estimate, change_of, mean_of, share_of
from ablation_hooks.analysis.settings import OVERALL
from ablation_hooks.studies.winograd.probes import ProbeProtocol, trainable
from ablation_hooks.studies.winograd.results import RANDOM_PROBES
from ablation_hooks.studies.winograd.settings import TOP

_COUNTS = (1, 2, 3, TOP, 8, 16, 32)

Record = dict[str, Any]


@dataclass(frozen=True)
class GroupedRows:
    languages: np.ndarray
    groups: np.ndarray

    def subsets(self) -> dict[str, np.ndarray]:
        """Each language, the largest first, and then all rows."""
        codes = pd.Series(self.languages).value_counts().sort_index().sort_values(ascending=False, kind="stable").index
        return {code: self.languages == code for code in codes} | {OVERALL: np.full(len(self.languages), True)}

    def accuracy(self, marks: np.ndarray, chosen: np.ndarray) -> Record:
        found = share_of(marks[chosen], self.groups[chosen])
        return {"n": found.n, "accuracy": found.value, "low": found.low, "high": found.high}

    def contrast(
        self, name: str, values: np.ndarray, chosen: np.ndarray, estimate: Callable[..., Estimate] = change_of
    ) -> Record:
        found = estimate(values[chosen], self.groups[chosen])
        return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high, f"{name}_p": found.p}


def marks_of(margins: np.ndarray) -> np.ndarray:
    """1 where the correct candidate is ahead, 0 where it is behind, and a half for a tie."""
    return (np.sign(margins) + 1) / 2


def over_folds(marks: np.ndarray) -> np.ndarray:
    return pd.DataFrame(marks).mean().to_numpy()


def top_heads(names: Sequence[str], paper: ProbeProtocol, strict: ProbeProtocol) -> pd.DataFrame:
    """Also the points from each language, and the share of the strict protocol's choices that have the head."""
    points = {f"points_{language}": each for language, each in paper.points.items()}
    choices = [np.isin(np.arange(len(names)), ranking[:TOP]) for _, _, ranking in strict.rankings()]
    share = np.mean(choices, axis=0) if choices else np.nan
    table = pd.DataFrame({"head": names, "points": sum(points.values()), **points, "strict_share": share})
    return table.iloc[np.asarray(paper.ranking())].reset_index(drop=True)


def transfer(rows: GroupedRows, protocols: Sequence[ProbeProtocol]) -> pd.DataFrame:
    """`sd` is over the five fits, as the paper gives it."""
    records = []
    for protocol in protocols:
        for source in trainable(rows.languages):
            for heads, marks in (("all", protocol.marks(source)), ("top", protocol.top_marks(source, TOP))):
                for language, chosen in rows.subsets().items():
                    if language != OVERALL:
                        keys = {"protocol": protocol.name, "heads": heads, "train": source, "test": language}
                        spread = pd.DataFrame(marks[:, chosen]).mean(axis=1).std(ddof=0)
                        records.append(keys | rows.accuracy(over_folds(marks), chosen) | {"sd": spread})
    return pd.DataFrame(records)


def top_k(rows: GroupedRows, protocols: Sequence[ProbeProtocol], seed: int) -> pd.DataFrame:
    """Probes trained on the largest language: the top k heads against random sets of k, and against all heads."""
    source, total = trainable(rows.languages)[0], protocols[0].differences.shape[1]
    generator = np.random.default_rng(seed)
    orders = [generator.permutation(total) for _ in range(RANDOM_PROBES)]
    records = []
    for protocol in protocols:
        with_all = over_folds(protocol.marks(source))
        for count in (count for count in _COUNTS if count < total):
            top = over_folds(protocol.top_marks(source, count))
            others = np.array([over_folds(protocol.marks(source, order[:count])) for order in orders])
            for language, chosen in rows.subsets().items():
                random = rows.accuracy(others.mean(axis=0), chosen)
                leads = pd.DataFrame(top[chosen] - others[:, chosen]).mean(axis=1)
                records.append(
                    {"protocol": protocol.name, "k": count, "language": language}
                    | rows.accuracy(top, chosen)
                    | {"random": random["accuracy"], "random_low": random["low"], "random_high": random["high"]}
                    | rows.contrast("over_random", top - others.mean(axis=0), chosen)
                    | {"sets_beaten": (leads > 0).sum() if leads.notna().any() else np.nan}
                    | rows.contrast("over_all_heads", top - with_all, chosen)
                )
    return pd.DataFrame(records)


def attention_marks(
    rows: GroupedRows, protocols: Sequence[ProbeProtocol], to_pronoun: np.ndarray
) -> Iterator[tuple[str, Any]]:
    """`to_pronoun` is `[row, head]`: the correct candidate's attention to the pronoun minus the wrong one's."""
    source = trainable(rows.languages)[0]
    for protocol in protocols:
        yield f"probe_all_{protocol.name}", over_folds(protocol.marks(source))
        yield f"probe_top_{protocol.name}", over_folds(protocol.top_marks(source, TOP))
    yield "mas_all", marks_of(np.sign(to_pronoun).sum(axis=1))
    for protocol in protocols:
        margins = np.full(len(to_pronoun), np.nan)
        choices = protocol.rankings() if protocol.strict else [(0, np.arange(len(margins)), protocol.ranking())]
        for _, tested, ranking in choices:
            margins[tested] = to_pronoun[tested][:, np.asarray(ranking)[:TOP]].sum(axis=1)
        yield f"mas_top_{protocol.name}", marks_of(margins)


def methods(rows: GroupedRows, marks: Mapping[str, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame(
        {"method": method, "language": language} | rows.accuracy(values, chosen)
        for method, values in marks.items()
        for language, chosen in rows.subsets().items()
    )


def ablations(rows: GroupedRows, intact: np.ndarray, ablated: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """From margins: the correct candidate's mean log-probability minus the wrong one's. The top heads come first."""
    (top, top_margins), *others = ablated.items()
    random_marks = np.mean([marks_of(margins) for _, margins in others], axis=0)
    random_margins = np.mean([margins for _, margins in others], axis=0)
    before, with_top = (marks_of(intact), intact), (marks_of(top_margins), top_margins)
    comparisons = [
        ("top", top, with_top, before),
        *(("random", name, (marks_of(margins), margins), before) for name, margins in others),
        ("random_mean", "", (random_marks, random_margins), before),
        ("top_minus_random", "", with_top, (random_marks, random_margins)),
    ]
    return pd.DataFrame(
        {"kind": kind, "heads": heads, "language": language}
        | rows.accuracy(marks, chosen)
        | (dict.fromkeys(("accuracy", "low", "high"), np.nan) if kind == "top_minus_random" else {})
        | rows.contrast("delta_accuracy", marks - base_marks, chosen)
        | rows.contrast("delta_margin", margins - base_margins, chosen, mean_of)
        for kind, heads, (marks, margins), (base_marks, base_margins) in comparisons
        for language, chosen in rows.subsets().items()
    )
