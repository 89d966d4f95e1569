"""A sequence classifier on a task of the registry."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from ablation_hooks.data.registry import get_task
from ablation_hooks.data.sources import locate
from ablation_hooks.data.splits import data_notes, data_warnings, pairing_of, read_split
from ablation_hooks.data.tokens import count_tokens
from ablation_hooks.digests import digest
from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.outputs import output_rows
from ablation_hooks.engine.passes import Passes, checked_passes
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.engine.settings import Settings
from ablation_hooks.engine.subject import Sample, Scorer
from ablation_hooks.hooks.conditions import Condition
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.modeling.classifiers import can_pad, classifier_of, looks_untrained
from ablation_hooks.modeling.label_check import checked_order
from ablation_hooks.modeling.loading import usable_length
from ablation_hooks.runs.counts import token_warnings
from ablation_hooks.runs.training_record import languages_seen, reuse_warning

_REFERENCE_BATCH = 8


class Classifier:
    """Implements `Subject`."""

    def __init__(
        self, model: nn.Module | str | PathLike[str], tokenizer: Any, settings: Settings, device: torch.device
    ) -> None:
        self._settings, self._task = settings, get_task(settings.task).keeping(settings.keep)
        sources = locate(self._task, settings.data, settings.split, settings.languages)
        self._splits = {code: read_split(self._task, settings.split, code, each) for code, each in sources.items()}
        self._loaded = classifier_of(model, tokenizer, len(self._task.labels), device)
        self.model = self._loaded.model
        self._order, self._order_warning = checked_order(
            self._loaded, self._task, settings.label_order, self._splits, settings.max_length
        )
        self._max_length = usable_length(self.model, settings.max_length)
        self.samples, self._counts, self._pairing = {}, {}, pairing_of(self._splits)
        for code, split in self._splits.items():
            groups, columns = self._task.languages.get(code, {}), self._pairing.columns(code, split.kept)
            self.samples[code] = Sample(groups, split.clusters, split.digest, self._pairing.alignments[code], columns)
            items = shuffled(split.clusters, settings.seed)[: settings.limit].tolist()
            self._counts[code] = count_tokens(self._loaded.tokenizer, split, sorted(items), self._max_length)

    def description(self) -> dict[str, Any]:
        architecture = architecture_of(self.model.config.model_type).name
        clusters = {code: digest(split.clusters.tolist()) for code, split in self._splits.items()}
        return {
            "model": {
                "name": self._loaded.name,
                "base": self._loaded.base or (self._loaded.training or {}).get("recipe", {}).get("model"),
                "architecture": architecture,
                "languages_seen": languages_seen(self._loaded.training),
            },
            "task": self._task.task,
            "labels": self._task.labels,
            "label_order": self._order,
            "parallel": self._pairing.parallel,
            "counts": self._counts,
            "notes": data_notes(self._splits.values()),
            "fingerprints": {**self._loaded.fingerprints, "clusters": clusters},
            "probe": self._loaded.probe,
        }

    def doubts(self) -> list[str]:
        doubts = [
            self._order_warning,
            reuse_warning(self._loaded.training, self._task.task, self._settings.split, self._splits),
            *data_warnings(self._splits),
            *token_warnings(self._counts),
        ]
        if looks_untrained(self.model):
            doubts.append(
                "The classifier's biases are all zero, as before any training, so its scores may mean nothing. "
                "Give --model one that was fine-tuned on the task."
            )
        if self._max_length < self._settings.max_length:
            doubts.append(f"Examples are cut to {self._max_length} tokens, the most that this model takes.")
        return [doubt for doubt in doubts if doubt]

    def reference(self, language: str, items: Sequence[int]) -> Iterator[Mapping[str, Tensor]]:
        size = _REFERENCE_BATCH if can_pad(self._loaded) else 1
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            # On the right whatever the tokenizer prefers: the classifier reads position 0.
            yield self._tokenized(language, batch, padding=size > 1, padding_side="right", return_tensors="pt")

    def scorer(
        self, language: str, conditions: Sequence[Condition], intervention: Intervention, precision: str
    ) -> Scorer:
        screened = self._settings.mode == "screened" and "single" in self._settings.grid
        example = self.examples(language, [0])[0]
        passes = checked_passes(self.model, example, conditions, intervention, precision, screened)
        return Scorer(partial(self._score, passes), passes.precision)

    def examples(self, language: str, items: Sequence[int]) -> list[Example]:
        encoded = self._tokenized(language, items)
        return [
            Example(language, item, {name: torch.tensor([rows[index]]) for name, rows in encoded.items()})
            for index, item in enumerate(items)
        ]

    def _score(
        self, passes: Passes, language: str, wanted: Mapping[int, Sequence[Condition]], intervention: Intervention
    ) -> pd.DataFrame:
        outputs = passes.outputs(self.examples(language, list(wanted)), list(wanted.values()), intervention)
        pairs = [(item, condition.name) for item, conditions in wanted.items() for condition in conditions]
        rows = pd.DataFrame(pairs, columns=["item", "condition"])
        places = [self._order.index(label) for label in self._task.labels]
        return rows.join(output_rows(outputs, places, self._task.labels, self._splits[language].labels[rows["item"]]))

    def _tokenized(self, language: str, items: Sequence[int], **options: Any) -> Any:
        columns = self._splits[language].columns(items)
        return self._loaded.tokenizer(*columns, truncation=True, max_length=self._max_length, **options)
