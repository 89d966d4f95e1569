"""Where a task's data lies. Imports nothing slow, so that a wrong name is refused at once."""

from collections.abc import Sequence
from pathlib import Path

from ablation_hooks.hooks.errors import UserError, unknown
from ablation_hooks.tasks.registry import Task

_SUFFIXES = (".parquet", ".jsonl")


def locate(task: Task, data: str | None, split: str, languages: Sequence[str]) -> dict[str, list[Path]]:
    """Each language's files: none for the hub's data set. With no language named, all that the data has."""
    if split not in task.splits:
        raise unknown("split", split, task.splits)
    codes = {code.lower(): code for code in task.languages}
    for language in languages:
        if language.lower() not in codes:
            raise unknown("language", language, task.languages)
    chosen = [codes[language.lower()] for language in languages]
    if data is None or _on_the_hub(task, data):
        return {language: [] for language in chosen or task.languages}
    layout = f"one folder for each language, as in en/{split}-00000-of-00001.parquet or en/{split}.jsonl"
    if not Path(data).is_dir():
        raise UserError(f"The data folder {data} does not exist. Give --data a folder that holds {layout}.")
    found = {language: files for language in task.languages if (files := _files(Path(data, language), split))}
    if not found:
        raise UserError(f"{data} holds no {split} split of {task.task}. It should hold {layout}.")
    if missing := [language for language in chosen if language not in found]:
        raise UserError(f"{data} has no {split} split in {', '.join(missing)}. Choose from: {', '.join(found)}.")
    return {language: found[language] for language in chosen or found}


def available(task: Task, data: str | None, split: str) -> list[str]:
    """The languages that have this split."""
    if data is None or _on_the_hub(task, data):
        return list(task.languages)
    return [language for language in task.languages if _files(Path(data, language), split)]


def _on_the_hub(task: Task, data: str) -> bool:
    return data == task.data and not Path(data).exists()


def _files(folder: Path, split: str) -> list[Path]:
    files = [path for path in sorted(folder.glob(f"{split}[-.]*")) if path.suffix in _SUFFIXES]
    if len({path.suffix for path in files}) > 1:
        raise UserError(f"{folder} holds its {split} split both as Parquet and as JSON Lines. Keep one of the two.")
    return files
