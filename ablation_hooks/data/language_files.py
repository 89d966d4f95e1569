"""A corpus that has a file for each language: which files hold a split, and which language each one is."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from babel.core import get_global

from ablation_hooks.data.definition import is_language
from ablation_hooks.data.language_names import is_name, iso_code, looks_like_code, same_language
from ablation_hooks.data.languages import groups_of
from ablation_hooks.data.saved import is_table
from ablation_hooks.data.text import folded, suffix_of, unzipped
from ablation_hooks.errors import UserError, unknown

UNDETERMINED = "und"
DOCUMENT_IDS = "DOCUMENT_IDS.tsv"

# Each spelling's split, those most suitable for an evaluation first.
_SPLITS = {"test": "test", "testb": "test", "devtest": "devtest"}
_SPLITS |= dict.fromkeys(("dev", "validation", "valid", "testa"), "dev") | {"": "", "train": "train"}
_SPLIT = re.compile(rf"(?<![^\W_])({'|'.join(filter(None, _SPLITS))})(?![^\W_])", re.IGNORECASE)
_SHARD = re.compile(r"-\d+-of-\d+[^.]*|-\d{4,}(?=\.|$)")
_TREEBANK = re.compile(r"([a-z]{2,3})_\w+-ud\b")
_CODE = re.compile(r"[a-z]{2,3}([-_]([a-z]{2}|[a-z]{4}|\d{3}))*(?P<glottocode>_[a-z]{4}\d{4})?", re.IGNORECASE)
_BESIDE_DATA = re.compile(r"readme|licen[cs]e|cc-by|document_ids|metadata|dataset_(info|dict)", re.IGNORECASE)
_DEPTH = 2


class _File(NamedTuple):
    path: Path
    split: str
    language: str | None


@dataclass(frozen=True)
class LanguageFiles:
    files: dict[str | None, list[Path]]
    """By language. Where no name gives one, the only key is None."""
    split: str
    notes: list[str]

    def of(self, language: str | None) -> list[Path]:
        """One file, or its shards."""
        first, *others = self.files[language]
        if rivals := [path for path in others if _SHARD.sub("", str(path)) != _SHARD.sub("", str(first))]:
            what = language or "the data, and their names give no language"
            raise UserError(f"Both {first} and {rivals[0]} could hold {what}. Give --data one, or name them as de.txt.")
        return self.files[language]


def canonical_split(name: str) -> str:
    return _SPLITS.get(folded(name), folded(name))


def chosen_split(found: Collection[str], wanted: str, where: object) -> str:
    """Of canonical splits: the one that is wanted, or else the most suitable for an evaluation."""
    if not wanted:
        return next((split for split in _SPLITS.values() if split in found), min(found))
    if canonical_split(wanted) not in found:
        raise UserError(f"{where} has no {wanted} split. Choose from: {', '.join(sorted(filter(None, found)))}.")
    return canonical_split(wanted)


def find_files(data: str | None, suffixes: Sequence[str], split: str, asked: Sequence[str]) -> LanguageFiles:
    """As de.txt, dev-de.tsv, devtest/deu_Latn.devtest, de/test-00000-of-00001.parquet or de_pud-ud-test.conllu."""
    if not data:
        raise UserError("This task has no data of its own. Give --data a file, or a folder with one for each language.")
    if not (top := Path(data).expanduser()).exists():
        raise UserError(f"{data} does not exist. Give --data a file, or a folder with one for each language.")
    if is_table(top):
        lone = _described([top], top.absolute().parent.parent, asked)[0]
        return LanguageFiles({lone.language: [top]}, split, [])
    levels = [_described(_candidates(top, depth, suffixes), top, asked) for depth in range(_DEPTH + 1)]
    named = [level for level in levels if any(file.language for file in level)]
    if not (level := next(filter(None, named or levels), [])):
        raise UserError(f"{data} has no file that this task reads. Name them by their language, as de{suffixes[0]}.")
    splits = {file.split for file in level if file.language or not named}
    split = chosen_split(splits, split, data) if any(splits) else split
    files: dict[str | None, list[Path]] = defaultdict(list)
    for file in (file for file in level if file.split == split or not any(splits)):
        files[file.language].append(file.path)
    notes = []
    if named and (left := files.pop(None, None)):
        notes.append(f"Not read, since their names give no known language: {', '.join(path.name for path in left)}.")
    if any(splits) and (others := sorted(each or "unnamed" for each in splits - {split})):
        notes.append(f"The {split or 'unnamed'} split is read, and not {' or '.join(others)}.")
    return LanguageFiles(dict(files), split, notes)


def chosen_files(found: LanguageFiles, asked: Sequence[str]) -> dict[str, list[Path]]:
    """For files that each hold one language."""
    if None in found.files:
        paths = found.of(None)
        return {unnamed_language(paths[0], asked): paths}
    return {code: found.of(code) for code in chosen_languages(asked, [str(code) for code in found.files])}


def unnamed_language(path: Path, asked: Sequence[str]) -> str:
    if len(asked) > 1:
        raise UserError(f"{path} does not say its language, so --languages can name only one. Give a file for each.")
    if asked and not is_language(asked[0]):
        raise UserError(f"{asked[0]!r} cannot name a language. Give a code, as in en or pt-BR.")
    return asked[0] if asked else UNDETERMINED


def chosen_languages(asked: Sequence[str], found: Collection[str]) -> list[str]:
    """The data's own code for each that is asked for: `de` finds `deu`, and `zh-CN` finds `zho-CN`."""
    chosen = []
    for wanted in asked:
        alike = [code for code in found if same_language(_words(code)[0], _words(wanted)[0])]
        alike = alike if looks_like_code(wanted) else [code for code in found if same_language(code, wanted)]
        tags = set(_words(wanted)[1:]) if looks_like_code(wanted) else set()
        fitting = (
            [code for code in found if code == wanted]
            or [code for code in found if _words(code) == _words(wanted)]
            or [code for code in alike if set(_words(code)[1:]) == tags]
            or [code for code in alike if set(_words(code)[1:]) > tags]
            or [code for code in alike if set(_words(code)[1:]) < tags]
        )
        if not fitting:
            raise unknown("language", wanted, found)
        if len(fitting) > 1:
            raise UserError(f"The language {wanted!r} could be {' or '.join(fitting)}. Give --languages one of those.")
        chosen.append(fitting[0])
    return list(dict.fromkeys(chosen or found))


def _words(name: str) -> list[str]:
    return re.split(r"[-_.\s]+", folded(name))


def _candidates(top: Path, depth: int, suffixes: Sequence[str]) -> list[Path]:
    def is_data(path: Path) -> bool:
        if _BESIDE_DATA.match(path.name) or not is_table(path) or is_table(path.parent):
            return False
        suffix = suffix_of(path)
        # A name may also end in its split or its language: deu.devtest, test.de.
        is_plain = suffix[1:] in _SPLITS or (len(suffix) == 3 and _SPLIT.search(path.stem) and iso_code(suffix[1:]))
        return path.is_dir() or suffix in suffixes or (bool(is_plain) and ".txt" in suffixes)

    paths = list(filter(is_data, sorted(top.glob("/".join(["[!._~]*"] * (depth + 1))))))
    return [path for path in paths if unzipped(path) == path or unzipped(path) not in paths]


def _described(paths: Sequence[Path], top: Path, asked: Sequence[str]) -> list[_File]:
    names = {path: _name(path) for path in paths}
    # A word that all the names have tells no language: `my` in my_de.txt and my_fr.txt.
    common = set.intersection(*(set(_words(name)) for name in names.values())) if paths else set()
    files = []
    for path, name in names.items():
        folders = path.absolute().relative_to(top.absolute()).parts[-2::-1]
        splits = [match[1] for part in (path.name, *folders) if (match := _SPLIT.search(part))]
        language = _language(name, common, asked) or next(filter(_is_known, folders), None)
        # Nearly any three letters are a code of ISO 639-3: doc.txt, ner/test.txt.
        if language and len(paths) == 1 and len(language) == 3 and not iso_code(language):
            language = language if language in asked else None
        files.append(_File(path, canonical_split(splits[0]) if splits else "", language))
    return files


def _name(path: Path) -> str:
    """Without its split, its shard and its format."""
    name = unzipped(path).name if len(suffix_of(path)) == 3 or path.is_dir() else unzipped(path).stem
    return _SPLIT.sub(".", _SHARD.sub("", name))


def _language(name: str, common: set[str], asked: Sequence[str]) -> str | None:
    if treebank := _TREEBANK.match(name):
        return treebank[1]
    parts = [part for part in (each.strip("-_ ") for each in reversed(name.split("."))) if part]
    # What follows the first word of wiki_zh-CN or news-de.
    ends = [part[mark.end() :] for part in parts for mark in re.finditer("[-_ ]", part)]
    words = [word for part in parts for word in re.split("[-_ ]", part) if word]
    telling = [each for each in (*ends, *words) if _words(each)[0] not in common or each in asked]
    known = [each for each in (*parts, *telling) if (_is_known(each) and iso_code(each)) or each in asked]
    # A rare language's code counts only between dots, as in xquad.kbp.json.
    known += [part for part in parts if _is_known(part) and (len(part) > 3 or len(parts) == 1 or part not in common)]
    return next(filter(is_language, known), None)


def _is_known(word: str) -> bool:
    if code := _CODE.fullmatch(word):
        plain = word.removesuffix(code["glottocode"] or "")
        if looks_like_code(plain) and not _SPLIT.search(plain) and not _ends_in_a_language(plain):
            return bool(iso_code(plain) or groups_of(plain))
    return is_name(word) and is_language(word)


def _ends_in_a_language(code: str) -> bool:
    """As my_de does. In es_ar, the end is a country where the language is spoken."""
    first, *tags = re.split("[-_]", code)
    if not tags or not tags[0].islower() or not iso_code(tags[0]):
        return False
    return iso_code(first) not in get_global("territory_languages").get(tags[0].upper(), ())
