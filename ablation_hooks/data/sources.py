"""Where one split of a task's data lies, and which languages it has."""

from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import pandas as pd

from ablation_hooks.data.definition import TaskConfig, is_language
from ablation_hooks.data.formats import LANGUAGE_COLUMNS, read_from_hub, read_table
from ablation_hooks.data.hub import Repository
from ablation_hooks.data.language_names import iso_code, same_language
from ablation_hooks.data.layouts import SplitFiles, find, hinted_language, names_a_language, own_name, split_of
from ablation_hooks.data.overlap import examples_in, without_repeats
from ablation_hooks.data.rows import Rows, check_scale, checked, joined, languages_of, splits_in
from ablation_hooks.data.saved import is_table
from ablation_hooks.data.text import column_key, suffix_of, unzipped
from ablation_hooks.data.translations import Alignment, align
from ablation_hooks.errors import UserError, unknown

UNDETERMINED = "und"


class Source:
    """A file is read once, and only if its name does not tell its language or that language is asked for."""

    def __init__(self, task: TaskConfig, data: str | None, split: str, asked: Sequence[str] = ()) -> None:
        """Data that does not say its language takes the one that is `asked` for."""
        self.task, self.split, self.data = task, split, data or task.data
        if not self.data:
            raise UserError(f"The task {task.task} names no data. Give --data a file or a folder.")
        path = Path(self.data).expanduser()
        self.on_hub = self.data == task.data and not path.exists() and not _names_a_file(path)
        if not self.on_hub and not path.exists():
            raise _missing(task, path, self.data)
        self._layout = SplitFiles({}) if self.on_hub else find(task, path, split, asked)
        self._is_folder, self._asked, self._repository = not is_table(path), asked, Repository(self.data)
        sole = asked if len(asked) == 1 else list(task.languages) if len(task.languages) == 1 else [UNDETERMINED]
        self._unnamed = task.canonical_language(sole[0])
        self._read: dict[Path | str, Rows] = {}
        self.notes, self.warnings = self._layout.notes, list[str]()
        if is_table(path) and (named := split_of(task, path)) not in (None, split):
            self.warnings.append(f"{path} is read as the {split} split, though its name says {named}.")

    @cached_property
    def languages(self) -> list[str]:
        """The task's, in its order, and then any others."""
        own = list(self.task.languages)
        return sorted(self._holders, key=lambda code: (own.index(code) if code in own else len(own), code))

    @property
    def is_undivided(self) -> bool:
        """Whether nothing in the data says that these rows are this split and no other."""
        top = Path(self.data).expanduser()
        return bool(self._layout.files) and not any(
            split_of(self.task, path) or top not in (path, path.parent) or "split" in self._rows(path).about
            for path in self._layout.files
        )

    def rows(self, language: str) -> Rows:
        parts = [self._rows(holder) for holder in self._holders[language]]
        for holder, part in zip(self._holders[language], parts, strict=True):
            if self._is_named(holder) and "language" in part.about and part.about["language"].nunique() > 1:
                raise UserError(
                    f"{part.place(part.about['language'] != part.about['language'][0])} is in another language than "
                    f"the first row, though the file is named for {language}. Rename it, or give it alone to --data."
                )
            said = next(iter(part.about.get("language", ())), "")
            if self._is_named(holder) and said and not same_language(said, language):
                self.warnings.append(f"{holder} is read as {language}, by its name, though its rows say {said!r}.")
        own = {
            Path(holder): part.where(part.about["language"] == language)
            if "language" in part.about and not self._is_named(holder)
            else part
            for holder, part in zip(self._holders[language], parts, strict=True)
        }
        return joined(without_repeats(own, self.notes))

    def is_parallel_by_row(self, language: str) -> bool:
        """Whether the task's word on the order of rows holds here: XNLI's does not for any table of NLI."""
        task = self.task
        if self.split not in task.parallel_splits or not task.parallel_files or self.on_hub:
            return self.split in task.parallel_splits
        patterns = [pattern.replace("{language}", language).lower() for pattern in task.parallel_files]
        paths = [Path(str(unzipped(Path(holder)).absolute()).lower()) for holder in self._holders[language]]
        return language in task.languages and all(any(map(path.match, patterns)) for path in paths)

    @cached_property
    def alignment(self) -> Alignment | None:
        """Of all the data's languages, so that an item's number does not depend on which a run asks for."""
        return align(self.task, {language: self.rows(language) for language in self.languages}, self.warnings)

    @cached_property
    def _holders(self) -> dict[str, list[Path | str]]:
        """Each language's files, or its subset on the hub."""
        if self.on_hub and len(self.task.languages) > 1 and "{language}" in (self.task.subset or "{language}"):
            return {code: [code] for code in self.task.languages}
        files, holders = self._layout.files, dict[str, list[Path | str]]()
        every: list[Path | str] = [""] if self.on_hub else list(files)
        unknown_files = []
        for holder in every:
            if self._is_named(holder):
                languages = [str(files[Path(holder)])]
            elif not len((rows := self._rows(holder)).about):
                languages = []
            elif "language" in rows.about:
                languages = languages_of(rows)
            else:
                languages = [name] if (name := self._language_by_name(holder)) else []
                if name:
                    self._check_hint(holder, name)
                else:
                    unknown_files.append(Path(holder).name)
            for language in languages:
                if not is_language(language):
                    raise UserError(f"{language!r} cannot name the language of {holder}. Give it a code such as en.")
                holders.setdefault(language, []).append(holder)
        if unknown_files and not holders:
            raise UserError(
                f"{', '.join(unknown_files)} in {self.data} may be subsets or languages. Give --data one of them; or, "
                "if they are languages, name them in --languages as their files do."
            )
        if unknown_files:
            self.notes.append(f"Not read, since their names give no known language: {', '.join(unknown_files)}.")
        return self._without_pooled(holders)

    def _check_hint(self, holder: Path | str, language: str) -> None:
        """--languages names the language of a file that does not say it, and must not rename another."""
        if isinstance(holder, str) or not self._is_nameless(holder):
            return
        hint = hinted_language(self.task, holder)
        if hint and language != UNDETERMINED and iso_code(language) and not same_language(hint, language):
            raise UserError(
                f"{holder} is named for {hint}, but would be read as {language}. Give --languages {hint}, or put "
                f"{language} in its name."
            )

    def _without_pooled(self, holders: dict[str, list[Path | str]]) -> dict[str, list[Path | str]]:
        """Beside test-en.csv and test-de.csv, test.csv is often both, or a copy of one."""
        unnamed = [
            holder
            for holder in holders.get(self._unnamed, [])
            if isinstance(holder, Path) and self._is_nameless(holder) and "language" not in self._rows(holder).about
        ]
        others = {holder for own in holders.values() for holder in own} - set(unnamed)
        if unnamed and others:
            elsewhere = set().union(*(examples_in(self._rows(holder)) for holder in others))
            for holder in unnamed:
                if len((own := examples_in(self._rows(holder))) & elsewhere) > len(own) / 2:
                    holders[self._unnamed].remove(holder)
                    self.notes.append(f"{holder} is not read, since the languages' own files hold its examples.")
        return {language: own for language, own in holders.items() if own}

    def _is_nameless(self, path: Path) -> bool:
        return not self._layout.files[path] and not own_name(self.task, path, list(self._layout.files))

    def _is_named(self, holder: Path | str) -> bool:
        """Whether it stands for one language of several, whatever its columns."""
        if isinstance(holder, str):
            return bool(holder)
        files = self._layout.files
        if not (self._is_folder and files[holder] and (len(files) > 1 or holder.parent != Path(self.data))):
            return False
        # Three letters that the task does not know could be anything: nli.csv.
        return files[holder] in self.task.languages or "language" not in self._rows(holder).about

    def _rows(self, holder: Path | str) -> Rows:
        if holder not in self._read:
            if isinstance(holder, Path):
                table, by_split = read_table(self.task, holder), not split_of(self.task, holder)
            else:
                table, by_split = read_from_hub(self.task, self._repository, self.split, holder), False
            self.warnings += table.warnings
            rows = checked(self.task, table, by_split)
            if table.languages is not None and self._heeds(holder, table.languages):
                rows.about["language"] = (
                    table.languages.astype("category").map(self.task.canonical_language).astype(object)
                )
            if not by_split and (others := splits_in(self.task, table) - {self.split}):
                self.warnings.append(
                    f"All of {table.name} is read as the {self.split} split, though its column `split` also says "
                    f"{', '.join(sorted(others))}. If the column is right, take the split out of the file's name."
                )
            self._read[holder] = rows.where(rows.about["split"] == self.split) if "split" in rows.about else rows
            check_scale(self.task, self._read[holder])
        return self._read[holder]

    def _heeds(self, holder: Path | str, column: pd.Series) -> bool:
        """Whether a column that the task does not name gives the languages, as the rows would get wrong ones."""
        said, assumed = [cell for cell in column.unique() if cell], self._language_by_name(holder)
        if all(same_language(cell, assumed or "") for cell in said):
            return False
        if len(said) == 1 and assumed == UNDETERMINED and len(self._layout.files) < 2:
            return False
        if column_key(column.name) in LANGUAGE_COLUMNS:
            return True
        is_named = self._layout.files.get(holder) if isinstance(holder, Path) else holder
        if is_named or assumed not in (None, self._unnamed):
            return False  # It may be the language that the rows were translated from.
        raise UserError(
            f"{holder or self.data} has no column {self.task.language!r}, but {column.name!r} seems to hold languages "
            f"({', '.join(said[:4])}). Rename it so; or, if it means something else, name the file for its language."
        )

    def _language_by_name(self, holder: Path | str) -> str | None:
        """For rows that do not give theirs. None if a word tells the file from the others, and is no language."""
        if isinstance(holder, str):
            return holder or self._unnamed
        files = self._layout.files
        if files[holder] or not (word := own_name(self.task, holder, list(files))):
            return files[holder] or self._unnamed
        return word if names_a_language(self.task, word, self._asked) else None


def locate(task: TaskConfig, data: str | None, split: str, languages: Sequence[str]) -> dict[str, Source]:
    """What `read_split` needs for each language. With no language named, all that the data has."""
    if split not in task.splits:
        raise unknown("split", split, task.splits)
    return chosen_from(Source(task, data, split, languages), languages)


def chosen_from(source: Source, languages: Sequence[str]) -> dict[str, Source]:
    task, found = source.task, source.languages
    if not found:
        raise UserError(f"{source.data} holds no {source.split} split of {task.task}. {_instead(source)}")
    chosen = [task.canonical_language(language) for language in languages]
    for language in chosen:
        if language not in found and language not in task.languages:
            raise unknown("language", language, found)
    if missing := [language for language in chosen if language not in found]:
        raise UserError(
            f"{source.data} has no {source.split} split in {', '.join(missing)}. Choose from: {', '.join(found)}."
        )
    return dict.fromkeys(chosen or found, source)


def _names_a_file(path: Path) -> bool:
    return suffix_of(path) in (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".txt", ".xlsx") or len(path.parts) > 2


def _missing(task: TaskConfig, path: Path, name: str) -> UserError:
    beside = [each.name for each in path.parent.glob("*")]
    if nearest := get_close_matches(path.name, beside, n=1):
        cure = f"Did you mean {path.with_name(nearest[0])}?"
    elif name != task.data and len(path.parts) == 2 and not path.parent.exists() and not path.suffix:
        cure = "--data takes a path. A data set on the hub is named by `data` in a task's file."
    else:
        cure = "Correct the path" + (" in the task's file." if name == task.data else ".")
    return UserError(f"The data {'file' if path.suffix else 'folder'} {name} does not exist. {cure}")


def _instead(source: Source) -> str:
    """What to do where the data lacks a split."""
    task, split = source.task, source.split
    others = []
    for other in (name for name in task.splits if name != split and not source.on_hub):
        with suppress(UserError):
            others += [other] * bool(Source(task, source.data, other).languages)
    if others:
        return f"It has {' and '.join(others)}: choose that with --split, or add a {split} split."
    return f"No table was found in it with a name like {split}-en.tsv or en/{split}.parquet. Give --data the file."
