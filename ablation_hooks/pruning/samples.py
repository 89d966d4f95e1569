"""Which examples score the heads, which decide where to stop, and which test. No cluster serves twice."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ablation_hooks.data.registry import TaskConfig
from ablation_hooks.data.sources import Source
from ablation_hooks.data.splits import Split, data_notes, data_warnings, read_languages
from ablation_hooks.data.tokens import count_tokens
from ablation_hooks.digests import digest
from ablation_hooks.engine.examples import Example
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.loading import Loaded, usable_length
from ablation_hooks.pruning.settings import NONE, PruneSettings
from ablation_hooks.runs.counts import Counts, token_warnings, truncation
from ablation_hooks.tasks.classification import classifier_examples

VALIDATION, TEST = "validation", "test"


@dataclass(frozen=True, eq=False)
class LabelledExamples:
    """Some examples of one language. `gold` is the right one among the model's outputs."""

    language: str
    examples: Sequence[Example]
    gold: np.ndarray
    clusters: np.ndarray

    def chunks(self, size: int) -> Iterator["LabelledExamples"]:
        for start in range(0, len(self.gold), size):
            part = slice(start, start + size)
            yield replace(self, examples=self.examples[part], gold=self.gold[part], clusters=self.clusters[part])

    @cached_property
    def tokens(self) -> int:
        return sum(map(len, self.examples))

    def piece_name(self, kind: str, *settings: object) -> str:
        """By what the model is given, so that no path, sample size or list of languages has a part in it."""
        rows = [example.sequences[0].inputs for example in self.examples]
        inputs = [sorted((name, [value.tolist()]) for name, value in row.items()) for row in rows]
        folder = re.sub(r"[^a-z0-9]", "_", self.language.lower())[:20]
        return f"{kind}/{folder}/{digest(inputs, self.gold.tolist(), *settings)}"


@dataclass(frozen=True)
class Splits:
    """The data as read, before there is a model."""

    test: dict[str, Split]
    validation: dict[str, Split]
    choosing: list[str]
    comparing: list[str]


@dataclass(frozen=True)
class Samples:
    """Each by language. Those of `stopping` are the ones that choose."""

    scoring: dict[str, LabelledExamples]
    stopping: dict[str, LabelledExamples]
    test: dict[str, LabelledExamples]
    comparing: list[str]
    trained_premises: list[int]
    warnings: list[str]
    """What the user should know of the data."""


def read_splits(settings: PruneSettings, task: TaskConfig) -> Splits:
    def read(split: str, languages: Sequence[str]) -> dict[str, Split]:
        # Not by the task's own splits: a user's copy of SST-2 may have the test split that the hub's lacks.
        return read_languages(Source(task, settings.data, split, languages), languages)

    test = read(TEST, settings.languages)
    validation = read(VALIDATION, settings.choose_on or list(test))
    choosing = list(validation)
    named = settings.compare_on or ["en" if "en" in choosing else choosing[0]]
    comparing = {} if named == [NONE] else read(VALIDATION, named)
    validation |= comparing
    if settings.compare and (untested := [code for code in comparing if code not in test]):
        raise UserError(f"--compare draws curves in {', '.join(untested)}. Add that to --languages.")
    for code, split in validation.items():
        if code in test and split.digest == test[code].digest:
            raise UserError(
                f"The validation and test examples of {code} are the same, so the test would be optimistic. "
                "Give --data both splits."
            )
    return Splits(test, validation, choosing, list(comparing))


def draw_samples(
    settings: PruneSettings, task: TaskConfig, splits: Splits, loaded: Loaded, order: Sequence[str]
) -> Samples:
    """`order` has the task's labels as the model's outputs have them."""
    length = usable_length(loaded.model, settings.max_length)
    outputs = np.array([order.index(label) for label in task.labels])
    record = loaded.training
    trained = record["premises"]["trained"] if record and record["task"] == task.task else []

    def items(code: str, split: Split, chosen: np.ndarray) -> LabelledExamples:
        examples = classifier_examples(loaded.tokenizer, split, code, chosen.tolist(), length)
        return LabelledExamples(code, examples, outputs[split.labels[chosen]], split.clusters[chosen])

    scoring, stopping = {}, {}
    for code, split in splits.validation.items():
        fresh = shuffled(split.clusters, settings.seed)
        fresh = fresh[~np.isin(split.clusters[fresh], trained)]
        # From the two ends of one order, so that either can grow without moving the other.
        first = fresh[: min(settings.score_limit, len(fresh) // 2)]
        last = fresh[~np.isin(split.clusters[fresh], split.clusters[first])][::-1][: settings.validation_limit]
        if not len(first) or not len(last):
            raise UserError(
                f"The validation split of {code} has too few premises that the model was not trained on: one part "
                "must score the heads and another decide where to stop. Give --data a larger one."
            )
        scoring[code] = items(code, split, first)
        if code in splits.choosing:
            stopping[code] = items(code, split, last)
    test = {
        code: items(code, split, shuffled(split.clusters, settings.seed)[: settings.limit])
        for code, split in splits.test.items()
    }
    counts = {
        code: count_tokens(loaded.tokenizer, splits.test[code], sorted(each.item for each in own.examples), length)
        for code, own in test.items()
    }
    return Samples(scoring, stopping, test, splits.comparing, trained, list(dict.fromkeys(_warnings(splits, counts))))


def _warnings(splits: Splits, counts: Counts) -> Iterator[str]:
    for own in (splits.test, splits.validation):
        yield from [*data_notes(own.values()), *data_warnings(own)]
    yield from token_warnings(counts)
    if any(own["truncated"] for own in counts.values()):
        yield f"In the test split, {truncation(counts)}"
    for code in (code for code in splits.test if code in splits.validation):
        test, validation = (
            set(zip(*each[code].texts[:].values(), strict=True)) for each in (splits.test, splits.validation)
        )
        if shared := len(test & validation):
            yield f"{shared:,} test examples of {code} are in its validation split too, so the test is optimistic."
