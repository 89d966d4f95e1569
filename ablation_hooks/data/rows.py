"""A table's rows, checked against the task. A cell that is not what it should be is named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ablation_hooks.data.definition import TaskConfig, is_language
from ablation_hooks.data.delimited import LONGEST_CELL
from ablation_hooks.data.formats import KEPT, SPLIT, RawTable
from ablation_hooks.data.gold import NO_GOLD, label_index, plain, takes_numbers
from ablation_hooks.errors import UserError

_TOO_MANY_TO_BE_UNLABELLED = 0.2


@dataclass(frozen=True)
class Rows:
    texts: datasets.Dataset
    about: pd.DataFrame
    """`label` (an index, or NO_GOLD), `numbered` (it was a bare number), `minus_one`,
    `empty` (a text is), `table` and `row` (where it stands); those of `language`, `split`, `id` and `cluster` that the
    data has; and those to keep."""

    def take(self, places: np.ndarray) -> "Rows":
        if np.array_equal(places, np.arange(len(self.about))):
            return self
        return Rows(self.texts.select(places, keep_in_memory=True), self.about.take(places).reset_index(drop=True))

    def where(self, chosen: pd.Series) -> "Rows":
        return self.take(np.flatnonzero(chosen))

    def place(self, chosen: pd.Series) -> str:
        """The first of the chosen rows, as the subject of a message."""
        first = self.about[chosen].iloc[0]
        return first["table"].place(first["row"])


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    texts = [part.texts for part in parts]
    if any(each.features != texts[0].features for each in texts):
        texts = [each.cast(datasets.Features(dict.fromkeys(each.features, datasets.Value("string")))) for each in texts]
    about = pd.concat([part.about for part in parts], ignore_index=True)
    return Rows(datasets.concatenate_datasets(texts), about.fillna({"id": "", "cluster": ""}))


def checked(task: TaskConfig, table: RawTable, by_split: bool) -> Rows:
    """With `by_split`, a column of that name says which split a row is in."""
    if not len(table.rows):
        raise UserError(f"{table.name} holds no examples. Add some, or remove the file.")
    present = table.rows.column_names
    about = pd.DataFrame({"table": pd.Series([table] * len(table.rows), dtype=object), "empty": _empty(task, table)})
    about["row"] = about.index
    numbers = ", or its number from 0" * takes_numbers(task)
    cure = f"Every row needs one of {', '.join(task.labels)}{numbers}; or -, if it has no gold label."
    cure += " A task's `label_aliases` adds spellings."
    about["label"] = _read(table, task.label, lambda text: label_index(task, text), "label", cure).astype(int)
    # `class_encode_column` names numbers after themselves.
    is_named = not all(name.lstrip("-").isdecimal() for name in getattr(table.rows.features[task.label], "names", ()))
    about["numbered"] = _read(table, task.label, lambda text: text.isdecimal() and not is_named).astype(bool)
    about["minus_one"] = _read(table, task.label, lambda text: text == "-1" and not is_named).astype(bool)
    for key, column in (("id", task.id), ("cluster", task.cluster)):
        if column in present:
            about[key] = _read(table, column, str)
    for name in task.keep:
        about[KEPT + name] = _read(table, KEPT + name, str)
    if task.language in present:
        about["language"] = _read(table, task.language, task.canonical_language)
    if by_split and SPLIT in present:
        cure = f"Write one of {', '.join(task.splits)}, or rename the column."
        about["split"] = _read(table, SPLIT, task.canonical_split, "split", cure)
    return Rows(table.rows.select_columns(task.texts), about)


def check_scale(task: TaskConfig, rows: Rows) -> None:
    """-1 marks a row without a gold label only where it cannot be the lowest of the labels, as in -1, 0, 1."""
    marked = rows.about["minus_one"] & (rows.about["label"] == NO_GOLD)
    numbers, count = set(rows.about["label"][rows.about["numbered"]]), len(task.labels)
    if not marked.any() or not numbers:
        return
    is_shifted = count - 1 not in numbers and (count <= 3 or len(numbers) == count - 1)
    if is_shifted or (count == 2 and (numbers == {1} or marked.mean() >= _TOO_MANY_TO_BE_UNLABELLED)):
        scale = [-1, 1] if count == 2 and 1 in numbers else range(-1, count - 1)
        aliases = ", ".join(f"{number}: {name}" for number, name in zip(scale, task.labels, strict=True))
        raise UserError(
            f"{rows.place(marked)} has the label -1, which beside {', '.join(map(str, sorted(numbers)))} may be a "
            f"label or the lack of one. Give the task `label_aliases: {{{aliases}}}`, or leave such cells empty."
        )


def splits_in(task: TaskConfig, table: RawTable) -> set[str]:
    """Those that its `split` column names, if it has one."""
    cells = _read(table, SPLIT, str) if SPLIT in table.rows.column_names else ()
    return {split for cell in set(cells) if (split := task.canonical_split(cell))}


def languages_of(rows: Rows) -> list[str]:
    languages = list(rows.about["language"].unique())
    for language in languages:
        if not is_language(language):
            raise UserError(
                f"{rows.place(rows.about['language'] == language)} has the language {language[:40]!r}. "
                "Give every row its language's code, as in en or pt-BR."
            )
    return languages


def _read(table: RawTable, column: str, meaning: Callable[[str], Any], what: str = "", cure: str = "") -> np.ndarray:
    """What each cell means. A number stands for the file's own name of that class, if it has any."""
    values = table.rows.data.column(column).to_pandas()
    codes, distinct = pd.factorize(values.map(plain) if values.dtype == object else values, use_na_sentinel=False)
    names = {str(number): name for number, name in enumerate(getattr(table.rows.features[column], "names", ()))}
    texts = [names.get(text, text) for text in map(plain, distinct)]
    meanings = [meaning(text) for text in texts]
    if None in meanings:
        wrong = meanings.index(None)
        _refuse(table, codes == wrong, f"has the {what} {texts[wrong][:40]!r}. {cure}")
    return np.array(meanings, dtype=object)[codes]


def _empty(task: TaskConfig, table: RawTable) -> np.ndarray:
    """Which rows have an empty text. Refuses one that is missing, or too long."""
    empty = np.zeros(len(table.rows), bool)
    for name in task.texts:
        texts = table.rows.data.column(name)
        is_text = pa.types.is_string(texts.type) or pa.types.is_large_string(texts.type)
        if not is_text or texts.null_count:
            _refuse(table, texts.is_null().to_numpy(), f"lacks a text in {name!r}. Fix or remove the row.")
        lengths = pc.utf8_length(texts).to_numpy()
        if (long := lengths > LONGEST_CELL).any():
            limit = f"The limit is {LONGEST_CELL:,}: shorten it"
            _refuse(table, long, f"has a text of {lengths[long][0]:,} characters in {name!r}. {limit}.")
        empty |= (lengths == 0) | pc.utf8_is_space(texts).to_numpy()
    return empty


def _refuse(table: RawTable, wrong: np.ndarray, problem: str) -> NoReturn:
    raise UserError(f"{table.place(int(np.argmax(wrong)))} {problem}")
