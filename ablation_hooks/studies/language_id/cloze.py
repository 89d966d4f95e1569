"""Test sentences with one hidden word, from `masked/`."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ablation_hooks.data.delimited import Sentences, column_key, read_text_table
from ablation_hooks.data.text import or_zipped
from ablation_hooks.errors import UserError
from ablation_hooks.studies.language_id.corpus import pair_folders
from ablation_hooks.studies.language_id.dictionaries import Dictionaries, first_translations
from ablation_hooks.studies.language_id.settings import WHERE

MASK = r"(?i:\[mask\]|<mask>)"
# A file has a mask for each subword of the tokenizer that it was made with, which need not be ours.
_GAP = re.compile(rf"{MASK}(?:\s*{MASK})*")
_COLUMNS = ("masked_sent", "true_answer", "transl_answer")


@dataclass(frozen=True)
class Cloze:
    item: int
    """Its place among its language's sentences, from 0."""
    left: str
    right: str
    original: str
    translation: str


@dataclass
class Clozes:
    """Those of one language."""

    source: str
    usable: list[Cloze] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many, for each reason."""


def read_masked(data: Path, languages: Sequence[str], dictionaries: Dictionaries) -> list[Clozes]:
    folders = pair_folders(data / "masked")
    if folder := folders.get(frozenset(languages)):
        return [Clozes("masked sentences", read_clozes(folder / f"{code}-test.tsv")) for code in languages]
    for pivot in sorted({code for codes in folders for code in codes}):
        onwards = [first_translations(dictionaries, pivot, code) for code in reversed(languages)]
        if all(onwards) and all(frozenset((pivot, code)) in folders for code in languages):
            return [
                _through(pivot, read_clozes(folders[frozenset((pivot, code))] / f"{code}-test.tsv"), translations)
                for code, translations in zip(languages, onwards, strict=True)
            ]
    raise UserError(f"Found no folder {'-'.join(languages)} in {data / 'masked'}, and no --templates. {WHERE}")


def read_clozes(path: Path) -> list[Cloze]:
    clozes: list[Cloze] = []
    for number, (sentence, original, translation) in _rows(path):
        sides = _GAP.split(sentence)
        if len(sides) != 2:
            raise UserError(f"{path}, line {number}: [MASK] stands in {len(sides) - 1} places. Hide exactly one word.")
        if not original or not translation:
            raise UserError(f"{path}, line {number}: the hidden word or its translation is empty. Fill it in.")
        clozes.append(Cloze(len(clozes), sides[0], sides[1], original, translation))
    if not clozes:
        raise UserError(f"{path} has no sentence below its header. Add some.")
    return clozes


def _through(pivot: str, clozes: list[Cloze], translations: dict[str, str]) -> Clozes:
    usable = [
        replace(one, translation=translations[one.translation]) for one in clozes if one.translation in translations
    ]
    left_out = Counter({f"no translation through {pivot}": len(clozes) - len(usable)})
    return Clozes(f"masked sentences, translated through {pivot}", usable, +left_out)


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its fields in the order of `_COLUMNS`."""
    # No cell is a label, so the header cannot be left out.
    sentences = Sentences(_COLUMNS, lambda cell: False)
    table = read_text_table(or_zipped(path), _COLUMNS, sentences).rename(columns=column_key)
    if any(list(table).count(name) != 1 for name in _COLUMNS):
        raise UserError(f"{path} must have each of the columns {', '.join(_COLUMNS)} once. Fix its header.")
    for warning in sentences.warnings:
        warnings.warn(warning, stacklevel=2)
    for line, *cells in table[list(_COLUMNS)].astype(object).fillna("").itertuples():
        yield line, [cell.strip() for cell in cells]
