"""Which languages belong together: the user's groupings, the table's, or the usual ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from ablation_hooks.analysis import cells
from ablation_hooks.analysis.files import read_tables
from ablation_hooks.analysis.scores import ItemScores
from ablation_hooks.data.directions import Direction
from ablation_hooks.data.language_names import are_languages
from ablation_hooks.data.languages import groups_of, groups_of_direction
from ablation_hooks.data.text import column_key, folded, open_text, suffix_of
from ablation_hooks.errors import UserError, one_line
from ablation_hooks.runs.run import GROUPINGS

Groupings = dict[str, dict[str, str]]
"""Grouping, then language, to group. The first that divides the languages is the main one."""

GroupSource = Mapping[str, Any] | str | PathLike[str]

_UNNAMED = "group"
_FORMS = "Write `language: group`, `group: [language, ...]`, or several of either under the names of groupings."


def read_groups(source: GroupSource | None) -> Groupings:
    if source is None or isinstance(source, Mapping):
        return {} if source is None else _from_mapping(source)
    path = Path(source).expanduser()
    if not path.is_file():
        raise UserError(f"The groups file {path} does not exist.")
    if suffix_of(path) in (".yaml", ".yml", ".json"):
        try:
            # Every scalar stays text, or Norwegian's `no` would be false.
            with open_text(path) as file:
                content = yaml.load(file, Loader=yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise UserError(f"Cannot read the groups in {path}: {one_line(error)}. {_FORMS}") from error
        is_table = isinstance(content, list) or (isinstance(content, dict) and "language" in map(column_key, content))
        if suffix_of(path) != ".json" or not is_table:
            return _from_mapping(content)
    return _from_table(path)


def groupings_of(scores: ItemScores, own: Groupings, notes: list[str]) -> Groupings:
    """The user's groupings first, then the task's own, then branch, family and script."""
    built_in = scores.groups
    # Domains such as med, bio and law are rare languages' codes too.
    if not built_in and len(scores.languages) > 1 and are_languages(scores.languages):
        known = {code: _looked_up(code) for code in scores.languages}
        usual = {name: {code: own[name] for code, own in known.items() if name in own} for name in GROUPINGS}
        if built_in := {name: groups for name, groups in usual.items() if groups}:
            rest = ", ".join(code for code, own in known.items() if not own)
            notes.append(
                "The table has no groups, so family, branch and script are looked up by the language codes."
                + (f" These are unknown: {rest}." if rest else "")
            )
    groupings = {name: _matched(groups, scores) for name, groups in own.items()}
    for name, groups in groupings.items():
        if not groups:
            raise UserError(
                f"The grouping {name!r} names none of the languages of {scores.name} "
                f"({', '.join(scores.languages)}); it names {', '.join(own[name]) or 'nothing'}."
            )
        if unmatched := [language for language in own[name] if language not in map(folded, scores.languages)]:
            alone = ", ".join(language for language in scores.languages if language not in groups)
            notes.append(
                f"The grouping {name!r} names {', '.join(unmatched)}, which {scores.name} lacks."
                + (f" It gives no group to {alone}: check the spelling." if alone else "")
            )
    for name in (*(name for name in built_in if name not in GROUPINGS), "branch", "family", "script"):
        if name in built_in:
            groupings.setdefault(name, _matched(built_in[name], scores))
    return groupings


def group_codes(languages: Sequence[str], groups: Mapping[str, str]) -> np.ndarray:
    """A number for each language's group. A language without one is a group of its own."""
    keys = [(True, groups[name]) if name in groups else (False, name) for name in languages]
    return np.array([keys.index(key) for key in keys])


def main_grouping(languages: Sequence[str], groupings: Groupings) -> str:
    """The first grouping that puts some of these languages together, but not all; empty if none does."""
    useful = (name for name in groupings if 1 < len(set(group_codes(languages, groupings[name]))) < len(languages))
    return next(useful, "")


def shared_groups(languages: Sequence[str], groups: Mapping[str, str]) -> dict[str, list[str]]:
    """The groups with two members or more."""
    sizes = Counter(groups[name] for name in languages if name in groups)
    return {
        group: [name for name in languages if groups.get(name) == group] for group in sorted(sizes) if sizes[group] > 1
    }


def _looked_up(code: str) -> dict[str, str]:
    sides = code.split("-")
    is_direction = len(sides) == 2 and all(map(groups_of, sides))
    return groups_of(code) or (groups_of_direction(Direction(*sides)) if is_direction else {})


def _matched(groups: Mapping[str, str], scores: ItemScores) -> dict[str, str]:
    """By the run's spelling of each language, and one spelling of each group."""
    by_key = {folded(language): group for language, group in groups.items()}
    spellings = {folded(group): group for group in reversed(list(groups.values()))}
    return {name: spellings[folded(by_key[folded(name)])] for name in scores.languages if folded(name) in by_key}


def _from_table(path: Path) -> Groupings:
    rows = pd.concat(read_tables(path, ["language", _UNNAMED, *GROUPINGS], None))
    rows = rows.set_axis([column_key(name) for name in rows.columns], axis=1)
    rows = rows.loc[:, rows.columns != ""]
    if "language" not in rows or len(rows.columns) < 2 or rows.columns.has_duplicates:
        raise UserError(f"{path} needs a column `language`, and one column with a name of its own for each grouping.")
    codes, languages = cells.required_names(rows, "language")
    groupings = {}
    for name in rows.columns.drop("language"):
        members, groups = cells.names(rows[name])
        pairs = [(languages[code], groups[group]) for code, group in zip(codes, members, strict=True) if group >= 0]
        groupings[name] = _one_each(pairs)
    return groupings


def _from_mapping(content: object) -> Groupings:
    if not isinstance(content, Mapping) or not content:
        raise UserError(f"The groups are not a mapping. {_FORMS}")
    if not all(isinstance(value, Mapping) for value in content.values()):
        content = {_UNNAMED: content}
    groupings = {}
    for name, grouping in content.items():
        if all(isinstance(value, list | tuple | set) for value in grouping.values()):
            pairs = [(language, group) for group, members in grouping.items() for language in members]
        elif all(isinstance(value, str | int) for value in grouping.values()):
            pairs = list(grouping.items())
        else:
            raise UserError(f"The grouping {name!r} mixes forms. {_FORMS}")
        named = [(str(language).strip(), str(group).strip()) for language, group in pairs]
        groupings[str(name)] = _one_each([pair for pair in named if pair[1]])
    return groupings


def _one_each(pairs: list[tuple[str, str]]) -> dict[str, str]:
    groups: dict[str, str] = {}
    for language, group in pairs:
        if groups.setdefault(folded(language), group) != group:
            raise UserError(f"The language {language} is in two groups, {groups[folded(language)]} and {group}.")
    return groups
