"""The tasks: those that ship, those in `./tasks`, and any YAML file by its path. Needs no torch."""

import re
from os import PathLike, fspath
from pathlib import Path

from ablation_hooks.bundled import shipped
from ablation_hooks.data.definition import TaskConfig as TaskConfig
from ablation_hooks.data.definition import read_task
from ablation_hooks.errors import UserError, unknown

_SUFFIXES = (".yaml", ".yml")


def task_files() -> dict[str, list[Path]]:
    """The files that claim each name, as `tasks/NAME.yaml` or `tasks/NAME/NAME.yaml`."""
    files: dict[str, list[Path]] = {}
    for folder in (shipped("tasks"), Path("tasks")):
        nested = [path for path in folder.glob("*/*") if path.stem == path.parent.name]
        for path in sorted([*folder.glob("[!.]*"), *nested]):
            if path.suffix.lower() in _SUFFIXES and path.is_file():
                files.setdefault(path.stem, []).append(path)
    return files


def is_task(name: str) -> bool:
    """Whether it is a classification task's name or path, and no task of another kind."""
    return name.lower().endswith(_SUFFIXES) or name in task_files()


def one_spelling(name: str) -> str:
    """The same text for a task's name and for every path to its file. Tasks of other kinds stay as they are."""
    if not name.lower().endswith(_SUFFIXES):
        return name
    path = Path(name).expanduser().resolve()
    return path.stem if path in [each.resolve() for each in task_files().get(path.stem, [])[:1]] else one_path(name)


def one_path(name: str) -> str:
    """From the working folder if it lies there, so that a project can move. What is no path stays as it is."""
    path, here = Path(name).expanduser().resolve(), Path.cwd().resolve()
    return name if not path.exists() else str(path.relative_to(here) if path.is_relative_to(here) else path)


def get_task(name: str | PathLike[str]) -> TaskConfig:
    name = fspath(name)
    if name.lower().endswith(_SUFFIXES):
        return read_task(Path(name).expanduser())
    files = task_files()
    if name not in files:
        raise unknown("task", name, files)
    first, *others = files[name]
    for other in others:
        # A copy is no rival, and nor is a task file of the harness, which has no labels.
        content = other.read_bytes()
        if content != first.read_bytes() and re.search(rb"\blabels\W*:", content):
            raise UserError(f"Both {first} and {other} define the task {name}. Rename one, or give --task its path.")
    return read_task(first)
