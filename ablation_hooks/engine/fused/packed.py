"""The fused executor's form for a GPU, where each kernel and each pass over memory costs more than arithmetic saved.

Sequences lie end to end in rows of one length, and a mask keeps them apart, so a layer is a dozen kernels whatever it
holds. The fast precision is fp16 for the products and fp32 for the residual stream. An unablated copy of each sequence
is rounded alike, and only the difference from it is added to the fp32 baseline.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ablation_hooks.conditions import NO_HEADS, Layer
from ablation_hooks.engine.examples import Example, Tokenized
from ablation_hooks.engine.fused.executor import Fused
from ablation_hooks.engine.fused.fork import Fork, Row, batches
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.linear import Matmul
from ablation_hooks.engine.packing import joined
from ablation_hooks.runtime.devices import device_of

# The attention kernels copy a mask whose rows are not a multiple of this.
_ALIGNMENT = 8
# About the width at which a row's attention would cost as much as its products.
_COSTLY_WIDTH = 2048


@dataclass
class PackedTrace:
    """The baseline. Its tokens are end to end, in the order of the sequences."""

    sequences: Sequence[tuple[Example, Tokenized]]
    intervention: Intervention
    lengths: np.ndarray
    hidden: Tensor
    inputs: list[Tensor]
    z: list[Tensor]
    _choices: dict[int, Tensor] = field(default_factory=dict)

    def choices(self, layer: int) -> Tensor:
        """`[2, token, head, d_head]`: `z`, and the hook's replacement for it."""
        if layer not in self._choices:
            parts = zip(self.z[layer].split(self.lengths.tolist()), self.sequences, strict=True)
            replaced = [self.intervention.replacement(z, Layer("", layer), *sequence) for z, sequence in parts]
            self._choices[layer] = torch.cat([self.z[layer], *replaced]).unflatten(0, (2, -1))
        return self._choices[layer]


class Packing:
    """Copies of sequences in rows. Each group begins a row, and groups of the same sequences are laid out alike."""

    def __init__(self, groups: Sequence[Sequence[int]], lengths: np.ndarray, device: torch.device) -> None:
        self.width, self._device = _best_width(tuple(lengths.tolist())), device
        self.first_rows, places = [0], []
        for group in groups:
            own, rows = _best_fit(tuple(lengths[list(group)].tolist()), self.width)
            places.append(own + self.first_rows[-1] * self.width)
            self.first_rows.append(self.first_rows[-1] + rows)
        self.sequences, self.places = np.concatenate(groups), np.concatenate(places)
        """For each copy: its sequence, and where it begins among the rows' tokens."""
        self.lengths = lengths[self.sequences]
        copies = np.repeat(np.arange(len(self.places)), self.lengths)
        positions = np.arange(len(copies)) - (self.lengths.cumsum() - self.lengths)[copies]
        self.filled = self.places[copies] + positions
        self.copies, self.sources = np.full(size := self.first_rows[-1] * self.width, -1), np.zeros(size, dtype=int)
        """For each token of the rows: its copy, or -1 for padding; and its place among the baseline's tokens."""
        self.copies[self.filled] = copies
        self.sources[self.filled] = (lengths.cumsum() - lengths)[self.sequences[copies]] + positions

    def sent(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._device, non_blocking=True)

    def mask(self, tokens: slice, dtype: torch.dtype) -> Tensor:
        """`[row, 1, query, key]`, to be added. Padding attends to padding."""
        copies = self.sent(self.copies[tokens]).view(-1, 1, self.width, 1)
        return copies.new_zeros((), dtype=dtype).where(copies == copies.mT, -torch.inf)


@lru_cache(maxsize=1)
def _best_width(lengths: tuple[int, ...]) -> int:
    """A wider row is easier to fill, and its attention costs more."""
    least = -(-max(lengths) // _ALIGNMENT) * _ALIGNMENT
    widths = range(least, 2 * least + 1, _ALIGNMENT)
    return min(widths, key=lambda width: _best_fit(lengths, width)[1] * width * (1 + width / _COSTLY_WIDTH))


@lru_cache(maxsize=8)
def _best_fit(lengths: tuple[int, ...], width: int) -> tuple[np.ndarray, int]:
    """Where each sequence begins, and the number of rows. The longest first, each into the fullest row with room."""
    places, rooms, rows = np.zeros(len(lengths), dtype=int), list[tuple[int, int]](), 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if (found := bisect_left(rooms, (lengths[index], 0))) == len(rooms):
            rooms.append((width, rows))
            rows += 1
        room, row = rooms.pop(found)
        places[index] = (row + 1) * width - room
        insort(rooms, (room - lengths[index], row))
    return places, rows


class PackedFork(Fork):
    @torch.no_grad()
    def trace(  # type: ignore[override]
        self,
        sequences: Sequence[tuple[Example, Tokenized]],
        embedded: list[Tensor],
        intervention: Intervention,
        gradients: str | None,
    ) -> PackedTrace:
        lengths = np.array([len(tokens) for tokens in embedded])
        packing = Packing([list(range(len(lengths)))], lengths, embedded[0].device)
        mask, filled = packing.mask(slice(None), torch.float32), packing.sent(packing.filled)
        hidden, inputs, outputs = torch.cat(embedded)[packing.sent(packing.sources)], [], []
        for number, block in enumerate(self.blocks):
            z = block.attend_masked(hidden, mask, Matmul.exact)
            inputs.append(hidden[filled])
            outputs.append(z[filled])
            if number == len(self.blocks) - 1:
                kept = filled if self._narrow is None else packing.sent(packing.places)
                z, hidden = z[kept], hidden[kept]
            hidden = block.finish(z, hidden, Matmul.exact)[0]
        return PackedTrace(sequences, intervention, lengths, hidden, inputs, outputs)

    def hidden(  # type: ignore[override]
        self, trace: PackedTrace, rows: Sequence[Row], budget: int, precision: str
    ) -> tuple[Tensor, list[int]]:
        is_rounded, conditions = precision != "fp32", {row.condition.name: row for row in rows}
        start_of = {name: row.start for name, row in conditions.items()}
        # By starting layer. Where rounded, also by condition, so that each copy lies where its control does.
        groups: dict[tuple[int, str], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            groups[start_of[row.condition.name], row.condition.name if is_rounded else ""].append(index)
        copies, starts = list(rows), [start_of[row.condition.name] for row in rows]
        controls: dict[tuple[int, int], int] = {}
        needed = {(start, row.sequence) for start, row in zip(starts, rows, strict=True)} if is_rounded else ()
        for start, sequence in sorted(needed):
            controls[start, sequence] = len(copies)
            groups[start, NO_HEADS.name].append(len(copies))
            copies.append(Row(sequence, NO_HEADS))
            starts.append(start)
        groups = dict(sorted(groups.items()))
        order = np.concatenate(list(groups.values()))
        members = [[copies[index].sequence for index in group] for group in groups.values()]
        packing = Packing(members, trace.lengths, trace.hidden.device)
        kept = np.sort(packing.filled if self._narrow is None else packing.places)
        ordered = [copies[index] for index in order.tolist()]
        steps = _steps([start for start, _ in groups], packing, budget)
        hidden = joined([self._rows(trace, packing, ordered, step, kept, is_rounded) for step in steps])
        found = kept.searchsorted(packing.places)[order.argsort()]
        if is_rounded:
            owners = order[packing.copies[kept]]
            own = found[[controls[start, row.sequence] for start, row in zip(starts, copies, strict=True)]]
            baseline = packing.sources[kept] if self._narrow is None else packing.sequences[packing.copies[kept]]
            control = hidden[packing.sent(own[owners] + np.arange(len(kept)) - found[owners])]
            hidden = trace.hidden[packing.sent(baseline)] + (hidden - control)
        return hidden, found[: len(rows)].tolist()

    def _rows(
        self,
        trace: PackedTrace,
        packing: Packing,
        copies: Sequence[Row],
        joining: dict[int, slice],
        kept: np.ndarray,
        is_rounded: bool,
    ) -> Tensor:
        """One batch's `kept` tokens after the last layer. `joining` has the tokens that start at each layer."""
        multiply, dtype = (Matmul.in_fp16, torch.float16) if is_rounded else (Matmul.exact, torch.float32)
        span = slice(joining[min(joining)].start, joining[max(joining)].stop)
        mask = packing.mask(span, dtype)
        present = np.flatnonzero((span.start <= packing.places) & (packing.places < span.stop))
        in_several = [index for index in present.tolist() if len(copies[index].condition.heads) > 1]
        hidden = None
        for number in range(min(joining), len(self.blocks)):
            block, layer, parts = self.blocks[number], Layer("", number), []
            if hidden is not None:
                z = block.attend_masked(hidden, mask[: len(hidden) // packing.width], multiply)
                for index in in_several:
                    if (heads := copies[index].condition.heads.get(layer)) and copies[index].start < number:
                        own = z[packing.places[index] - span.start :][: packing.lengths[index]]
                        own.copy_(trace.intervention.apply(own, layer, *trace.sequences[copies[index].sequence], heads))
                parts.append((z, hidden))
            if number in joining:
                parts.append(self._started(trace, packing, copies, number, joining[number], dtype))
            z, hidden = map(joined, zip(*parts, strict=True))
            if number == len(self.blocks) - 1:
                wanted = packing.sent(kept[slice(*kept.searchsorted([span.start, span.stop]))] - span.start)
                z, hidden = z[wanted], hidden[wanted]
            hidden = block.finish(z, hidden, multiply)[0]
        assert hidden is not None
        return hidden

    def _started(
        self,
        trace: PackedTrace,
        packing: Packing,
        copies: Sequence[Row],
        number: int,
        tokens: slice,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        """`z` and the layer's input, for copies that leave the baseline in it."""
        heads, layer = self.blocks[number].heads, Layer("", number)
        owners, places = np.unique(packing.copies[tokens], return_inverse=True)
        ablated = [copies[index].condition.heads.get(layer, ()) for index in owners.tolist()]
        masks = {own: [head in own for head in heads] for own in set(ablated)}
        is_ablated = packing.sent(np.array([masks[own] for own in ablated], dtype=int))[packing.sent(places)]
        sources, every_head = packing.sent(packing.sources[tokens]), packing.sent(np.arange(len(heads)))
        return trace.choices(number).to(dtype)[is_ablated, sources[:, None], every_head], trace.inputs[number][sources]


def _steps(starts: Sequence[int], packing: Packing, budget: int) -> list[dict[int, slice]]:
    """Batches of whole rows: for each, its tokens by their starting layer. `starts` has each group's."""
    size, pieces = max(1, budget // packing.width) * packing.width, []
    for start in sorted(set(starts)):
        first, last = (packing.first_rows[bisect_left(starts, each)] * packing.width for each in (start, start + 1))
        pieces += [(start, slice(low, min(low + size, last))) for low in range(first, last, size)]
    sizes = [tokens.stop - tokens.start for _, tokens in pieces]
    return [dict(pieces[place] for place in batch) for batch in batches(range(len(pieces)), sizes, size)]


class Packed(Fused):
    name = "packed"
    precisions = ("fp32", "fp16")
    kind_of_fork = PackedFork

    @staticmethod
    def suits(model: Any) -> bool:
        return device_of(model).type != "cpu" and Fused.fits(model)

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        if any(block.special_attention for block in self.fork.blocks):
            raise NotImplementedError("relative positions are not packed")
