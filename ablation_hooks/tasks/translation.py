"""A translation model on line-aligned text, scored by teacher forcing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ablation_hooks.bundled import bundled_models
from ablation_hooks.data.bitext import Bitext, read_bitext
from ablation_hooks.data.directions import Direction, direction_of, directions
from ablation_hooks.data.languages import groups_of_direction
from ablation_hooks.data.text import or_zipped
from ablation_hooks.digests import digest
from ablation_hooks.engine.examples import Batch, Example
from ablation_hooks.engine.executor import Scores
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.engine.readout import TokenScores
from ablation_hooks.engine.settings import Settings
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.generators import translation_model
from ablation_hooks.runtime.devices import device_of
from ablation_hooks.tasks.base import BaseTask, Model, Sample
from ablation_hooks.tasks.teacher_forcing import Encoding, accuracy_warnings
from ablation_hooks.tasks.tokenizing import tokenized

_UNNAMED = "source-target"
_CHECKED_PAIRS = 16


class Translation(BaseTask):
    """A language is a direction, `en-de`. Items count the whole pairs; a cluster is a line.

    Nearly every sentence has a token that is a close call, so `--dtype auto` stays with fp32.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._pairs: dict[str, Bitext] = {}
        self._directions: dict[str, Direction | None] = {}
        self._notes: list[str] = []
        for direction, paths in _files(settings).items():
            name = str(direction or _UNNAMED)
            self._directions[name], (self._pairs[name], notes) = direction, read_bitext(*paths)
            self._notes += notes

    def load(self, model: Model, tokenizer: Any, device: torch.device) -> None:
        if isinstance(model, str) and model in bundled_models():
            raise UserError("--task translation needs a translation model. Give --model one, as google-t5/t5-small.")
        self.loaded, settings = translation_model(model, tokenizer, device), self.settings
        self._encodings = {
            name: Encoding(self.model.config, self.tokenizer, direction, settings.prefix, settings.max_length)
            for name, direction in self._directions.items()
        }
        self.samples = {
            name: Sample(
                (groups_of_direction(own) if (own := self._directions[name]) else {}) | {"name": name},
                pairs.lines,
                digest(pairs.digest(), pairs.lines.tolist(), self._encodings[name].prefix),
                digest(pairs.lines.tolist()),
            )
            for name, pairs in self._pairs.items()
        }

    def encoded(self, language: str, items: Sequence[int]) -> list[Example]:
        encoding = self._encodings[language]
        tokens, examples = encoding.tokens(self._pairs[language].take(items)), []
        for row, item in enumerate(items):
            inputs, labels, scored = encoding.batch(tokens, [row], torch.device("cpu"))
            targets = list(enumerate(labels[0].tolist()))[-int(scored.sum()) :]
            examples.append(Example(language, item, [replace(tokenized(inputs, self.tokenizer), scored=targets)]))
        return examples

    def scores(self, outputs: TokenScores, batch: Batch) -> Scores:
        tokens = outputs.mask.sum(dim=1)
        right = outputs.is_likeliest.sum(dim=1) / tokens
        return Scores(_score=right, logprob=outputs.logprobs.sum(dim=1) / tokens, _tokens=tokens)

    def columns(self, examples: Sequence[Example], scores: Scores) -> pd.DataFrame:
        numbers = {name.lstrip("_"): values.numpy().astype(np.float32) for name, values in scores.items()}
        return pd.DataFrame({"label": None, "prediction": None, **numbers}).astype(
            {"label": "str", "prediction": "str"}
        )

    def description(self) -> dict[str, Any]:
        settings = self.settings
        files = {} if settings.data else {"data": f"{settings.source} and {settings.target}", "split": ""}
        return super().description() | {
            "settings": {"max_length": next(iter(self._encodings.values())).max_length, **files},
            # One split's files are aligned line by line in all its languages.
            "parallel": bool(settings.data),
        }

    @torch.no_grad()
    def warnings(self) -> Iterable[str | None]:
        yield from self._notes
        for name, pairs in self._pairs.items():
            encoding, what = self._encodings[name], f"pairs of {name}"
            tokens = encoding.tokens(pairs.take(shuffled(pairs.lines, self.settings.seed)[: self.settings.limit]))
            batch = encoding.batch(tokens, range(min(len(tokens), _CHECKED_PAIRS)), device_of(self.model))
            right = self.model(**batch.inputs, use_cache=False).logits.argmax(dim=2) == batch.labels
            yield from encoding.warnings(tokens, what)
            yield from accuracy_warnings(float(right[batch.scored].float().mean()), f"first {what}")


def _files(settings: Settings) -> dict[Direction | None, tuple[Path, Path]]:
    if settings.source and settings.target:
        source, target = Path(settings.source).expanduser(), Path(settings.target).expanduser()
        return {direction_of(settings.languages, source, target): (source, target)}
    folder = Path(str(settings.data)).expanduser()
    files: dict[Direction | None, tuple[Path, Path]] = {}
    for direction in directions(settings.languages):
        source, target = (or_zipped(folder / f"{settings.split}.{code}") for code in direction)
        if missing := [path for path in (source, target) if not path.is_file()]:
            splits = sorted({path.stem for path in folder.glob(f"*.{direction.source}")})
            cure = f"Give --split one of {', '.join(splits)}" if splits else "Give --data a folder of SPLIT.LANGUAGE"
            raise UserError(f"{missing[0]} does not exist. {cure}, or name two files with --source and --target.")
        files[direction] = source, target
    return files
