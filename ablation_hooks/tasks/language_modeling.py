"""A language model on plain text: `perplexity` for a causal one, and `masked-lm` for an encoder."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import log
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ablation_hooks.data.corpus import Corpus, Entry
from ablation_hooks.data.plain_text import read_plain_text
from ablation_hooks.engine.examples import Batch, Example, Tokenized
from ablation_hooks.engine.executor import Scores
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.engine.readout import TokenScores
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.any_model import model_of
from ablation_hooks.modeling.generators import language_model
from ablation_hooks.modeling.loading import Loaded
from ablation_hooks.runs.metrics import Metric
from ablation_hooks.tasks.base import Model
from ablation_hooks.tasks.windowed import WindowedTask, by_example

_LOGPROB = Metric("logprob", unit="nats per token", weight="tokens", summed=True)
_MASKED_SHARE = 0.15


class _PlainText(WindowedTask):
    metrics: Sequence[Metric] = (_LOGPROB,)
    stored: Sequence[str] = ("logprob", "tokens", "line")

    def read(self) -> Corpus:
        settings = self.settings
        return read_plain_text(settings.data, settings.split, list(settings.languages), not settings.clusters)

    def scores(self, outputs: TokenScores, batch: Batch) -> Scores:
        logprob, tokens = (by_example(each.sum(dim=1), batch) for each in (outputs.logprobs, outputs.mask))
        return Scores(logprob=logprob, tokens=tokens)

    def columns(self, examples: Sequence[Example], scores: Scores) -> pd.DataFrame:
        return super().columns(examples, scores).assign(line=[each.value.line or 0 for each in examples])

    def rounding_bound(self, examples: Sequence[Example], scores: Scores, baseline: Scores, precision: str) -> Tensor:
        """The tokens' errors are independent, so that of their sum grows with the root of their number."""
        root = scores["tokens"].sqrt()
        scaled = (Scores(logprob=each["logprob"] / root) for each in (scores, baseline))
        return root * super().rounding_bound(examples, next(scaled), next(scaled), precision)

    def tokens_of(self, entry: Entry) -> list[int]:
        if not (ids := self.token_ids(entry.content)):
            raise UserError(f"{entry.place}: the tokenizer drops all of {entry.content!r:.40}. Make that line empty.")
        return ids


class Perplexity(_PlainText):
    metrics = (_LOGPROB, Metric("bits_per_byte", higher_is_better=False, weight="bytes"))
    stored = (*_PlainText.stored, "bits_per_byte", "bytes")
    suitable_model = "a causal language model, such as distilbert/distilgpt2"

    def loaded_model(self, model: Model, tokenizer: Any, device: torch.device) -> Loaded:
        loaded = language_model(model, tokenizer, device, "Use --task masked-lm, or give --model a causal one.")
        if loaded.model.config.is_encoder_decoder:
            raise UserError(
                f"{loaded.name} is an encoder-decoder. Give --model a causal one, or use --task translation."
            )
        starts = [each for each in (loaded.tokenizer.bos_token_id, loaded.tokenizer.eos_token_id) if each is not None]
        if not starts:
            raise UserError("The tokenizer has no token to put before a text's first. Set its bos_token or eos_token.")
        self._prefix = starts[0]
        return loaded

    def windows(self, entry: Entry, language: str, item: int) -> list[Tokenized]:
        """Each token is scored once. The last window reaches back, for all the context that fits."""
        ids, windows = [self._prefix, *self.tokens_of(entry)], []
        for done, end in pairwise([*range(0, len(ids) - 1, self.max_length), len(ids) - 1]):
            start = max(end - self.max_length, 0)
            scored = [(place - start, ids[place + 1]) for place in range(done, end)]
            texts = torch.where(torch.arange(start, end) > 0, 0, -1)
            windows.append(Tokenized({"input_ids": torch.tensor(ids[start:end])}, texts, scored))
        return windows

    def columns(self, examples: Sequence[Example], scores: Scores) -> pd.DataFrame:
        rows = super().columns(examples, scores)
        rows["bytes"] = [len(each.value.content.encode()) for each in examples]
        return rows.assign(bits_per_byte=-rows["logprob"] / log(2) / rows["bytes"])


class MaskedLM(_PlainText):
    suitable_model = "a masked language model, such as google-bert/bert-base-multilingual-cased"

    def loaded_model(self, model: Model, tokenizer: Any, device: torch.device) -> Loaded:
        loaded = model_of(model, tokenizer, device, AutoModelForMaskedLM)
        config = loaded.model.config
        is_decoder = any(getattr(config, key, False) for key in ("is_decoder", "is_encoder_decoder", "causal"))
        is_encoder = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_decoder
        if not is_encoder or loaded.model.get_output_embeddings() is None:
            raise UserError(
                f"{type(loaded.model).__name__} is no masked language model. Load an encoder with "
                "AutoModelForMaskedLM, or use --task perplexity for a causal model."
            )
        if loaded.tokenizer.mask_token_id is None:
            raise UserError("The tokenizer has no mask token. Give the one that the model was trained with.")
        self._special = set(loaded.tokenizer.all_special_ids)
        return loaded

    def windows(self, entry: Entry, language: str, item: int) -> list[Tokenized]:
        """Of like length, so that none is left without context."""
        ids, windows = np.array(self.tokens_of(entry)), []
        for number, own in enumerate(np.array_split(ids, -(-len(ids) // self.room))):
            # An unknown token stands for anything, so predicting it says nothing.
            places = np.array([place for place, token in enumerate(own) if token not in self._special] or [0])
            count = max(round(_MASKED_SHARE * len(places)), 1)
            masked = np.sort(places[shuffled(places, self.settings.seed, "mask", int(item), number)[:count]])
            scored = [(len(self.frame[0]) + int(place), int(own[place])) for place in masked]
            own[masked] = self.tokenizer.mask_token_id
            windows.append(replace(self.framed(own.tolist()), scored=scored))
        return windows
