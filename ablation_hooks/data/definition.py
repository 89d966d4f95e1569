"""A classification task, and its YAML file. Needs no torch."""

import re
import unicodedata
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ablation_hooks.data.keeping import check_names
from ablation_hooks.data.text import column_key, folded
from ablation_hooks.errors import UserError, one_line, unknown

# A language names a folder of the run, and reports keep `all` for the languages pooled.
_LANGUAGE = re.compile(r"(?!all$)\w(?:[\w .()-]{0,60}[\w)])?")
_SPLIT_SYNONYMS = {"dev": "validation", "val": "validation", "valid": "validation", "training": "train"}
_NLI_LETTERS = {"e": "entailment", "n": "neutral", "c": "contradiction"}
_USUAL_SPLITS = ("test", "validation", "train")


@dataclass(frozen=True)
class TaskConfig:
    """The fields are the keys of the YAML file, which docs/data.md explains."""

    task: str
    texts: list[str]
    labels: list[str]
    description: str = ""
    data: str = ""
    subset: str = ""
    splits: list[str] = field(default_factory=lambda: list(_USUAL_SPLITS))
    label: str = "label"
    language: str = "language"
    id: str = "id"
    cluster: str = "cluster"
    languages: dict[str, dict[str, str]] = field(default_factory=dict)
    label_aliases: dict[str, str] = field(default_factory=dict)
    column_aliases: dict[str, str] = field(default_factory=dict)
    parallel_splits: list[str] = field(default_factory=list)
    parallel_files: list[str] = field(default_factory=list)
    cluster_size: int = 1
    keep: list[str] = field(default_factory=list)

    def keeping(self, columns: Iterable[str]) -> "TaskConfig":
        """The task, with these columns of the data kept too."""
        keep = list(dict.fromkeys(map(column_key, [*self.keep, *columns])))
        check_names(keep, [*self.texts, *(alias for alias, own in self.column_aliases.items() if own in self.texts)])
        return replace(self, keep=keep)

    def canonical_label(self, text: str) -> str | None:
        """The task's name for a label as a checkpoint or a data file spells it."""
        spellings = {name: name for name in self.labels} | self.label_aliases
        names = {folded(spelling): name for spelling, name in spellings.items()}
        if set(map(folded, self.labels)) == set(_NLI_LETTERS.values()):
            names = {letter: names[word] for letter, word in _NLI_LETTERS.items()} | names
        return names.get(folded(text))

    def canonical_language(self, text: str) -> str:
        """The task's code for a language's code or name. Any other language is in lower case."""
        names = {folded(about["name"]): code for code, about in self.languages.items() if "name" in about}
        own = names | {folded(code): code for code in self.languages}
        code = unicodedata.normalize("NFKC", text.strip().lower())
        return own.get(folded(text)) or own.get(code, code)

    def canonical_split(self, text: str) -> str | None:
        """The split that a word of a file's name stands for, also if it is a usual one that the task lacks."""
        word = text.strip().lower()
        names = {_SPLIT_SYNONYMS.get(name.lower(), name.lower()): name for name in [*_USUAL_SPLITS, *self.splits]}
        return word if word in self.splits else names.get(_SPLIT_SYNONYMS.get(word, word))


def is_language(code: str) -> bool:
    # The vowel signs and joiners of Indic scripts are no word characters to `re`.
    letters = ("a" if unicodedata.category(each)[0] == "M" or each in "\u200c\u200d" else each for each in code.lower())
    return bool(_LANGUAGE.fullmatch("".join(letters)))


def read_task(path: Path) -> TaskConfig:
    try:
        return _checked(TaskConfig(**_values(deepcopy(_parsed(path.read_bytes())), path)))
    except OSError as error:
        raise UserError(f"Cannot read the task {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path} is not YAML{line}: {error.problem}. Fix it there.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not YAML: {one_line(error)}. Save it again in UTF-8.") from error
    except UserError as error:
        raise UserError(f"{path} is not a task. {error}") from error


@cache
def _parsed(content: bytes) -> object:
    # Every scalar stays text, or Norwegian's `no` and the label `yes` would be truth values.
    return yaml.load(content, Loader=_Loader)


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys."""
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def _values(content: object, path: Path) -> dict[str, Any]:
    kinds = {each.name: each.type for each in fields(TaskConfig)}
    given = {"task": path.stem}
    for key, value in (content if isinstance(content, dict) else {}).items():
        if key.lower() not in kinds:
            raise unknown("key", key, kinds)
        if value not in ("", "null", "~"):
            given[key.lower()] = _value(key.lower(), kinds[key.lower()], value)
    if not {"texts", "labels"} <= set(given):
        raise UserError("It needs at least `texts: [sentence]` and `labels: [negative, positive]`, with your names.")
    if data := given.get("data"):
        beside = path.parent / Path(data).expanduser()
        given["data"] = str(beside) if beside.exists() else data
    return given


def _value(key: str, kind: object, value: Any) -> Any:
    if key == "languages":
        return _languages(value)
    if kind == list[str]:
        value = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
        fits, form = isinstance(value, list) and _are_texts(value), "a list, as in [a, b]"
    elif kind == dict[str, str]:
        fits, form = isinstance(value, dict) and _are_texts(value.values()), "pairs, as in {other: name}"
    elif kind is int:
        fits, form = isinstance(value, str) and value.isdecimal() and int(value) > 0, "a whole number, 1 or more"
    else:
        fits, form = isinstance(value, str), "one name"
    if not fits:
        raise UserError(f"`{key}` is {value!r}. Give {form}.")
    return int(value) if kind is int else value


def _are_texts(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) and value.strip() for value in values)


def _languages(value: Any) -> dict[str, dict[str, str]]:
    if not isinstance(value, dict):
        value = dict.fromkeys(_value("languages", list[str], value), "")
    languages: dict[str, dict[str, str]] = {}
    for code, about in value.items():
        if not is_language(code) or folded(code) in map(folded, languages):
            raise UserError(f"{code!r} cannot name a language. Give each a code of its own, as in en or pt-BR.")
        if about not in ("", "null", "~") and not (isinstance(about, dict) and _are_texts(about.values())):
            raise UserError(f"The language {code} is {about!r}. Give its groups, as in {{family: Uralic}}.")
        groups = about if isinstance(about, dict) else {}
        languages[code] = {"_".join(key.casefold().split()): group for key, group in groups.items()}
        if "examples" in languages[code]:
            raise UserError("A grouping cannot be named `examples`, under which a run counts them. Rename it.")
    return languages


def _checked(task: TaskConfig) -> TaskConfig:
    if not 1 <= len(task.texts) <= 2 or len({name.lower() for name in [*task.texts, task.label]}) <= len(task.texts):
        raise UserError(f"`texts` is {task.texts}. Name one column or two, other than the label's.")
    if len(set(map(folded, task.labels))) < max(len(task.labels), 2):
        raise UserError(f"`labels` is {task.labels}. Give two or more different names.")
    columns = [*task.texts, task.label, task.language, task.id, task.cluster]
    for kind, used, known in [
        ("label", task.label_aliases.values(), task.labels),
        ("column", task.column_aliases.values(), columns),
        ("split", task.parallel_splits, task.splits),
    ]:
        for name in used:
            if name not in known:
                raise unknown(kind, name, known)
    if not task.splits:
        raise UserError("`splits` is empty. Name one, or leave the key out.")
    if task.cluster_size > 1 and not task.parallel_splits:
        raise UserError("`cluster_size` holds only in `parallel_splits`. Name those, or give a `cluster` column.")
    return task
