"""Bilingual dictionaries in MUSE's format: the source of the random words, and of translations through a pivot."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from ablation_hooks.studies.language_id.word_lists import read_word_list

Dictionaries = dict[tuple[str, str], list[tuple[str, str]]]
"""The entries of each pair of languages, in the files' order."""

_NAME = re.compile(r"([a-z]{2,3})[-_]([a-z]{2,3})(?:[-_.].*)?\.(?:txt|tsv)(?:\.gz)?")


def read_dictionaries(folder: Path) -> Dictionaries:
    """Without the entries that are one word twice: those are mostly names, which belong to no language."""
    dictionaries: Dictionaries = defaultdict(list)
    for path in sorted(folder.glob("*")):
        if not (name := _NAME.fullmatch(path.name.lower())) or (path.suffix == ".gz" and path.with_suffix("").exists()):
            continue
        for words in read_word_list(path, "a word and its translation, with a tab or a space between them"):
            if words and words[0].casefold() != words[1].casefold():
                dictionaries[name[1], name[2]].append((words[0], words[1]))
    return dict(dictionaries)


def words_by_language(dictionaries: Dictionaries) -> dict[str, list[str]]:
    """Only the words that no other language has."""
    words: dict[str, set[str]] = defaultdict(set)
    for codes, entries in dictionaries.items():
        for side, code in enumerate(codes):
            words[code].update(entry[side] for entry in entries)
    owners = Counter(word for own in words.values() for word in own)
    return {code: sorted(word for word in own if owners[word] == 1) for code, own in sorted(words.items())}


def first_translations(dictionaries: Dictionaries, source: str, target: str) -> dict[str, str]:
    backwards = [(second, first) for first, second in dictionaries.get((target, source), [])]
    return dict(reversed(dictionaries.get((source, target), []) + backwards))
