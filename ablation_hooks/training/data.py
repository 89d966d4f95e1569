"""Which examples train a model and which pick its checkpoint. The test split is never opened."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from ablation_hooks.data.layouts import split_of
from ablation_hooks.data.registry import TaskConfig
from ablation_hooks.data.saved import is_table
from ablation_hooks.data.sources import Source
from ablation_hooks.data.splits import Split, are_parallel, data_notes, read_languages
from ablation_hooks.data.tokens import count_tokens
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.errors import UserError
from ablation_hooks.runs.counts import token_warnings, truncation
from ablation_hooks.training.recipe import ALL, Recipe

TRAIN, VALIDATION = "train", "validation"
_ONE_IN = 10


@dataclass(frozen=True)
class Part:
    """Some items of one language's split."""

    language: str
    name: str
    split: Split
    items: np.ndarray


def parts(task: TaskConfig, recipe: Recipe) -> tuple[list[Part], list[Part]]:
    """To train on, and to validate on.

    A language without a train split trains on two thirds of the validation premises. Every language then validates on
    the other third alone, since a translation of a premise is no fresh example. Data with no validation split
    at all gives a tenth of its train split for one.
    """
    origin = _sources(task, recipe)
    with_training, offered = (origin[name].languages if name in origin else [] for name in (TRAIN, VALIDATION))
    everything = sorted({*offered, *with_training})
    languages = everything if ALL in recipe.languages else _codes(task, recipe.languages)
    validated = (offered or everything) if ALL in recipe.validate_on else _codes(task, recipe.validate_on) or languages
    if not offered:
        return _divided(recipe, read_languages(origin[TRAIN], sorted({*languages, *validated})), languages, validated)
    borrowing = [code for code in languages if code not in with_training]
    validation = read_languages(origin[VALIDATION], sorted({*validated, *borrowing}))
    own = [code for code in languages if code in with_training]
    training = read_languages(origin[TRAIN], own) if own else {}

    # Not by the recipe's seed, so that all models of a study are picked on the same examples.
    orders = {code: shuffled(split.clusters, VALIDATION) for code, split in validation.items()}
    train_orders = {code: shuffled(split.clusters, recipe.seed, code) for code, split in training.items()}
    if borrowing:
        held_out = _held_out(validation, borrowing)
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


def review(training: Sequence[Part], validation: Sequence[Part], tokenizer: Any, max_length: int) -> list[str]:
    """Issues the data's warnings, and returns its notes."""
    counts = {
        part.language: count_tokens(tokenizer, part.split, sorted(part.items.tolist()), max_length) for part in training
    }
    messages = [warning for part in [*training, *validation] for warning in part.split.warnings]
    for warning in dict.fromkeys([*messages, *token_warnings(counts)]):
        warnings.warn(warning, stacklevel=2)
    notes = [*data_notes(part.split for part in [*training, *validation]), truncation(counts)]
    if held_out := sum(len(part.items) for part in validation if part.name == TRAIN):
        notes.append(
            f"The data has no validation split. {held_out:,} of its examples stand in, and are not trained on."
        )
    return notes


def _codes(task: TaskConfig, languages: Sequence[str]) -> list[str]:
    return sorted({task.canonical_language(language) for language in languages})


def _sources(task: TaskConfig, recipe: Recipe) -> dict[str, Source]:
    """Those of the two splits that the data has. Rows that belong to no split are for training."""
    path = Path(recipe.data or task.data).expanduser()
    named = split_of(task, path) if is_table(path) else None
    # The default, en, must not rename the data of a task that has no English.
    foreign = recipe.languages == ["en"] and task.languages and "en" not in task.languages
    asked = [] if ALL in recipe.languages or foreign else recipe.languages
    sources = {
        name: Source(task, recipe.data, name, asked)
        for name in (TRAIN, VALIDATION)
        if named in (None, name) and (name in task.splits or recipe.data)
    }
    if TRAIN in sources and VALIDATION in sources and sources[TRAIN].is_undivided:
        del sources[VALIDATION]
    sources = {name: source for name, source in sources.items() if source.languages}
    if not sources:
        raise UserError(
            f"{path} holds no train or validation split of {task.task}, and no other is trained on. "
            + (
                f"Its name says {named}: rename it, if it is for training."
                if named
                else "Give --data a table for training, or a folder with files like train-en.tsv and validation-en.tsv."
            )
        )
    return sources


def _divided(
    recipe: Recipe, splits: dict[str, Split], languages: Sequence[str], validated: Sequence[str]
) -> tuple[list[Part], list[Part]]:
    """A tenth of the clusters validates: the same tenth in languages that are, or look like, translations."""
    first = next(iter(splits.values()))
    clusters = {
        code: (first if np.array_equal(split.labels, first.labels) and not split.alignment else split).clusters
        for code, split in splits.items()
    }
    every = np.unique(np.concatenate(list(clusters.values())))
    held = every[shuffled(every, VALIDATION)[: -(-len(every) // _ONE_IN)]]

    def part(code: str, validates: bool, limit: int | None, *seed: object) -> Part:
        order = shuffled(clusters[code], *seed)
        items = order[np.isin(clusters[code][order], held) == validates]
        if not len(items):
            raise UserError(f"The data has no validation split, and too few examples in {code} to spare one. Add one.")
        return Part(code, TRAIN, splits[code], items[:limit])

    return (
        [part(code, False, recipe.limit, recipe.seed, code) for code in languages],
        [part(code, True, recipe.validation_limit, VALIDATION) for code in validated],
    )


def _held_out(validation: dict[str, Split], borrowing: Sequence[str]) -> int:
    """The items, at the start of the shuffled order, that make up a third of the premises."""
    first, *others = validation.values()
    lacking = f"The data has no train split in {', '.join(borrowing)}, and the validation split cannot stand in"
    cure = "Add a train split, or choose other --languages."
    if others and not are_parallel(validation):
        raise UserError(f"{lacking}: its rows are not the same items in every language. {cure}")
    _, starts = np.unique(first.clusters[shuffled(first.clusters, VALIDATION)], return_index=True)
    if len(starts) < 3:
        raise UserError(f"{lacking}: it has fewer than three premises. {cure}")
    return int(np.sort(starts)[len(starts) // 3])
