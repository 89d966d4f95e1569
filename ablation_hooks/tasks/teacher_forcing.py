"""Sentence pairs as a model's tokens, and as batches for teacher forcing."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ablation_hooks.data.bitext import Bitext
from ablation_hooks.data.directions import Direction
from ablation_hooks.errors import UserError

_PAIRS_AT_ONCE = 10_000
_MANY_UNKNOWN = 0.05
_POOR_ACCURACY = 0.2


class PairBatch(NamedTuple):
    """`labels` and `scored` are `[pair, target position]`. Padding is not scored, nor a language's tag or the like."""

    inputs: dict[str, Tensor]
    labels: Tensor
    scored: Tensor


@dataclass(frozen=True)
class Tokens:
    sources: list[np.ndarray]
    targets: list[np.ndarray]
    cut: np.ndarray
    """Whether a side of each pair was longer than the limit."""

    def __len__(self) -> int:
        return len(self.cut)

    def lengths(self) -> np.ndarray:
        """`[side, pair]`."""
        return np.array([[len(ids) for ids in side] for side in (self.sources, self.targets)], int)

    def take(self, rows: np.ndarray) -> "Tokens":
        return Tokens([self.sources[row] for row in rows], [self.targets[row] for row in rows], self.cut[rows])


class Encoding:
    """How one model is asked for one direction: T5 by a prefix, M2M100 by the tags of its tokenizer."""

    def __init__(
        self, config: Any, tokenizer: Any, direction: Direction | None, prefix: str | None, max_length: int
    ) -> None:
        self.tokenizer = _directed(tokenizer, direction)
        self.max_length = min(max_length, getattr(config, "max_position_embeddings", None) or max_length)
        if prefix is None:
            prefix = _own_prefixes(config).get(direction)
        self._lacks_prefix = prefix is None and bool(_own_prefixes(config))
        self.prefix = f"{prefix.strip()} " if prefix and prefix.strip() else ""
        if getattr(config, "decoder_start_token_id", None) is None:
            raise UserError("The model's config has no decoder_start_token_id. Set it to the one it was trained with.")
        self._start, self._pad = config.decoder_start_token_id, config.pad_token_id or 0
        frame = self.tokenizer(text_target="")["input_ids"]
        end = self.tokenizer.eos_token_id
        self.given = frame.index(end) if end in frame else len(frame)
        """How many tokens the tokenizer puts before every target. A user supplies them, so they are not scored."""
        if frame[self.given + 1 :]:
            raise UserError(
                "The tokenizer puts the language's tag after the text, so the decoder would not be told the language. "
                "Use one that puts it first, as mBART-50's does, or NLLB's without legacy_behaviour."
            )
        if len(self.tokenizer(self.prefix)["input_ids"]) >= self.max_length:
            raise UserError(
                f"The prefix leaves no room for a sentence in {self.max_length} tokens. Raise --max-length."
            )

    def tokens(self, pairs: Bitext) -> Tokens:
        sources, long_sources = self._side([self.prefix + text for text in pairs.sources], "text")
        targets, long_targets = self._side(pairs.targets, "text_target")
        return Tokens(sources, targets, long_sources | long_targets)

    def batch(self, tokens: Tokens, rows: Sequence[int] | np.ndarray, device: torch.device) -> PairBatch:
        def padded(side: list[np.ndarray]) -> tuple[Tensor, Tensor]:
            ids = pad_sequence([torch.from_numpy(side[row]) for row in rows], batch_first=True, padding_value=-1)
            ids = ids.to(device, torch.long)
            return ids.masked_fill(ids < 0, self._pad), ids >= 0

        (sources, present), (labels, scored) = padded(tokens.sources), padded(tokens.targets)
        shifted = labels.roll(1, dims=1)
        shifted[:, 0], scored[:, : self.given] = self._start, False
        # The decoder needs no mask: its padding comes after every position that is scored.
        inputs = {"input_ids": sources, "attention_mask": present.long(), "decoder_input_ids": shifted}
        return PairBatch(inputs, labels, scored)

    def warnings(self, tokens: Tokens, what: str) -> Iterator[str]:
        """`what` names the pairs, as in "test pairs"."""
        if self._lacks_prefix:
            yield (
                "This model expects to be told what to translate, and was not. Give --languages, as in en-de, "
                'or for a direction that its config lacks, --prefix "translate English to German:".'
            )
        if tokens.cut.any():
            yield f"{tokens.cut.sum():,} of {len(tokens):,} {what} were cut to {self.max_length} tokens."
        for name, side in (("source", tokens.sources), ("target", tokens.targets)):
            if (share := np.mean(np.concatenate(side) == self.tokenizer.unk_token_id)) > _MANY_UNKNOWN:
                yield f"{share:.0%} of the {name} tokens of the {what} are the unknown token, which distorts accuracy."

    def _side(self, texts: list[str], argument: str) -> tuple[list[np.ndarray], np.ndarray]:
        rows, long = [], []
        for start in range(0, len(texts), _PAIRS_AT_ONCE):
            part = texts[start : start + _PAIRS_AT_ONCE]
            for text, ids in zip(part, self.tokenizer(**{argument: part}, verbose=False)["input_ids"], strict=True):
                long.append(len(ids) > self.max_length)
                if long[-1]:
                    ids = self.tokenizer(**{argument: text}, truncation=True, max_length=self.max_length)["input_ids"]
                rows.append(np.array(ids, np.int32))
        return rows, np.array(long, bool)


def accuracy_warnings(accuracy: float, what: str) -> list[str]:
    """Of the intact model's next-token accuracy."""
    sentence = (
        f"The model predicts only {accuracy:.0%} of the target tokens of the {what}. Check that it translates in "
        "this direction, and that the files' lines are aligned."
    )
    return [sentence] if accuracy < _POOR_ACCURACY else []


def _own_prefixes(config: Any) -> dict[Direction | None, str]:
    tasks = getattr(config, "task_specific_params", None) or {}
    return {
        Direction(*name.removeprefix("translation_").split("_to_", 1)): task["prefix"]
        for name, task in tasks.items()
        if name.startswith("translation_") and "_to_" in name and task.get("prefix")
    }


def _directed(tokenizer: Any, direction: Direction | None) -> Any:
    if not hasattr(tokenizer, "tgt_lang"):
        return tokenizer
    if direction is None:
        if tokenizer.tgt_lang is None:
            raise UserError("This model translates in many directions. Give --languages, as in en-de.")
        return tokenizer
    tokenizer = copy.deepcopy(tokenizer)
    try:
        tokenizer.src_lang, tokenizer.tgt_lang = direction
        tags = [*tokenizer("")["input_ids"], *tokenizer(text_target="")["input_ids"]]
    except KeyError:
        tags = [tokenizer.unk_token_id]
    # NLLB's tokenizer takes any code: as the unknown token, or as a piece of a word.
    if tokenizer.unk_token_id in tags or any(len(token) <= 3 for token in tokenizer.convert_ids_to_tokens(tags)):
        raise UserError(
            f"The model's tokenizer has no tags for {direction}. Give --languages in its own codes: "
            "en-de for M2M100, eng_Latn-deu_Latn for NLLB."
        )
    return tokenizer
