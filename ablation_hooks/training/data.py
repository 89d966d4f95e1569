"""Which examples train a model and which pick its checkpoint. The test split is never opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np

from ablation_hooks.engine.plan import shuffled
from ablation_hooks.hooks.errors import UserError
from ablation_hooks.tasks.registry import Task
from ablation_hooks.tasks.sources import available, locate
from ablation_hooks.tasks.splits import Split, read_split
from ablation_hooks.training.recipe import ALL, Recipe

TRAIN, VALIDATION = "train", "validation"


@dataclass(frozen=True)
class Part:
    """Some items of one language's split."""

    language: str
    name: str
    split: Split
    items: np.ndarray


def parts(task: Task, recipe: Recipe) -> tuple[list[Part], list[Part]]:
    """To train on, and to validate on.

    A language without a train split trains on two thirds of the validation premises. Every language then validates on
    the other third alone, since a translation of a premise is no fresh example.
    """
    offered = list(locate(task, recipe.data, VALIDATION, []))
    with_training = available(task, recipe.data, TRAIN)
    everything = sorted({*offered, *with_training})
    languages = everything if ALL in recipe.languages else recipe.languages
    validated = offered if ALL in recipe.validate_on else recipe.validate_on or languages
    borrowing = [code for code in languages if code not in with_training]
    validation = _read(task, recipe, VALIDATION, sorted({*validated, *borrowing}))
    training = _read(task, recipe, TRAIN, [code for code in languages if code in with_training])

    # Not by the recipe's seed, so that all models of a study are picked on the same examples.
    orders = {code: shuffled(split.clusters, VALIDATION) for code, split in validation.items()}
    train_orders = {code: shuffled(split.clusters, recipe.seed, code) for code, split in training.items()}
    if borrowing:
        held_out = _held_out(task, validation, borrowing)
        train_orders |= {code: orders[code][held_out:] for code in borrowing}
        orders = {code: order[:held_out] for code, order in orders.items()}
    sources = {
        code: (VALIDATION, validation[code]) if code in borrowing else (TRAIN, training[code]) for code in languages
    }
    return (
        [Part(code, *sources[code], train_orders[code][: recipe.limit]) for code in languages],
        [Part(code, VALIDATION, validation[code], orders[code][: recipe.validation_limit]) for code in validated],
    )


def premises(used: Sequence[Part]) -> list[int]:
    return sorted({int(each) for part in used if part.name == VALIDATION for each in part.split.clusters[part.items]})


def encoded(part: Part, tokenizer: Any, max_length: int, outputs: Sequence[int]) -> datasets.Dataset:
    """The model's inputs, with `labels` and `length`. `outputs` has the model's output for each label of the task."""

    def encode(*texts: list[str]) -> dict[str, Any]:
        inputs = tokenizer(*texts, truncation=True, max_length=max_length)
        return {**inputs, "length": [len(tokens) for tokens in inputs["input_ids"]]}

    items, columns = np.sort(part.items), part.split.texts.column_names
    rows = part.split.texts.select(items).map(encode, input_columns=columns, remove_columns=columns, batched=True)
    return rows.add_column("labels", np.asarray(outputs)[part.split.labels[items]])


def _read(task: Task, recipe: Recipe, split: str, languages: Sequence[str]) -> dict[str, Split]:
    files = locate(task, recipe.data, split, languages) if languages else {}
    return {code: read_split(task, split, code, paths) for code, paths in files.items()}


def _held_out(task: Task, validation: dict[str, Split], borrowing: Sequence[str]) -> int:
    """The items, at the start of the shuffled order, that make up a third of the premises."""
    first, *others = validation.values()
    lacking = f"The data has no train split in {', '.join(borrowing)}, and the validation split cannot stand in"
    cure = "Add a train split, or choose other --languages."
    if VALIDATION not in task.parallel_splits or any(not np.array_equal(first.labels, each.labels) for each in others):
        raise UserError(f"{lacking}: its rows are not the same items in every language. {cure}")
    _, starts = np.unique(first.clusters[shuffled(first.clusters, VALIDATION)], return_index=True)
    if len(starts) < 3:
        raise UserError(f"{lacking}: it has fewer than three premises. {cure}")
    return int(np.sort(starts)[len(starts) // 3])
