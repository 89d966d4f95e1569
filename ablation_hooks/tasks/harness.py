"""What all kinds of lm-evaluation-harness's tasks have in common in a sweep: languages, documents and prompts."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from ablation_hooks.data.harness_tasks import cluster_size
from ablation_hooks.digests import code_digest, digest
from ablation_hooks.engine.examples import Tokenized
from ablation_hooks.harness import languages
from ablation_hooks.harness.documents import Document, documents_of, kept_fields
from ablation_hooks.harness.metrics import measuring_digest, shared_columns
from ablation_hooks.harness.requests import Reader, Request
from ablation_hooks.harness.selection import Selection
from ablation_hooks.modeling.generators import language_model
from ablation_hooks.runs.manifest import Manifest
from ablation_hooks.tasks.base import BaseTask, Model, Sample
from ablation_hooks.tasks.tokenizing import decoder_inputs


class HarnessTask(BaseTask):
    """An example's value is its `Document`. A language's items are those of its tasks, one after the other."""

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection.settings)
        self._selection, self._is_pooled = selection, True
        self._tasks = list(selection.tasks.values())
        self._choose_metrics()
        # A chat template comes with the tokenizer.
        if not self.settings.apply_chat_template:
            self._read(None)

    def load(self, model: Model, tokenizer: Any, device: torch.device) -> None:
        self.loaded = language_model(model, tokenizer, device)
        self._reader = Reader(self.model, self.tokenizer, self.settings.max_length)
        self._special = torch.tensor(self.tokenizer.all_special_ids, dtype=torch.long)
        if self.settings.apply_chat_template:
            self._read(self._reader.chat_template())

    def continues(self, stored: Manifest) -> bool:
        if changes := "harness" in stored and not stored.get("pooled"):
            self._is_pooled = False
            self._arrange()
        return changes

    def precision(self, fast: str) -> str:
        # Which close calls would move a task's own metrics is not known.
        return "fp32"

    def description(self) -> dict[str, Any]:
        split = ",".join(dict.fromkeys(map(languages.split_of, self._tasks)))
        return super().description() | {
            "settings": {"split": split, "max_length": self._reader.max_length, "metric": self._metric()},
            "parallel": self._pairing.parallel,
            "harness": version("lm_eval"),
            "pooled": self._is_pooled,
        }

    def warnings(self) -> Iterable[str | None]:
        pools, tasks = self._pools.values(), self._tasks
        if self.settings.num_fewshot and (fixed := [task.config.task for task in tasks if not task.config.num_fewshot]):
            yield f"{fixed[0]} fixes num_fewshot at 0, so it ignores --num-fewshot, as it does in the harness."
        places = {name: place for pool in pools for name, place in pool.tasks.items()}
        if len(pools) > 1 and not all(pool.is_language for pool in pools):
            yield "Not every task stands for a language of its own; the report's languages are then tasks."
        elif len({place.benchmark for place in places.values()}) > 1:
            yield "The languages come from different tasks, so a difference between two may be one between tasks."
        if english := [name for name, place in places.items() if place.is_translate_test]:
            yield f"The text of {english[0]} and its like is English, by machine translation from their languages."
        if aside := [name for name in self._selection.tasks if name not in places]:
            yield f"{aside[0]} and its like are left out: their text is English, by machine translation."
        yield from self._metric_warnings()
        yield self._pairing.warning

    def _choose_metrics(self) -> None:
        self._columns, self._of_corpus = shared_columns(self._tasks, self.settings.metric)
        self.metrics = [column.metric for column in self._columns]

    def _metric(self) -> str:
        return self.metrics[0].name

    def _metric_warnings(self) -> Iterable[str]:
        if self._of_corpus:
            yield f"Left out, as the harness computes them over the whole corpus: {', '.join(self._of_corpus)}."

    def _documents_of(self, task: Any) -> Sequence[Document]:
        return documents_of(task)

    def _digest(self, documents: Sequence[Document]) -> str:
        """A task's own scoring may read any field."""
        tasks = {id(each.task): each.task for each in documents}.values()
        requests = [digest([instance.args for instance in each.instances], each.fields) for each in documents]
        return digest(requests, [(measuring_digest(task), code_digest(task.config.doc_to_target)) for task in tasks])

    def _read(self, chat_template: Any) -> None:
        with self._selection.with_requests(chat_template):
            self._by_task: dict[str, Any] = {
                name: self._documents_of(task) for name, task in self._selection.tasks.items()
            }
        self._arrange()

    def _arrange(self) -> None:
        self._pools = self._selection.pools(self._is_pooled)
        self._documents: dict[str, list[Any]] = {
            key: [each for name in pool.tasks for each in self._by_task[name]] for key, pool in self._pools.items()
        }
        self._pairing = languages.pairing_of(self._pools, self._documents)
        self.samples = {key: self._sample(key) for key in self._pools}

    def _sample(self, key: str) -> Sample:
        pool, documents = self._pools[key], self._documents[key]
        columns = kept_fields(documents, self.settings.keep)
        if len(pool.tasks) > 1:
            columns = pd.DataFrame(
                {"subtask": languages.parts(pool, documents), **({} if columns is None else columns)}
            )
        if self._is_pooled:
            clusters = languages.clusters(pool, documents)
        else:  # A run's sample is drawn by its clusters.
            clusters = np.arange(len(documents)) // cluster_size(vars(documents[0].task.config), among=["xnli"])
        alignment = self._pairing.alignments[key]
        return Sample(pool.groups, clusters, self._digest(documents), alignment, self._pairing.columns(key, columns))

    def _sequence(self, request: Request, number: int, count: int) -> Tokenized:
        """The context is text 0, and the continuation text 1. The note is `[scored token, request]`."""
        inputs = {"input_ids": (ids := torch.tensor(request.inputs))}
        if self.model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = decoder_inputs(self.model, torch.tensor(request.targets))
            first, context = 0, len(ids)
        else:
            first, context = len(ids) - len(request.targets), len(ids) - len(request.targets) + 1
        text_ids = torch.where(torch.isin(ids, self._special), -1, (torch.arange(len(ids)) >= context).long())
        counted = F.one_hot(torch.full((len(request.targets),), number), count).double()
        return Tokenized(inputs, text_ids, list(enumerate(request.targets, first)), counted)
