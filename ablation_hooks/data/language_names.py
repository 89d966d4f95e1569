"""Which words name a language, by the Unicode CLDR."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from babel import Locale, localedata
from babel.core import get_global
from babel.languages import get_official_languages

from ablation_hooks.data.text import folded

_OTHER_NAMES = {"bengali": "bn", "farsi": "fa", "mandarin": "zh", "oriya": "or", "sinhalese": "si", "jp": "ja"}
_OTHER_NAMES |= {"kirundi": "rn", "north macedonian": "mk"}
# Nearly any three letters are some language's code, but in a file's name these mean something else.
_WORDS = {"adv", "all", "aug", "bad", "bak", "big", "csv", "few", "gen", "hyp", "iid", "low", "mid", "mix", "neg"}
_WORDS |= {"new", "nli", "old", "ood", "out", "pos", "raw", "ref", "set", "src", "sub", "tgt", "tmp", "top", "tsv"}
_CODE = re.compile(r"([a-z]{2,3})((?:[-_][a-z0-9]{2,4})*)")
_SUBTAG = re.compile(r"[a-z]{2,3}|\d{3}")
_MISSING = {"", "na", "nan"}
_MOST_LANGUAGES = 1000
# Benchmarks write these for no region in particular.
_ANYWHERE = {"xx", "xy"}
_SCRIPTS = {"Hans": "Han", "Hant": "Han", "Hani": "Han", "Kore": "Hangul"}


class Language(NamedTuple):
    code: str
    """One for all spellings. It may be no language's."""
    tags: tuple[str, ...] = ()
    """Its script, region or variety, in lower case."""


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
    code = canonical(re.split("[-_]", key)[0])
    return code if looks_like_code(key) and code in _english().languages else _named(key)


def canonical(code: str) -> str:
    """`de` for deu, and `zh` for zho and cmn."""
    return get_global("language_aliases").get(code, _OTHER_NAMES.get(code, code)).partition("_")[0]


def parsed(word: str) -> Language | None:
    """Of a word that is meant as one language, so rare codes count too. A direction such as en-de is none."""
    first, *tags = re.split("[-_]", folded(word))
    code, scripts = canonical(first), [tag for tag in tags if tag.title() in _english().scripts]
    if re.fullmatch("[a-z]{2,3}", first) and len(scripts) < 2:
        is_word = first in {*_WORDS, "dev", "val"} and len(code) > 2
        if tags[:1] == scripts != [] or (not is_word and all(_is_region(tag, code, word) for tag in tags)):
            # The CLDR would make Serbo-Croatian Serbian.
            return Language("hbs", (*tags, "latn")) if first in ("hbs", "sh") else Language(code, tuple(tags))
    return Language(canonical(named)) if (named := _named(word)) else None


def english_name(code: str) -> str | None:
    return _english().languages.get(code)


def script_name(language: Language) -> str | None:
    """The one in its tags, or else the one that it is usually written in."""
    likely = get_global("likely_subtags")
    keys = [*(f"{language.code}_{tag.upper()}" for tag in language.tags), language.code]
    tags = [*map(str.title, language.tags), *(likely[key].split("_")[1] for key in keys if key in likely)]
    return next((_SCRIPTS.get(tag, _english().scripts[tag]) for tag in tags if tag in _english().scripts), None)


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


def _is_region(tag: str, code: str, word: str) -> bool:
    if tag.upper() not in _english().territories:
        return tag in _ANYWHERE
    # In lower case, pt-br is Brazil's Portuguese, but en-de a direction.
    official = get_official_languages(tag.upper(), regional=True, de_facto=True)
    is_official = code in (each.partition("_")[0] for each in official)
    return tag.upper() in word or tag == code or not english_name(tag) or is_official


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
