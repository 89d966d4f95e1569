"""Which words name a language, by the Unicode CLDR."""

import re
from collections.abc import Iterable
from functools import cache

from babel import Locale, localedata
from babel.core import get_global

from ablation_hooks.data.text import folded

_OTHER_NAMES = {"bengali": "bn", "farsi": "fa", "mandarin": "zh", "oriya": "or", "sinhalese": "si", "jp": "ja"}
# Nearly any three letters are some language's code, but in a file's name these mean something else.
_WORDS = {"adv", "all", "aug", "bad", "bak", "big", "csv", "few", "gen", "hyp", "iid", "low", "mid", "mix", "neg"}
_WORDS |= {"new", "nli", "old", "ood", "out", "pos", "raw", "ref", "set", "src", "sub", "tgt", "tmp", "top", "tsv"}
_CODE = re.compile(r"([a-z]{2,3})((?:[-_][a-z0-9]{2,4})*)")
_SUBTAG = re.compile(r"[a-z]{2,3}|\d{3}")
_MISSING = {"", "na", "nan"}
_MOST_LANGUAGES = 1000


def looks_like_code(word: str) -> bool:
    """As en, yor, pt-BR and zho_Hans do, known or not. In en_easy, `easy` is no region or script."""
    code = _CODE.fullmatch(word.lower())
    if not code or code[1] in _WORDS:
        return False
    tags = [tag for tag in re.split("[-_]", code[2]) if tag]
    return all((_SUBTAG.fullmatch(tag) and tag not in _WORDS) or tag.title() in _english().scripts for tag in tags)


def is_name(word: str) -> bool:
    """Whether it is a language's name in full, in English or in that language."""
    return bool(_named(word))


def iso_code(word: str) -> str | None:
    """One code for all spellings of a known language: `de` for de-AT, deu, German and Deutsch."""
    key = folded(word)
    if not looks_like_code(key):
        return _named(key)
    code = re.split("[-_]", key)[0]
    code = get_global("language_aliases").get(code, _OTHER_NAMES.get(code, code)).partition("_")[0]
    return code if code in _english().languages else _named(key)


def same_language(first: str, second: str) -> bool:
    return (iso_code(first) or folded(first)) == (iso_code(second) or folded(second))


def are_languages(values: Iterable[object]) -> bool:
    """Whether a column with these values gives languages. Stops at the first that cannot be one."""
    distinct: set[str] = set()
    for value in values:
        if isinstance(value, str) and len(value) <= 40 and len(distinct) < _MOST_LANGUAGES:
            distinct.add(value)
        elif value is not None and value == value:
            return False
    # Most codes of countries are also a language's. These are not.
    if distinct & {"US", "USA", "GB", "AU"}:
        return False
    names = set(map(folded, distinct)) - _MISSING
    # `no` is Norwegian, but more often an answer.
    return sum(bool(iso_code(name)) for name in names - {"no"}) > len(names - {"no"}) / 2


def _named(word: str) -> str | None:
    name = _spaced(word)
    if not name.replace(" ", "") or any(map(str.isdigit, name)):
        return None
    return _english_names().get(name) or _own_names().get(name)


def _spaced(name: str) -> str:
    return " ".join(re.split(r"[-_\s]+", folded(name)))


@cache
def _english() -> Locale:
    return Locale("en")


@cache
def _english_names() -> dict[str, str]:
    codes = {_spaced(name): code.partition("_")[0] for code, name in _english().languages.items() if code != "root"}
    return codes | _OTHER_NAMES


@cache
def _own_names() -> dict[str, str]:
    """Of the languages with a two-letter code. Each is a file to read, so this waits until it is needed."""
    codes = [code for code in map(str, _english().languages) if len(code) == 2 and localedata.exists(code)]
    return {_spaced(name): code for code in codes if (name := Locale(code).languages.get(code))}
