"""Which of a classifier's outputs is which label."""

from collections.abc import Sequence
from typing import Any

from ablation_hooks.data.registry import TaskConfig
from ablation_hooks.errors import UserError


def checkpoint_order(config: Any, task: TaskConfig) -> list[str] | None:
    """None unless the checkpoint's label names are the task's."""
    return _as_labels([str(name) for _, name in sorted(config.id2label.items())], task)


def label_order(config: Any, task: TaskConfig, given: Sequence[str]) -> list[str]:
    """The order that was `given`, or else the checkpoint's, or else the task's. `label_check.py` tests it."""
    labels = ",".join(task.labels)
    if config.num_labels != len(task.labels):
        raise UserError(
            f"The model has {config.num_labels} outputs, but {task.task} has {len(task.labels)} labels ({labels}). "
            "Give --task the task that the model was fine-tuned on, or --model a classifier for this one."
        )
    own = checkpoint_order(config, task)
    if not given:
        names = [str(name) for name in config.id2label.values()]
        if own is None and not all(name.upper().removeprefix("LABEL_").isdigit() for name in names):
            raise UserError(
                f"The model's labels ({', '.join(names)}) are not those of {task.task}. "
                f"Say which is which with --label-order, as in {labels}."
            )
        return own or list(task.labels)
    order = _as_labels(given, task)
    if order is None:
        raise UserError(f"--label-order is {','.join(given)}. Name each of {labels} once, in the model's order.")
    return order


def _as_labels(names: Sequence[str], task: TaskConfig) -> list[str] | None:
    order = [task.canonical_label(name) or "" for name in names]
    return order if sorted(order) == sorted(task.labels) else None
