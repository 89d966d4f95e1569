"""A sequence classifier on a task of the registry."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.labels import checkpoint_order, label_order, order_doubt
from ablation_hooks.engine.loading import adopt_classifier, load_classifier, looks_untrained
from ablation_hooks.engine.outputs import output_rows
from ablation_hooks.engine.passes import Passes, checked_passes
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.engine.settings import Settings
from ablation_hooks.engine.subject import Sample, Scorer
from ablation_hooks.hooks.architectures import architecture_of
from ablation_hooks.hooks.digests import digest
from ablation_hooks.hooks.heads import Condition
from ablation_hooks.tasks.registry import get_task
from ablation_hooks.tasks.sources import locate
from ablation_hooks.tasks.splits import read_split
from ablation_hooks.training.record import languages_seen, reuse_doubt

_LABEL_CHECK_EXAMPLES = 96
_REFERENCE_BATCH = 8


class Classifier:
    """Implements `Subject`."""

    def __init__(
        self, model: nn.Module | str | PathLike[str], tokenizer: Any, settings: Settings, device: torch.device
    ) -> None:
        self._settings, self._task = settings, get_task(settings.task)
        files = locate(self._task, settings.data, settings.split, settings.languages)
        if isinstance(model, str | PathLike):
            self._loaded = load_classifier(fspath(model), tokenizer, len(self._task.labels), device)
        else:
            self._loaded = adopt_classifier(model, tokenizer, device)
        self.model = self._loaded.model
        self._order = label_order(self.model.config, self._task, settings.label_order)
        self._max_length = min(settings.max_length, longest_input(self.model) or settings.max_length)
        self._splits = {code: read_split(self._task, settings.split, code, paths) for code, paths in files.items()}
        self.samples = {
            code: Sample(self._task.languages[code], split.clusters, split.digest, digest(split.labels.tolist()))
            for code, split in self._splits.items()
        }

    def description(self) -> dict[str, Any]:
        architecture = architecture_of(self.model.config.model_type).name
        return {
            "model": {
                "name": self._loaded.name,
                "base": self._loaded.base or (self._loaded.training or {}).get("recipe", {}).get("model"),
                "architecture": architecture,
                "languages_seen": languages_seen(self._loaded.training),
            },
            "labels": self._task.labels,
            "label_order": self._order,
            "parallel": self._settings.split in self._task.parallel_splits,
            "fingerprints": self._loaded.fingerprints,
            "probe": self._loaded.probe,
        }

    def doubts(self) -> list[str]:
        doubts = [self._order_doubt(), reuse_doubt(self._loaded.training, self._task.task, self._settings.split)]
        if looks_untrained(self.model):
            doubts.append(
                "The classifier's biases are all zero, as before any training, so its scores may mean nothing. "
                "Give --model one that was fine-tuned on the task."
            )
        if self._max_length < self._settings.max_length:
            doubts.append(f"Examples are cut to {self._max_length} tokens, the most that this model takes.")
        return [doubt for doubt in doubts if doubt]

    def reference(self, language: str, items: Sequence[int]) -> Iterator[Mapping[str, Tensor]]:
        for start in range(0, len(items), _REFERENCE_BATCH):
            batch = items[start : start + _REFERENCE_BATCH]
            # On the right whatever the tokenizer prefers: the classifier reads position 0.
            yield self._tokenized(language, batch, padding=True, padding_side="right", return_tensors="pt")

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

    @torch.no_grad()
    def _order_doubt(self) -> str | None:
        if checkpoint_order(self.model.config, self._task):
            return None
        outputs, gold = [], []
        for language, split in self._splits.items():
            items = shuffled(split.clusters, "labels", language)[: -(-_LABEL_CHECK_EXAMPLES // len(self._splits))]
            for example in self.examples(language, items.tolist()):
                outputs.append(int(self.model(**example.on(self.model.device)).logits.argmax()))
                gold.append(self._task.labels[split.labels[example.item]])
        return order_doubt(np.array(outputs), gold, self._order)


def longest_input(model: Any) -> int | None:
    if not hasattr(model.base_model, "embeddings"):
        return getattr(model.config, "max_position_embeddings", None)
    positions = getattr(model.base_model.embeddings, "position_embeddings", None)
    if positions is None:
        return None
    # RoBERTa's positions start after its padding index.
    return positions.num_embeddings - (0 if positions.padding_idx is None else positions.padding_idx + 1)
