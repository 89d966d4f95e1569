"""Whether the items of a table of scores are the same in its languages."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from ablation_hooks.analysis.scores import Block
from ablation_hooks.data.parallel import LEAST_AGREEMENT, correlation, is_patterned

_MOSTLY = 0.8


def by_shared_items(
    blocks: Mapping[str, Block], names: Mapping[str, pd.Series], notes: list[str]
) -> dict[str, Block] | None:
    """The blocks with their items named as `shared_item` names them, if every language has that and they overlap."""
    if len(blocks) < 2 or names.keys() != blocks.keys():
        return None
    # With a prefix, so that they are not taken for the item numbers of a run that lacks the column.
    items = {
        code: pd.Index("shared " + names[code].reindex(block.items)).rename(None) for code, block in blocks.items()
    }
    common = len(reduce(pd.Index.intersection, items.values()))
    if any(own.has_duplicates for own in items.values()) or common < _MOSTLY * min(map(len, items.values())):
        notes.append(
            f"The languages are translations, but only {common:,} of the scored items are in all of them, so they do "
            "not count as parallel. A larger --limit gives more."
        )
        return None
    renamed = {code: replace(block, items=items[code]) for code, block in blocks.items()}
    # Parallel blocks are compared row by row, so they need one order.
    return {code: block.take(block.items.argsort()) for code, block in renamed.items()}


def why_unrelated(blocks: Mapping[str, Block]) -> str | None:
    """Row numbers are shared by any two samples. Translations also share their labels, and which items are hard."""
    (name, first), *others = blocks.items()
    for code, block in others:
        left = np.flatnonzero(first.items.isin(block.items))
        right = block.items.get_indexer(first.items[left])
        if first.label is None or block.label is None or not len(left):
            continue
        labels = first.label[left]
        # A language may spell its labels in its own way.
        table = pd.crosstab(labels, block.label[right]).to_numpy()
        if (agreement := min(table.max(axis=0).sum(), table.max(axis=1).sum()) / len(left)) < LEAST_AGREEMENT:
            return f"{1 - agreement:.0%} or more of the labels of {name} and {code} differ"
        if len(table) > 1 and is_patterned(labels, longest_cycle=1):
            found = correlation(_baseline(first)[left], _baseline(block)[right], labels)
            if found < min(3 / np.sqrt(len(left)), 0.5):
                return f"their labels are sorted, and the baselines of {name} and {code} correlate by only {found:.2f}"
    return None


def _baseline(block: Block) -> np.ndarray:
    return (block.score if block.logprob is None else block.logprob)[:, :1]
