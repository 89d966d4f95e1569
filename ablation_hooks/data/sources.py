"""Where one split of a task's data lies, and which languages it has."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ablation_hooks.data.definition import TaskConfig, is_language
from ablation_hooks.data.formats import read_from_hub, read_table
from ablation_hooks.data.layouts import Layout, find, own_name, split_of
from ablation_hooks.data.rows import Rows, checked, joined, languages_of, splits_in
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
            kind = "file" if path.suffix else "folder"
            raise UserError(f"The data {kind} {self.data} does not exist. Give --data {_forms(split)}.")
        self._layout = Layout({}) if self.on_hub else find(task, path, split, asked)
        self._is_folder = path.is_dir()
        sole = asked if len(asked) == 1 else list(task.languages) if len(task.languages) == 1 else [UNDETERMINED]
        self._unnamed = task.canonical_language(sole[0])
        self._read: dict[Path | str, Rows] = {}
        self.notes, self.doubts = self._layout.notes, list[str]()
        if path.is_file() and (named := split_of(task, path)) not in (None, split):
            self.doubts.append(f"{path} is read as the {split} split, though its name says {named}.")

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
            if self._is_named(holder) and set(part.about.get("language", [language])) - {language, ""}:
                said = part.about["language"][0]
                self.doubts.append(f"{holder} is read as {language}, by its name, though its rows say {said!r}.")
        return joined(
            [
                part.where(part.about["language"] == language)
                if "language" in part.about and not self._is_named(holder)
                else part
                for holder, part in zip(self._holders[language], parts, strict=True)
            ]
        )

    def is_parallel_by_row(self, language: str) -> bool:
        """Whether the task's word on the order of rows holds here: XNLI's does not for any table of NLI."""
        task = self.task
        if self.split not in task.parallel_splits or not task.parallel_files or self.on_hub:
            return self.split in task.parallel_splits
        patterns = [pattern.replace("{language}", language).lower() for pattern in task.parallel_files]
        paths = [Path(str(Path(holder).absolute()).lower()) for holder in self._holders[language]]
        return language in task.languages and all(any(map(path.match, patterns)) for path in paths)

    @cached_property
    def alignment(self) -> Alignment | None:
        """Of all the data's languages, so that an item's number does not depend on which a run asks for."""
        return align(self.task, {language: self.rows(language) for language in self.languages}, self.doubts)

    @cached_property
    def _holders(self) -> dict[str, list[Path | str]]:
        """Each language's files, or its subset on the hub."""
        if self.on_hub and len(self.task.languages) > 1 and "{language}" in (self.task.subset or "{language}"):
            return {code: [code] for code in self.task.languages}
        files, holders = self._layout.files, dict[str, list[Path | str]]()
        every: list[Path | str] = [""] if self.on_hub else list(files)
        for holder in every:
            if self._is_named(holder):
                languages = [str(files[Path(holder)])]
            elif not len((rows := self._rows(holder)).about):
                languages = []
            elif "language" in rows.about:
                languages = languages_of(rows)
            else:
                name = isinstance(holder, Path) and (files[holder] or own_name(self.task, holder, list(files)))
                languages = [name or self._unnamed]
            for language in languages:
                if not is_language(language):
                    raise UserError(f"{language!r} cannot name the language of {holder}. Give it a code such as en.")
                holders.setdefault(language, []).append(holder)
        return holders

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
                table, by_split = read_from_hub(self.task, self.split, holder), False
            self.doubts += table.doubts
            rows = checked(self.task, table, by_split)
            if not by_split and (others := splits_in(self.task, table) - {self.split}):
                self.doubts.append(
                    f"All of {table.name} is read as the {self.split} split, though its column `split` also says "
                    f"{', '.join(sorted(others))}. If the column is right, take the split out of the file's name."
                )
            self._read[holder] = rows.where(rows.about["split"] == self.split) if "split" in rows.about else rows
        return self._read[holder]


def locate(task: TaskConfig, data: str | None, split: str, languages: Sequence[str]) -> dict[str, Source]:
    """What `read_split` needs for each language. With no language named, all that the data has."""
    if split not in task.splits:
        raise unknown("split", split, task.splits)
    return chosen_from(Source(task, data, split, languages), languages)


def chosen_from(source: Source, languages: Sequence[str]) -> dict[str, Source]:
    task, found = source.task, source.languages
    if not found:
        raise UserError(
            f"{source.data} holds no {source.split} split of {task.task}. "
            f"Choose another --split, or give --data {_forms(source.split)}."
        )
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
    return path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".txt") or len(path.parts) > 2


def _forms(split: str) -> str:
    return f"a CSV, TSV, JSON Lines or Parquet file, or a folder with files like {split}-en.tsv or en/{split}.parquet"
