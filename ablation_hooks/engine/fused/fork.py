"""An encoder's layers on packed tokens, with a copy for each condition that forks from the baseline.

The sequences go through the layers once (`trace`), and a condition's copy starts from that pass, at the condition's
first layer (`hidden`). Nothing here waits for the device.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablation_hooks.conditions import Condition, Layer, Layout
from ablation_hooks.engine.examples import Example, Tokenized
from ablation_hooks.engine.fused.block import FusedLayer, Multiply
from ablation_hooks.engine.fused.disentangled import DisentangledAttention
from ablation_hooks.engine.fused.trace import LayerState, Trace, recording
from ablation_hooks.engine.fused.workers import side_by_side
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.linear import Activations, Matmul
from ablation_hooks.engine.packing import Shapes, first_positions, joined, unpack
from ablation_hooks.modeling.model_map import encoder_parts, layers_path
from ablation_hooks.modeling.sites import places_of


class Row(NamedTuple):
    """One sequence, by its index in the trace, under one condition."""

    sequence: int
    condition: Condition

    @property
    def start(self) -> int:
        return min(layer.number for layer in self.condition.heads)


Groups = dict[int, list[Row]]
"""Rows by sequence, in the order of their packed tokens."""


def batches(places: Iterable[int], sizes: Sequence[int], budget: int) -> Iterator[list[int]]:
    """The places in turn, in batches whose `sizes` add up to `budget` at most, or of one place."""
    batch: list[int] = []
    tokens = 0
    for place in places:
        if batch and tokens + sizes[place] > budget:
            yield batch
            batch, tokens = [], 0
        batch.append(place)
        tokens += sizes[place]
    if batch:
        yield batch


class Fork:
    def __init__(self, model: Any, first_only: bool) -> None:
        """With `first_only`, the last layer computes only each sequence's first position."""
        parts = encoder_parts(model)
        assert parts is not None
        self._model, self.blocks = model, []
        self.encoder = model.base_model.get_submodule(layers_path(model).rpartition(".")[0])
        self._convolution = self.encoder.conv if parts.disentangled else None
        for place in places_of(model).values():
            attend = DisentangledAttention(self.encoder, place.module) if parts.disentangled and place.heads else None
            self.blocks.append(FusedLayer(place.block, parts, place.heads, attend))
        self._narrow = len(self.blocks) - 1 if first_only else None

    def keeping(self, layout: Layout, reusing: "Fork | None" = None) -> "Fork":
        """As if the model had these of its heads alone. `reusing` may already have some such layers."""
        part = copy.copy(self)
        layers = zip(self.blocks, (reusing or self).blocks, layout.values(), strict=True)
        part.blocks = [known if known.heads == tuple(heads) else whole.keeping(heads) for whole, known, heads in layers]
        return part

    def trace(
        self,
        sequences: Sequence[tuple[Example, Tokenized]],
        embedded: list[Tensor],
        intervention: Intervention,
        gradients: str | None,
    ) -> Trace:
        """`gradients` is the precision of the backward passes, if there are to be any."""
        shapes = [(1, len(tokens)) for tokens in embedded]
        outputs, states = [], []
        with torch.set_grad_enabled(bool(gradients)):
            hidden = torch.cat(embedded).requires_grad_(bool(gradients))
            for number, block in enumerate(self.blocks):
                linears: dict[Matmul, Activations] = {}
                multiply = recording(linears, gradients or "fp32")
                if number == self._narrow and intervention.hook.positionwise and not block.special_attention:
                    z, hidden = block.attend_from_first(hidden, shapes), first_positions(hidden, shapes)
                    shapes = [(1, 1)] * len(embedded)
                else:
                    z = block.attend(hidden, shapes, multiply)
                hidden, attended = block.finish(z, hidden, multiply)
                hidden = self._between_layers(number, hidden, shapes, embedded)
                outputs.append(z)
                states.append(LayerState(z, attended, linears).by_sequence([length for _, length in shapes]))
            hidden = hidden if self._narrow is None else first_positions(hidden, shapes)
        return Trace(sequences, intervention, embedded, outputs, states, hidden)

    def hidden(self, trace: Trace, rows: Sequence[Row], budget: int, precision: str) -> tuple[Tensor, list[int]]:
        """The last layer's output, packed, and where each row begins in it."""
        lengths = [len(trace.embedded[row.sequence]) for row in rows]
        order = sorted(range(len(rows)), key=lambda index: (rows[index].sequence, rows[index].start))
        groups = list(batches(order, lengths, budget))

        def compute(group: list[int]) -> Tensor:
            return self._batch(trace, [rows[index] for index in group], precision)

        # A condition within one layer needs only that layer's `change`, so the hook's part in it ends here.
        for row in rows:
            trace.change(row.start, row.sequence)
        groups.sort(key=lambda group: sum(rows[index].start - len(self.blocks) for index in group))  # Long first.
        calls_hook = any(len(row.condition.heads) > 1 for row in rows)
        outputs = side_by_side(compute, groups, self._model, calls_hook=calls_hook)
        order = [index for group in groups for index in group]
        starts = accumulate((lengths[index] if self._narrow is None else 1 for index in order), initial=0)
        return torch.cat(outputs), [start for _, start in sorted(zip(order, starts, strict=False))]

    def from_layer(
        self, start: int, cached: set[int], multiply: Multiply, state: tuple[list[Tensor], dict[int, Tensor]]
    ) -> Tensor:
        """The last output at each first position. `state` has the embeddings, and the inputs of the `cached` layers."""
        embedded, inputs = state
        hidden, shapes = inputs[start], [(1, len(tokens)) for tokens in embedded]
        for number, block in enumerate(self.blocks[start:-1], start):
            hidden = block.finish(block.attend(hidden, shapes, multiply), hidden, multiply)[0]
            hidden = self._between_layers(number, hidden, shapes, embedded)
            if number + 1 in cached:
                inputs[number + 1] = hidden
        return self.blocks[-1].first_outputs(hidden, shapes, multiply)

    def _batch(self, trace: Trace, rows: list[Row], precision: str) -> Tensor:
        """The batch grows layer by layer. It stays in the order of `rows`: by sequence, then by starting layer."""
        joining: dict[int, Groups] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            joining[row.start][row.sequence].append(row)
        running: Groups = {}
        hidden = trace.hidden.new_empty(0)
        for number in range(min(joining), len(self.blocks)):
            outputs = []
            if running:
                outputs.append((running, self._advance(trace, number, running, hidden, precision)))
            if number in joining:
                outputs.append((joining[number], self._start(trace, number, joining[number], precision)))
            pieces = [
                (sequence, group, tokens.flatten(0, 1))
                for groups, output in outputs
                for (sequence, group), tokens in zip(
                    groups.items(), unpack(output, _shapes(trace, groups, number == self._narrow)), strict=True
                )
            ]
            pieces.sort(key=lambda piece: piece[0])
            hidden = torch.cat([tokens for _, _, tokens in pieces]) if len(outputs) > 1 else outputs[0][1]
            running = defaultdict(list)
            for sequence, group, _ in pieces:
                running[sequence] += group
        return hidden

    def _advance(self, trace: Trace, number: int, running: Groups, hidden: Tensor, precision: str) -> Tensor:
        """A whole layer, for rows that started below it."""
        block, layer, shapes = self.blocks[number], Layer("", number), _shapes(trace, running)
        multiply = trace.multiply(number, running, shapes, precision)
        hooked = any(layer in row.condition.heads for group in running.values() for row in group)
        if number == self._narrow and not hooked:
            return block.first_outputs(hidden, shapes, multiply)
        z = block.attend(hidden, shapes, multiply)
        for (sequence, group), copies in zip(running.items(), unpack(z, shapes), strict=True) if hooked else ():
            for index, row in enumerate(group):
                if ablated := row.condition.heads.get(layer):
                    copies[index] = trace.intervention.apply(copies[index], layer, *trace.sequences[sequence], ablated)
        if number == self._narrow:
            return block.finish(first_positions(z, shapes), first_positions(hidden, shapes), Matmul.exact)[0]
        return block.finish(z, hidden, multiply)[0]

    def _start(self, trace: Trace, number: int, joining: Groups, precision: str) -> Tensor:
        """The rest of a layer, for rows that leave the baseline in it."""
        block, layer, narrow = self.blocks[number], Layer("", number), number == self._narrow
        forks = []
        for sequence, group in joining.items():
            baseline, change = trace.states[number][sequence], trace.change(number, sequence)
            ablated = [row.condition.heads.get(layer, ()) for row in group]
            forks.append(block.fork(baseline.attended, baseline.linears, change[:1] if narrow else change, ablated))
        normed, preactivation = map(joined, zip(*forks, strict=True))
        shapes = _shapes(trace, joining, narrow)
        multiply = Matmul.exact if narrow else trace.multiply(number, joining, shapes, precision)
        hidden = block.finish_feed_forward(normed, preactivation, multiply)
        return self._between_layers(number, hidden, shapes, [trace.embedded[sequence] for sequence in joining])

    def _between_layers(self, number: int, hidden: Tensor, shapes: Shapes, embedded: Sequence[Tensor]) -> Tensor:
        """DeBERTa adds a convolution of the embeddings to the output of layer 0."""
        if number > 0 or self._convolution is None:
            return hidden
        outputs = [
            self._convolution(tokens[None], rows, torch.ones_like(tokens[None, :, 0]))
            for tokens, rows in zip(embedded, unpack(hidden, shapes), strict=True)
        ]
        return torch.cat([rows.flatten(0, 1) for rows in outputs])


def _shapes(trace: Trace, groups: Groups, first_only: bool = False) -> Shapes:
    return [(len(group), 1 if first_only else len(trace.embedded[sequence])) for sequence, group in groups.items()]
