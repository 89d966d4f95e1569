"""A tokenized example, and the padded batch that several of them make."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ablation_hooks.runtime.devices import device_of


@dataclass(frozen=True)
class Tokenized:
    """One row of a batch, without padding and on the CPU."""

    inputs: dict[str, Tensor]
    """The model's arguments, each `[position]`. An `attention_mask` may be `[query, key]`, true where visible."""
    text_ids: Tensor | None = None
    """For each of `input_ids`, the number of the text that it comes from; -1 for a special token."""
    scored: Sequence[tuple[int, int]] = ()
    """Pairs of a position, and a token whose log-probability is wanted there."""
    note: Any = None
    """For the task's own use."""

    def __len__(self) -> int:
        return len(self.inputs["input_ids"]) + len(self.inputs.get("decoder_input_ids", ()))

    def tokens(self, stack: str) -> tuple[Tensor, Tensor | None]:
        """The token ids and text ids that a stack sees. A decoder reads the second text, after its start token."""
        if stack in ("dec", "cross") and (ids := self.inputs.get("decoder_input_ids")) is not None:
            return ids, torch.where(torch.arange(len(ids)) > 0, 1, -1)
        return self.inputs["input_ids"], self.text_ids


@dataclass(frozen=True)
class Example:
    language: str
    item: int
    sequences: Sequence[Tokenized]
    value: Any = None
    """The example as the task gave it."""
    merged: Sequence[Tokenized] | None = None
    """Fewer or shorter sequences with the same scores, such as a prefix tree. The loop does not use them."""
    principal: Tokenized | None = None
    """What stands for the example in a hook's seeds and reference sample, if not its first sequence."""

    def __len__(self) -> int:
        return max(map(len, self.sequences))

    @property
    def representative(self) -> Tokenized:
        return self.principal or self.sequences[0]

    def compact(self) -> "Example":
        return replace(self, sequences=self.merged, principal=self.representative) if self.merged else self


class Targets(NamedTuple):
    """A batch's scored tokens. `positions` is `[row, place]`, and the others are `[row, scored token]`."""

    positions: Tensor
    places: Tensor
    tokens: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Batch(Mapping[str, Tensor]):
    """The model's inputs, padded on the right. An example has one row, unless its task encodes it as several."""

    inputs: dict[str, Tensor]
    encoded: Sequence[Example]
    targets: Targets | None = field(repr=False)
    pad: int
    """The token id of the padding."""

    @classmethod
    def of(cls, examples: Sequence[Example], model: PreTrainedModel) -> "Batch":
        rows = [each for example in examples for each in example.sequences]
        pad = getattr(model.config.get_text_config(), "pad_token_id", None)
        if pad is None or pad < 0:
            last = {int(row.inputs["input_ids"][-1]) for row in rows}
            pad = min(set(range(len(last) + 1)) - last)
        fills = dict.fromkeys(("input_ids", "decoder_input_ids"), pad) | {"labels": -100}
        inputs = {name: _padded([row.inputs[name] for row in rows], fills.get(name, 0)) for name in rows[0].inputs}
        for ids, mask in (("input_ids", "attention_mask"), ("decoder_input_ids", "decoder_attention_mask")):
            if ids in inputs and mask not in inputs:
                inputs[mask] = _padded([torch.ones_like(row.inputs[ids]) for row in rows])
        if (visible := inputs["attention_mask"]).dim() == 3:
            inputs["attention_mask"] = (~visible * torch.finfo(model.dtype).min)[:, None].to(model.dtype)
        inputs = {name: value.to(device_of(model), non_blocking=True) for name, value in inputs.items()}
        return cls(inputs, examples, _targets(rows, device_of(model)), pad)

    @property
    def examples(self) -> list[Any]:
        """As the task gave them."""
        return [example.value for example in self.encoded]

    @property
    def rows(self) -> list[slice]:
        """Each example's rows."""
        ends = list(accumulate(len(example.sequences) for example in self.encoded))
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @property
    def sequences(self) -> list[tuple[Example, Tokenized]]:
        """What each row holds."""
        return [(example, each) for example in self.encoded for each in example.sequences]

    def __getitem__(self, name: str) -> Tensor:
        return self.inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.inputs)

    def __len__(self) -> int:
        return len(self.inputs)


class Copies:
    """A batch made of copies of another's examples, and the matching rows of what was cached for that one."""

    def __init__(self, source: Batch, examples: Sequence[int]) -> None:
        spans, self._size = source.rows, len(source["input_ids"])
        rows = [row for example in examples for row in range(spans[example].start, spans[example].stop)]
        self._index = torch.tensor(rows).to(source["input_ids"].device, non_blocking=True)
        self._is_tiled = rows == list(range(self._size)) * (len(rows) // self._size)
        self.batch = Batch(
            {name: self.gathered(value) for name, value in source.items()},
            [source.encoded[example] for example in examples],
            source.targets and Targets(*map(self.gathered, source.targets)),
            source.pad,
        )

    def gathered(self, cached: Any) -> Any:
        """Whatever in `cached` is not by row stays as it is, such as T5's position biases."""
        if isinstance(cached, tuple | list):
            return type(cached)(map(self.gathered, cached))
        is_by_row = isinstance(cached, Tensor) and cached.shape[:1] == (self._size,)
        return cached[self._index.to(cached.device)] if is_by_row else cached

    def tile(self, cached: Tensor) -> Tensor:
        """The rows that, repeated, match the copies. It saves `gathered`'s copy where it can."""
        return cached if self._is_tiled else self.gathered(cached)

    def matches(self, values: Tensor, cached: Tensor) -> bool:
        """Whether both are `[row, position, width]`. An expert of a mixture sees only some tokens."""
        is_alike = values.dim() == cached.dim() == 3 and values.shape[1] == cached.shape[1]
        return is_alike and (len(values), len(cached)) == (len(self._index), self._size)


def _padded(rows: Sequence[Tensor], fill: int = 0) -> Tensor:
    if rows[0].dim() == 2:
        longest = max(map(len, rows))
        rows = [F.pad(row, (0, longest - len(row))) for row in rows]
    return pad_sequence(list(rows), batch_first=True, padding_value=fill)


def _targets(rows: Sequence[Tokenized], device: torch.device) -> Targets | None:
    if not any(row.scored for row in rows):
        return None
    parts = []
    for row in rows:
        positions, tokens = torch.tensor(row.scored, dtype=torch.long).view(-1, 2).T
        parts.append((*positions.unique(return_inverse=True), tokens, tokens >= 0))
    return Targets(*(_padded(each).to(device, non_blocking=True) for each in zip(*parts, strict=True)))
