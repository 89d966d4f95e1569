"""From which language into which. Needs no torch."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ablation_hooks.data.text import unzipped
from ablation_hooks.errors import UserError

_DIRECTION = re.compile(r"(\w+)-(\w+)", re.ASCII)
_LANGUAGE_SUFFIX = re.compile(r"\.([a-z]{2}|[a-z]{3}_[A-Z][a-z]{3})")


class Direction(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


def directions(languages: Sequence[str]) -> list[Direction]:
    """From `--languages`: `en-de,en-fr`, or for one direction also `en,de`."""
    plain = len(languages) == 2 and not any("-" in name for name in languages)
    matches = [_DIRECTION.fullmatch(name) for name in (["-".join(languages)] if plain else languages)]
    if not all(matches):
        raise UserError(f"Cannot read --languages {','.join(languages)}. Write source-target, as in en-de.")
    return [Direction(*match.groups()) for match in matches if match]


def direction_of(languages: Sequence[str], source: Path, target: Path) -> Direction | None:
    """The one that `--languages` names, or else the one that the files' names end in, as `train.en` does."""
    if named := directions(languages):
        if len(named) > 1:
            raise UserError(f"--languages names {len(named)} directions for one pair of files. Give one, as in en-de.")
        return named[0]
    codes = [
        [each[1:] for each in unzipped(path).suffixes if _LANGUAGE_SUFFIX.fullmatch(each)] for path in (source, target)
    ]
    return Direction(codes[0][-1], codes[1][-1]) if all(codes) and codes[0][-1] != codes[1][-1] else None
