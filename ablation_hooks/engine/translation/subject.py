"""A translation model on line-aligned text, scored by teacher forcing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ablation_hooks.bundled import bundled_models
from ablation_hooks.data.bitext import Bitext, read_bitext
from ablation_hooks.data.directions import Direction, direction_of, directions
from ablation_hooks.data.text import or_zipped
from ablation_hooks.digests import digest
from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.engine.products import fast_linears
from ablation_hooks.engine.settings import Settings
from ablation_hooks.engine.subject import Sample, Scorer
from ablation_hooks.engine.translation.encoding import Encoding, accuracy_doubts
from ablation_hooks.engine.translation.loading import translation_model
from ablation_hooks.engine.translation.passes import Loop, Pair, checked_passes
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.conditions import Condition
from ablation_hooks.modeling.architectures import architecture_of

_UNNAMED = "source-target"
_CHECKED_PAIRS = 16


class Translation:
    """Implements `Subject`. A language is a direction, `en-de`. Items count the whole pairs; a cluster is a line."""

    def __init__(
        self, model: nn.Module | str | PathLike[str], tokenizer: Any, settings: Settings, device: torch.device
    ) -> None:
        if isinstance(model, str) and model in bundled_models():
            raise UserError("--task translation needs a translation model. Give --model one, as google-t5/t5-small.")
        self._settings, files = settings, _files(settings)
        names = {direction: str(direction or _UNNAMED) for direction in files}
        self._pairs: dict[str, Bitext] = {}
        self._notes: list[str] = []
        for direction, paths in files.items():
            self._pairs[names[direction]], notes = read_bitext(*paths)
            self._notes += notes
        self._loaded = translation_model(model, tokenizer, device)
        self.model = self._loaded.model
        self._encodings = {
            name: Encoding(self.model.config, self._loaded.tokenizer, direction, settings.prefix, settings.max_length)
            for direction, name in names.items()
        }
        self.samples = {
            name: Sample(
                {"name": name},
                pairs.lines,
                digest(pairs.digest(), pairs.lines.tolist(), self._encodings[name].prefix),
                digest(pairs.lines.tolist()),
            )
            for name, pairs in self._pairs.items()
        }

    def description(self) -> dict[str, Any]:
        settings, architecture = self._settings, architecture_of(self.model.config.model_type).name
        used = replace(settings, max_length=next(iter(self._encodings.values())).max_length)
        files = {} if settings.data else {"data": f"{settings.source} and {settings.target}", "split": ""}
        return {
            "settings": {"model": self._loaded.name, **asdict(used), **files},
            "model": {"name": self._loaded.name, "base": self._loaded.base, "architecture": architecture},
            "labels": [],
            "label_order": [],
            # One split's files are aligned line by line in all its languages.
            "parallel": bool(settings.data),
            "fingerprints": self._loaded.fingerprints,
            "probe": self._loaded.probe,
        }

    @torch.no_grad()
    def doubts(self) -> list[str]:
        doubts = list(self._notes)
        for name, pairs in self._pairs.items():
            encoding, what = self._encodings[name], f"pairs of {name}"
            tokens = encoding.tokens(pairs.take(shuffled(pairs.lines, self._settings.seed)[: self._settings.limit]))
            batch = encoding.batch(tokens, range(min(len(tokens), _CHECKED_PAIRS)), self.model.device)
            right = self.model(**batch.inputs, use_cache=False).logits.argmax(dim=2) == batch.labels
            doubts += encoding.doubts(tokens, what)
            doubts += accuracy_doubts(float(right[batch.scored].float().mean()), f"first {what}")
        return list(dict.fromkeys(doubts))

    def reference(self, language: str, items: Sequence[int]) -> Iterator[Mapping[str, Tensor]]:
        return (pair.example.inputs for pair in self._examples(language, items))

    def scorer(
        self, language: str, conditions: Sequence[Condition], intervention: Intervention, precision: str
    ) -> Scorer:
        passes = checked_passes(self.model, self._examples(language, [0])[0], conditions, intervention)
        # Nearly every sentence has a token that is a close call, so `auto` would compute it all again in fp32.
        precision = "bf16" if self._settings.dtype == "bf16" else "fp32"
        return Scorer(partial(self._score, passes, precision), precision)

    def _examples(self, language: str, items: Sequence[int]) -> list[Pair]:
        encoding = self._encodings[language]
        tokens, pairs = encoding.tokens(self._pairs[language].take(items)), []
        for row, item in enumerate(items):
            inputs, labels, scored = encoding.batch(tokens, [row], torch.device("cpu"))
            del inputs["attention_mask"]
            pairs.append(Pair(Example(language, item, inputs), labels[scored]))
        return pairs

    def _score(
        self,
        passes: Loop,
        precision: str,
        language: str,
        wanted: Mapping[int, Sequence[Condition]],
        intervention: Intervention,
    ) -> pd.DataFrame:
        parts = []
        with fast_linears(self.model, precision):
            for pair, conditions in zip(self._examples(language, list(wanted)), wanted.values(), strict=True):
                score, logprob = passes.scores(pair, conditions, intervention).T
                columns = {"item": pair.example.item, "condition": [each.name for each in conditions]}
                columns |= {"label": None, "prediction": None, "score": score, "logprob": logprob}
                parts.append(pd.DataFrame(columns | {"tokens": len(pair.labels)}))
        rows = pd.concat(parts, ignore_index=True).astype({"label": "str", "prediction": "str"})
        return rows.assign(exact=True, estimate=np.nan, inclusion_probability=1.0)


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
