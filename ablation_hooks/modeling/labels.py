"""Which of a classifier's outputs is which label."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from ablation_hooks.data.registry import TaskConfig
from ablation_hooks.errors import UserError

_MOST_LABELS_TO_PERMUTE = 6
_FAR_HIGHER = 0.1
_ONE_SIDED_1_PERCENT = 2.33


def checkpoint_order(config: Any, task: TaskConfig) -> list[str] | None:
    """None unless the checkpoint's label names are the task's."""
    return _as_labels([str(name) for _, name in sorted(config.id2label.items())], task)


def label_order(config: Any, task: TaskConfig, given: Sequence[str]) -> list[str]:
    labels = ",".join(task.labels)
    if config.num_labels != len(task.labels):
        raise UserError(
            f"The model has {config.num_labels} outputs, but {task.task} has {len(task.labels)} labels ({labels}). "
            "Give --model a classifier that was fine-tuned on this task."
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
    if own not in (None, order):
        raise UserError(f"The checkpoint names its labels {','.join(own or ())}. Leave out --label-order.")
    return order


def order_warning(outputs: np.ndarray, gold: Sequence[str], order: Sequence[str], is_known: bool = False) -> str | None:
    """A warning if another order scores far higher. `outputs` is each example's highest output.

    If the model's order `is_known`, the fault must be in how the data numbers its labels.
    """
    if len(order) > _MOST_LABELS_TO_PERMUTE:
        return None

    def right(names: Sequence[str]) -> np.ndarray:
        return np.array(names)[outputs] == np.array(gold)

    best = max(permutations(order), key=lambda names: right(names).sum())
    gained, lost = (right(best) & ~right(order)).sum(), (right(order) & ~right(best)).sum()
    if gained - lost < max(_FAR_HIGHER * len(gold), _ONE_SIDED_1_PERCENT * np.sqrt(gained + lost)):
        return None
    if is_known:
        return (
            f"The data may number its labels in another order than the task: on {len(gold)} examples the model scores "
            f"{right(order).mean():.0%}, and {right(best).mean():.0%} with the labels swapped. Write them as names."
        )
    return (
        f"The label order may be wrong: on {len(gold)} examples, {','.join(order)} scores {right(order).mean():.0%} "
        f"and --label-order {','.join(best)} scores {right(best).mean():.0%}."
    )


def _as_labels(names: Sequence[str], task: TaskConfig) -> list[str] | None:
    order = [task.canonical_label(name) or "" for name in names]
    return order if sorted(order) == sorted(task.labels) else None
