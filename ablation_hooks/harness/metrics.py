"""The metrics of a task without choices, as a number for each document."""

import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ablation_hooks.data.harness_tasks import PER_UNIT
from ablation_hooks.digests import code_digest, digest
from ablation_hooks.errors import UserError, unknown
from ablation_hooks.harness.documents import Document, scoring_digest
from ablation_hooks.runs.metrics import Metric
from ablation_hooks.runs.units import RESERVED

# The harness's aggregations that are a function of a mean log-likelihood.
_OF_LIKELIHOOD = ("perplexity", "weighted_perplexity", "bits_per_byte")
_WEIGHTS = {"word_perplexity": "words", "byte_perplexity": "bytes", "bits_per_byte": "bytes"}


@dataclass(frozen=True)
class Column:
    metric: Metric
    source: str
    """The harness's name for it."""
    filter: str
    divisor: float | None = None
    """Of the negative log-likelihood, if the harness gives a log-likelihood."""

    def is_named(self, name: str) -> bool:
        return name in (self.metric.name, self.source, f"{self.source},{self.filter}")


def shared_columns(tasks: Iterable[Any], asked: str | None) -> tuple[list[Column], list[str]]:
    """What all the tasks measure, or only what was asked for; and their metrics that no single document has."""
    found = [_columns(task) for task in tasks]
    shared = [column for column in found[0][0] if all(column in own for own, _ in found)]
    of_corpus = list(dict.fromkeys(name for _, own in found for name in own))
    names = [column.metric.name for column in shared]
    if asked in of_corpus or (of_corpus and not shared):
        cure = f"Choose from: {', '.join(names)}." if shared else "Evaluate chosen heads with `ablate lm-eval`."
        raise UserError(
            f"Cannot sweep {asked if asked in of_corpus else ', '.join(of_corpus)}: the harness computes it over the "
            f"whole corpus, so no document has a score. {cure}"
        )
    if not shared:
        raise UserError("The tasks share no metric and filter. Give each a run of its own.")
    if not asked:
        return shared, of_corpus
    if not (chosen := [column for column in shared if column.is_named(asked)]):
        raise unknown("metric", asked, names)
    return chosen, []


def measured(document: Document, responses: Sequence[Sequence[Any]], columns: Sequence[Column]) -> dict[str, float]:
    """By the task's own filters and metrics. `responses` has each request's, one for each of its repeats."""
    task, values = document.task, {}
    instances = list(map(copy.copy, document.instances))
    for instance, own in zip(instances, responses, strict=True):
        instance.resps, instance.filtered_resps = list(own), {}
    for ensemble in task._filters:
        if not (wanted := [column for column in columns if column.filter == ensemble.name]):
            continue
        ensemble.apply(instances)
        results = task.process_results(document.fields, [each.filtered_resps[ensemble.name] for each in instances])
        for column in wanted:
            result, metric = results.get(column.source), column.metric
            numbers = list(result) if metric.weight and isinstance(result, tuple | list) else [result]
            if len(numbers) != 1 + bool(metric.weight) or not all(isinstance(n, Real | np.bool_) for n in numbers):
                raise UserError(
                    f"The harness gives {type(result).__name__} as {column.source} on {document}, and a sweep needs a "
                    "number. Choose another --metric, or use `ablate lm-eval`."
                )
            values[metric.name] = -numbers[0] / column.divisor if column.divisor else float(numbers[0])
            values |= {metric.weight: float(numbers[1])} if metric.weight else {}
    return values


def measuring_digest(task: Any) -> str:
    """Of all that lies between a response and its score, but the documents."""
    config = task.config
    return digest(scoring_digest(task), code_digest([config.filter_list, config.metric_list, config.repeats]))


def _columns(task: Any) -> tuple[list[Column], list[str]]:
    filters, columns, of_corpus = [ensemble.name for ensemble in task._filters], [], []
    for source, function in task.aggregation().items():
        kind = getattr(function, "__name__", "")
        if kind not in ("mean", *_OF_LIKELIHOOD):
            of_corpus.append(source)
            continue
        name, unit, divisor, weight = source, "", None, None
        if kind != "mean":
            bits = kind == "bits_per_byte"
            name, unit, _ = PER_UNIT.get(source, (source if bits else f"log_{source}", "", None))
            divisor = float(np.log(2)) if bits else 1.0
            weight = None if kind == "perplexity" else _WEIGHTS.get(source, f"{source}_weight")
        if divisor is None and task.higher_is_better().get(source) is None:
            message = f"{task.config.task} declares no higher_is_better for {source}, so higher counts as better."
            warnings.warn(message, stacklevel=2)
        higher = divisor is None and task.higher_is_better().get(source) is not False
        for each in filters:
            own = re.sub(r"\W+", "_", f"{name}_{each}" if len(filters) > 1 else name)
            own = f"harness_{own}" if own in RESERVED or not own[0].isalpha() else own
            metric = Metric(own, higher, unit, weight=weight, summed=weight is not None)
            columns.append(Column(metric, source, each, divisor))
    return columns, of_corpus
