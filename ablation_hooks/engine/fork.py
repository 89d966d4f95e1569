"""The forking sweep of an encoder classifier.

Ablating a head changes nothing below its layer. So the examples go through the model once (`trace`), and the copy for
a condition starts from that pass, at the condition's first layer (`logits`). Nothing here waits for the device.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablation_hooks.engine.block import Block, Kept, Shapes, first_positions, unpack
from ablation_hooks.engine.disentangled import DisentangledAttention
from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.hooks.architectures import Architecture, EncoderParts
from ablation_hooks.hooks.heads import Condition, Layer


class Row(NamedTuple):
    """One example, by its index in the trace, under one condition."""

    example: int
    condition: Condition

    @property
    def start(self) -> int:
        return min((layer.number for layer in self.condition.heads), default=0)


@dataclass
class Trace:
    """The baseline pass over some examples. `kept[layer]` is packed; in the last layer it may hold position 0 only."""

    examples: Sequence[Example]
    intervention: Intervention
    embedded: list[Tensor]
    kept: list[Kept]
    lengths: list[list[int]]
    logits: Tensor
    _changes: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def span(self, layer: int, example: int) -> slice:
        start = sum(self.lengths[layer][:example])
        return slice(start, start + self.lengths[layer][example])

    def change(self, layer: int, example: int) -> Tensor:
        """What the hook adds to each head's `z`: `[position, head, d_head]`."""
        if (layer, example) not in self._changes:
            z = self.kept[layer].z[self.span(layer, example)].detach()
            replaced = self.intervention.replacement(z, Layer("", layer), self.examples[example])
            self._changes[layer, example] = replaced.detach() - z
        return self._changes[layer, example]


def batches(rows: Sequence[Row], lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """The rows' indices, by example and starting layer, in batches of at most `budget` tokens (or one row)."""
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(rows)), key=lambda index: (rows[index].example, rows[index].start)):
        length = lengths[rows[index].example]
        if batch and tokens + length > budget:
            yield batch
            batch, tokens = [], 0
        batch.append(index)
        tokens += length
    if batch:
        yield batch


class Fork:
    def __init__(self, model: Any, architecture: Architecture, parts: EncoderParts, dtype: torch.dtype) -> None:
        self._model, self._parts = model, parts
        layers = model.base_model.get_submodule(architecture.stacks[0].layers)
        self._last = len(layers) - 1
        self._convolution = model.base_model.encoder.conv if parts.disentangled else None
        self._blocks = []
        for number, layer in enumerate(layers):
            # The last layer sees one position a row: fp32 costs nothing there.
            precision = torch.float32 if number == self._last else dtype
            attend = None
            if parts.disentangled:
                attend = DisentangledAttention(model.base_model.encoder, layer.attention.self, precision)
            self._blocks.append(Block(layer, parts, model.config.num_attention_heads, precision, attend))

    def trace(self, examples: Sequence[Example], intervention: Intervention, gradients: bool = False) -> Trace:
        with torch.no_grad():
            embedded = [self._embed(example) for example in examples]
        shapes = [(1, len(example)) for example in examples]
        lengths = [[len(example) for example in examples] for _ in self._blocks]
        kept = []
        with torch.set_grad_enabled(gradients):
            hidden = torch.cat(embedded).requires_grad_(gradients)
            for number, block in enumerate(self._blocks):
                if number == self._last and intervention.hook.positionwise:
                    z, hidden = block.attend_from_first(hidden, shapes), first_positions(hidden, shapes)
                    shapes, lengths[number] = [(1, 1)] * len(examples), [1] * len(examples)
                else:
                    z = block.attend(hidden, shapes)
                hidden, state = block.finish(z, hidden)
                hidden = self._between_layers(number, hidden, shapes, embedded)
                kept.append(state)
            logits = self._classify(first_positions(hidden, shapes))
        return Trace(examples, intervention, embedded, kept, lengths, logits)

    @torch.no_grad()
    def logits(self, trace: Trace, rows: Sequence[Row], budget: int) -> Tensor:
        """`[row, label]`."""
        lengths = [len(example) for example in trace.examples]
        groups = list(batches(rows, lengths, budget))
        if not groups:
            return trace.logits.detach()[:0]
        outputs = torch.cat([self._batch_logits(trace, [rows[index] for index in group]) for group in groups])
        places = torch.tensor([index for group in groups for index in group]).argsort()
        return outputs[places.to(outputs.device, non_blocking=True)]

    def _batch_logits(self, trace: Trace, rows: list[Row]) -> Tensor:
        """The batch grows layer by layer. It stays in the order of `rows`: by example, then by starting layer."""
        joining: dict[int, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            joining[row.start][row.example].append(row)
        running: dict[int, list[Row]] = {}
        hidden = trace.logits.new_empty(0)
        for number in range(min(joining), len(self._blocks)):
            outputs = []
            if running:
                outputs.append((running, self._advance(trace, number, running, hidden)))
            if number in joining:
                outputs.append((joining[number], self._start(trace, number, joining[number])))
            pieces = [
                (example, group, tokens.flatten(0, 1))
                for groups, output in outputs
                for (example, group), tokens in zip(
                    groups.items(), unpack(output, self._output_shapes(trace, number, groups)), strict=True
                )
            ]
            pieces.sort(key=lambda piece: piece[0])
            hidden = torch.cat([tokens for _, _, tokens in pieces]) if len(outputs) > 1 else outputs[0][1]
            running = defaultdict(list)
            for example, group, _ in pieces:
                running[example] += group
        return self._classify(hidden)

    def _advance(self, trace: Trace, number: int, running: dict[int, list[Row]], hidden: Tensor) -> Tensor:
        """A whole layer, for rows that started below it."""
        block, layer = self._blocks[number], Layer("", number)
        shapes = [(len(group), len(trace.examples[example])) for example, group in running.items()]
        hooked = any(layer in row.condition.heads for group in running.values() for row in group)
        if number == self._last and not hooked:
            return block.finish(block.attend_from_first(hidden, shapes), first_positions(hidden, shapes))[0]
        z = block.attend(hidden, shapes)
        for (example, group), copies in zip(running.items(), unpack(z, shapes), strict=True) if hooked else ():
            for index, row in enumerate(group):
                if ablated := row.condition.heads.get(layer):
                    copies[index] = trace.intervention.apply(copies[index], layer, trace.examples[example], ablated)
        if number == self._last:
            z, hidden = first_positions(z, shapes), first_positions(hidden, shapes)
        return block.finish(z, hidden)[0]

    def _start(self, trace: Trace, number: int, joining: dict[int, list[Row]]) -> Tensor:
        """The rest of a layer, for rows that leave the baseline in it."""
        block, layer = self._blocks[number], Layer("", number)
        positions = slice(1 if number == self._last else None)
        forks = []
        for example, group in joining.items():
            baseline = Kept(*(tensor[trace.span(number, example)][positions] for tensor in trace.kept[number]))
            ablated = [[*row.condition.heads.get(layer, ())] for row in group]
            forks.append(block.fork(baseline, trace.change(number, example)[positions], ablated))
        normed, raised = (torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*forks, strict=True))
        embedded = [trace.embedded[example] for example in joining]
        shapes = self._output_shapes(trace, number, joining)
        return self._between_layers(number, block.finish_feed_forward(normed, raised), shapes, embedded)

    def _output_shapes(self, trace: Trace, number: int, groups: dict[int, list[Row]]) -> Shapes:
        last = number == self._last
        return [(len(group), 1 if last else len(trace.examples[example])) for example, group in groups.items()]

    def _between_layers(self, number: int, hidden: Tensor, shapes: Shapes, embedded: Sequence[Tensor]) -> Tensor:
        """DeBERTa adds a convolution of the embeddings to the output of layer 0."""
        if number > 0 or self._convolution is None:
            return hidden
        outputs = [
            self._convolution(tokens[None], rows, torch.ones_like(tokens[None, :, 0]))
            for tokens, rows in zip(embedded, unpack(hidden, shapes), strict=True)
        ]
        return torch.cat([rows.flatten(0, 1) for rows in outputs])

    def _embed(self, example: Example) -> Tensor:
        embeddings = self._model.base_model.embeddings
        accepted = inspect.signature(embeddings.forward).parameters
        inputs = {name: value for name, value in example.on(self._model.device).items() if name in accepted}
        return embeddings(**inputs)[0]

    def _classify(self, first: Tensor) -> Tensor:
        return self._parts.classify(self._model, first[:, None])
