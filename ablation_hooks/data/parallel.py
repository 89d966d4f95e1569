"""Whether languages hold the same items. A shared id or row number only claims that, so the rows must bear it out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ablation_hooks.digests import digest
from ablation_hooks.runs.kept_columns import SHARED_ITEM

LEAST_AGREEMENT = 0.9
"""Real parallel sets lack a few rows in some language, or were labelled again there."""

_LONGEST_CYCLE = 60
_ENOUGH_TO_CENTRE = 10
_ENOUGH_TO_OVERRULE = 20


@dataclass(frozen=True)
class Items:
    """One language's side of the claim, with an entry for each item."""

    keys: np.ndarray
    """Equal in the items that are claimed to be translations."""
    labels: np.ndarray
    lengths: np.ndarray
    """`[item, text]`, in characters."""
    is_declared: bool = False
    """Whether a task says that they are translations, which counts for more than a column's or a file's name."""
    rows: int | None = None
    """Where the keys are row numbers, how many rows there are: one less, and all after it have moved."""


@dataclass(frozen=True)
class Pairing:
    parallel: bool
    """Whether item i is the same in every language."""
    alignments: Mapping[str, str]
    """By which a later command tells whether its languages are parallel to these."""
    shared_items: Mapping[str, np.ndarray]
    """The keys, if the languages are translations but some lack a few items, so that their numbers have shifted."""
    warning: str | None = None

    def columns(self, language: str, kept: pd.DataFrame | None) -> pd.DataFrame | None:
        """Those that a run stores for each item."""
        if language not in self.shared_items:
            return kept
        return (pd.DataFrame() if kept is None else kept).assign(
            **{SHARED_ITEM: self.shared_items[language].astype(str)}
        )


def pairing(claims: Mapping[str, Items | None], alignments: Mapping[str, str]) -> Pairing:
    """`alignments` has each language's own digest."""
    items = {code: own for code, own in claims.items() if own}
    (name, first), *others = claims.items()
    if not first or len(items) < len(claims):
        unclaimed = ", ".join(code for code in claims if code not in items)
        warning = f"Nothing says that the items of {unclaimed} are translations, so no language counts as parallel."
        return Pairing(False, alignments, {}, warning if items else None)
    faults = {code: fault for code, _ in others if (fault := mismatch(first, items[code]))}
    if faults:
        warning = (
            f"The items of {', '.join(faults)} do not line up with those of {name}, so they are not treated as "
            f"parallel: {next(iter(faults.values()))}."
        )
        return Pairing(False, alignments, {}, warning)
    if all(np.array_equal(own.keys, first.keys) for own in items.values()):
        return Pairing(True, dict.fromkeys(claims, alignments[name]), {})
    apart = {code: digest(alignments[code], own.keys.tolist()) for code, own in items.items()}
    return Pairing(False, apart, {code: own.keys for code, own in items.items()})


def mismatch(first: Items, second: Items) -> str | None:
    """Why the two are not translations of each other."""
    if first.rows != second.rows:
        return "they differ in the number of rows, and no id says which are missing"
    found_at = pd.Index(second.keys).get_indexer(first.keys)
    left, right = np.flatnonzero(found_at >= 0), found_at[found_at >= 0]
    if len(left) < LEAST_AGREEMENT * (most := max(len(first.keys), len(second.keys))):
        return f"they share only {len(left):,} of {most:,} items"
    labels = first.labels[left]
    if (agreement := np.mean(labels == second.labels[right])) < LEAST_AGREEMENT:
        return f"{1 - agreement:.0%} of their labels differ"
    patterned = is_patterned(labels)
    if first.is_declared and second.is_declared and not (patterned and len(left) >= _ENOUGH_TO_OVERRULE):
        return None
    lengths = (np.log1p(first.lengths[left]), np.log1p(second.lengths[right]))
    found = correlation(*lengths, labels, detrend=patterned)
    # Three standard errors of unrelated texts, within the range that translations always reach.
    needed = np.clip(3 / np.sqrt(len(left)), 0.3 if patterned else 0.1, 0.6 if len(left) >= _ENOUGH_TO_CENTRE else 0.3)
    if found < needed:
        return f"their lengths correlate by only {found:.2f}, so their labels agree for another reason, such as sorting"
    return None


def is_patterned(labels: np.ndarray, longest_cycle: int = _LONGEST_CYCLE) -> bool:
    """Whether the labels are sorted, or come in turn. Unrelated samples then agree in them too."""
    lags = range(1, min(longest_cycle, len(labels) // 2) + 1)
    # Sorted labels change once for each label, however few rows each has.
    is_sorted = np.count_nonzero(labels[1:] != labels[:-1]) < len(np.unique(labels))
    return bool(is_sorted) or any(np.mean(labels[lag:] == labels[:-lag]) >= 0.8 for lag in lags)


def correlation(first: np.ndarray, second: np.ndarray, labels: np.ndarray, detrend: bool = False) -> float:
    """The mean over the columns, beyond what the labels explain; NaN where nothing varies.

    `detrend` takes the steps between neighbours, since two samples may both be sorted by length or by genre.
    """
    if len(labels) < 4:
        return np.nan
    sides = [pd.DataFrame(side) for side in (first, second)]
    if len(labels) >= _ENOUGH_TO_CENTRE and len(np.unique(labels)) <= len(labels) / 2:
        sides = [side - side.groupby(labels).transform("mean") for side in sides]
        sides = [side.diff()[1:] for side in sides] if detrend else sides
    varying = (sides[0].std() > 1e-9) & (sides[1].std() > 1e-9)
    # A premise that three rows share is one piece of evidence.
    distinct = pd.DataFrame(first).nunique()[varying]
    by_column = sides[0].loc[:, varying].corrwith(sides[1].loc[:, varying])
    return float(np.average(by_column, weights=distinct)) if varying.any() else np.nan
