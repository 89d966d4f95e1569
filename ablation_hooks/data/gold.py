"""What a cell of the label column means. Needs no torch."""

import re

from ablation_hooks.data.definition import TaskConfig

NO_GOLD = -1

_WITHOUT_GOLD = ("", "-", "-1")
_WHOLE = re.compile(r"(-?\d+)[.,]0+")


def plain(value: object) -> str:
    """A label or an id as text. A column with a gap comes from pandas as floats."""
    text = "" if value is None or value != value else str(value).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def label_index(task: TaskConfig, text: str) -> int | None:
    """The label's place among the task's, `NO_GOLD`, or None for a text that is no label."""
    if name := task.canonical_label(text):
        return task.labels.index(name)
    if text in _WITHOUT_GOLD:
        return NO_GOLD
    numbers = [str(place) for place in range(len(task.labels))]
    return int(text) if text in numbers and takes_numbers(task) else None


def takes_numbers(task: TaskConfig) -> bool:
    """Where labels are named 1 to 5, a 0 is a mistake and not the first of them."""
    return not any(name.lstrip("+-").isdecimal() for name in [*task.labels, *task.label_aliases])


def is_label(task: TaskConfig, cell: str) -> bool:
    return bool(cell.strip()) and label_index(task, plain(cell)) is not None
