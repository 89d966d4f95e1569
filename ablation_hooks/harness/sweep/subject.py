"""A language model on the harness's multiple-choice tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ablation_hooks.digests import digest
from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.settings import Settings
from ablation_hooks.engine.subject import Sample, Scorer
from ablation_hooks.harness.sweep import languages
from ablation_hooks.harness.sweep.loading import language_model
from ablation_hooks.harness.sweep.passes import Passes, Posed, checked_passes
from ablation_hooks.harness.sweep.questions import (
    kept_fields,
    questions_of,
    scores_itself,
    scoring_digest,
    shared_metrics,
)
from ablation_hooks.harness.sweep.requests import Reader
from ablation_hooks.harness.sweep.selection import as_the_harness, selected_tasks
from ablation_hooks.hooks.conditions import Condition
from ablation_hooks.modeling.architectures import architecture_of


class MultipleChoice:
    """Implements `Subject`. A label is a choice's number, from 0."""

    def __init__(
        self, model: nn.Module | str | PathLike[str], tokenizer: Any, settings: Settings, device: torch.device
    ) -> None:
        self._settings = settings
        with as_the_harness():
            self._tasks = selected_tasks(settings)
            self._metrics = shared_metrics(self._tasks.values(), settings.metric)
            self._questions = {key: questions_of(task, self._metrics[0]) for key, task in self._tasks.items()}
        most = max(len(question.choices) for questions in self._questions.values() for question in questions)
        self._labels = [str(number) for number in range(most)]
        self._pairing = languages.pairing_of(self._tasks, self._questions)
        self.samples = {key: self._sample(key) for key in self._tasks}
        self._loaded = language_model(model, tokenizer, device)
        self.model = self._loaded.model
        self._reader = Reader(self.model, self._loaded.tokenizer, settings.max_length)

    def description(self) -> dict[str, Any]:
        tasks, architecture = list(self._tasks.values()), architecture_of(self.model.config.model_type).name
        used = replace(
            self._settings,
            split=",".join(dict.fromkeys(map(languages.split_of, tasks))),
            max_length=self._reader.max_length,
            metric=self._metrics[0],
        )
        return {
            "settings": {"model": self._loaded.name, **asdict(used)},
            "model": {"name": self._loaded.name, "base": self._loaded.base, "architecture": architecture},
            "labels": self._labels,
            "label_order": self._labels,
            "parallel": self._pairing.parallel,
            "fingerprints": self._loaded.fingerprints,
            "probe": self._loaded.probe,
            "harness": version("lm_eval"),
        }

    def doubts(self) -> list[str]:
        return list(self._doubts())

    def reference(self, language: str, items: Sequence[int]) -> Iterator[Mapping[str, Tensor]]:
        return (self._posed(language, item).example.inputs for item in items)

    def scorer(
        self, language: str, conditions: Sequence[Condition], intervention: Intervention, precision: str
    ) -> Scorer:
        # A task's own scoring function has no known close calls to compute again.
        precision = "fp32" if any(map(scores_itself, self._tasks.values())) else precision
        passes = checked_passes(self.model, self._posed(language, 0), conditions, intervention, precision)
        return Scorer(partial(self._score, passes), passes.precision)

    def _sample(self, key: str) -> Sample:
        task, questions = self._tasks[key], self._questions[key]
        gold = [question.gold for question in questions]
        prompts = [digest(*(instance.args for instance in question.instances)) for question in questions]
        groups = languages.LANGUAGES.get(key, {"name": task.config.task})
        fingerprint = digest(prompts, gold, scoring_digest(task))
        columns = self._pairing.columns(key, kept_fields(questions, self._settings.keep))
        return Sample(
            groups, languages.clusters(task, len(questions)), fingerprint, self._pairing.alignments[key], columns
        )

    def _doubts(self) -> Iterator[str]:
        tasks, (metric, *others) = list(self._tasks.values()), self._metrics
        if others and not self._settings.metric:
            yield f"Accuracy here is the harness's {metric}. For {' or '.join(others)}, give --metric."
        if own := [task.config.task for task in tasks if scores_itself(task)]:
            yield (
                f"{own[0]} computes {metric} by a function of its own. The score is that function's, but predictions "
                "and log-probabilities take the likeliest choice and doc_to_target at their word."
            )
        if self._settings.num_fewshot and (
            fixed := [task.config.task for task in tasks if not task.config.num_fewshot]
        ):
            yield f"{fixed[0]} fixes num_fewshot at 0, so it ignores --num-fewshot, as it does in the harness."
        if len(tasks) > 1 and self._tasks.keys() - languages.LANGUAGES.keys():
            yield "Not every task stands for a language of its own; the report's languages are then tasks."
        elif len({languages.stem(task.config.task) for task in tasks}) > 1:
            yield "The languages come from different tasks, so a difference between two may be one between tasks."
        if self._pairing.doubt:
            yield self._pairing.doubt

    def _posed(self, language: str, item: int) -> Posed:
        question = self._questions[language][item]
        requests = self._reader.requests(question.instances)
        gold = requests[question.gold[0]]
        inputs = {"input_ids": torch.tensor([gold.inputs])}
        if self.model.config.is_encoder_decoder:
            inputs["labels"] = torch.tensor([gold.targets])
        return Posed(question, requests, Example(language, item, inputs))

    def _score(
        self, passes: Passes, language: str, wanted: Mapping[int, Sequence[Condition]], intervention: Intervention
    ) -> pd.DataFrame:
        parts = []
        for item, conditions in wanted.items():
            posed = self._posed(language, item)
            columns = posed.question.columns(*passes.answers(posed, conditions, intervention), self._labels)
            parts.append(pd.DataFrame({"item": item, "condition": [each.name for each in conditions], **columns}))
        rows = pd.concat(parts, ignore_index=True).astype({"label": "str"})
        return rows.assign(exact=True, estimate=np.nan, inclusion_probability=1.0)
