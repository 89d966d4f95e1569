"""Two line-aligned files as sentence pairs. Needs no torch."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ablation_hooks.data.text import open_text, or_zipped
from ablation_hooks.digests import digest
from ablation_hooks.errors import UserError

_LONE_RETURN = re.compile(r"\r(?!\n)")
_INVISIBLE = " \ufeff\u200b"


@dataclass(frozen=True)
class Bitext:
    sources: list[str]
    targets: list[str]
    lines: np.ndarray
    """Each pair's line in its files, from 0."""

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Bitext":
        places = np.asarray(rows, int)
        return Bitext([self.sources[row] for row in places], [self.targets[row] for row in places], self.lines[places])

    def digest(self) -> str:
        return digest(self.sources, self.targets)


def read_bitext(source: Path, target: Path) -> tuple[Bitext, list[str]]:
    """The pairs with text on both sides, and a sentence on the others, if there are any."""
    sources, targets = read_sentences(source), read_sentences(target)
    if len(sources) != len(targets):
        raise UserError(
            f"{source} has {len(sources)} lines, but {target} has {len(targets)}. Line n of one must translate "
            "line n of the other; an empty line counts too."
        )
    whole = np.array([bool(left and right) for left, right in zip(sources, targets, strict=True)], bool)
    if not whole.any():
        raise UserError(f"{source} and {target} have no line with text in both. Give one sentence a line.")
    notes = []
    if len(empty := np.flatnonzero(~whole)):
        notes.append(
            f"{len(empty):,} of the {len(whole):,} pairs of {source.name} and {target.name} have an empty side, and "
            f"are counted out. The first is line {empty[0] + 1}."
        )
    return Bitext(sources, targets, np.arange(len(whole))).take(np.flatnonzero(whole)), notes


def read_sentences(path: Path) -> list[str]:
    with open_text(or_zipped(path), newline="") as file:
        content = file.read()
    # Crawled corpora have these. One in each file would shift the pairs between them, and leave the counts equal.
    if "\n" in content and (stray := _LONE_RETURN.search(content)):
        line = content.count("\n", 0, stray.start()) + 1
        raise UserError(f"{path}, line {line}: a carriage return inside the line may or may not end it. Remove it.")
    return [line.strip().strip(_INVISIBLE) for line in io.StringIO(content, newline=None)]
