"""Files that repeat each other's rows, such as a split and its published subsets."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from ablation_hooks.data.layouts import are_shards
from ablation_hooks.data.rows import Rows
from ablation_hooks.errors import UserError

_BY_CHANCE = 0.1


def examples_in(rows: Rows) -> set[tuple[str, ...]]:
    return set(zip(*rows.texts.to_dict().values(), strict=True))


def without_repeats(parts: Mapping[Path, Rows], notes: list[str]) -> list[Rows]:
    """One language's files, less those that another holds whole. Shards are taken as they are."""
    if are_shards(list(parts)):
        return list(parts.values())
    examples, kept = {path: examples_in(rows) for path, rows in parts.items()}, dict(parts)
    for larger, smaller in combinations(sorted(parts, key=lambda path: (-len(examples[path]), len(path.name))), 2):
        if larger not in kept or smaller not in kept or are_shards([larger, smaller]):
            continue
        shared = len(examples[larger] & examples[smaller])
        if shared == len(examples[smaller]):
            del kept[smaller]
            notes.append(f"{smaller} is not read, since {larger.name} holds the same examples.")
        elif shared > _BY_CHANCE * len(examples[smaller]):
            raise UserError(
                f"{larger} and {smaller} share {shared:,} examples, which would count twice. Give --data one of them."
            )
    if not are_shards(list(kept)):
        notes.append(f"Read as one language: {', '.join(map(str, kept))}.")
    return list(kept.values())
