"""The tasks, each defined by `tasks/NAME/NAME.yaml`. Needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ablation_hooks.hooks.errors import UserError, first_line, unknown
from ablation_hooks.hooks.shipped import shipped


@dataclass(frozen=True)
class Task:
    """A classification task. The fields are the keys of its YAML file."""

    task: str
    description: str
    data: str
    splits: list[str]
    texts: list[str]
    label: str
    labels: list[str]
    languages: dict[str, dict[str, str]]
    label_aliases: dict[str, str] = field(default_factory=dict)
    parallel_splits: list[str] = field(default_factory=list)
    cluster_size: int = 1

    def canonical_label(self, text: str) -> str | None:
        """The task's name for a label as a checkpoint or a data file spells it."""
        spellings = {name: name for name in self.labels} | self.label_aliases
        return {spelling.lower(): name for spelling, name in spellings.items()}.get(text.strip().lower())


def task_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("tasks").glob("*/*.yaml")) if path.stem == path.parent.name}


def get_task(name: str) -> Task:
    files = task_files()
    if name not in files:
        raise unknown("task", name, files)
    try:
        return Task(**yaml.safe_load(files[name].read_bytes()))
    except (yaml.YAMLError, TypeError) as error:
        raise UserError(f"{files[name]} is not a task: {first_line(error)}. Compare it with xnli.yaml.") from error
