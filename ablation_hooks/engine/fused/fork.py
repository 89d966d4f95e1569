"""The forking sweep of an encoder classifier.

Ablating a head changes nothing below its layer. So the examples go through the model once (`trace`), and the copy for
a condition starts from that pass, at the condition's first layer (`logits`). Nothing here waits for the device.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.fused.block import Block
from ablation_hooks.engine.fused.disentangled import DisentangledAttention
from ablation_hooks.engine.fused.trace import Kept, Trace, recording
from ablation_hooks.engine.packing import Shapes, first_positions, joined, unpack
from ablation_hooks.engine.products import Anchor, Product
from ablation_hooks.engine.workers import side_by_side
from ablation_hooks.hooks.conditions import Condition, Layer, Layout
from ablation_hooks.modeling.architectures import Architecture, EncoderParts
from ablation_hooks.modeling.sites import layout_of


class Row(NamedTuple):
    """One example, by its index in the trace, under one condition."""

    example: int
    condition: Condition

    @property
    def start(self) -> int:
        return min((layer.number for layer in self.condition.heads), default=0)


Groups = dict[int, list[Row]]
"""Rows by example, in the order of their packed tokens."""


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
    def __init__(self, model: Any, architecture: Architecture, parts: EncoderParts) -> None:
        self._model, self._parts = model, parts
        layers = model.base_model.get_submodule(architecture.stacks[0].layers)
        self._last = len(layers) - 1
        self._convolution = model.base_model.encoder.conv if parts.disentangled else None
        self._embedding_inputs = inspect.signature(model.base_model.embeddings.forward).parameters
        self.blocks = []
        for layer, heads in zip(layers, layout_of(model).values(), strict=True):
            special = parts.disentangled and heads
            attend = DisentangledAttention(model.base_model.encoder, layer.attention.self) if special else None
            self.blocks.append(Block(layer, parts, heads, attend))

    def keeping(self, layout: Layout) -> "Fork":
        """As if the model had these of its heads alone."""
        part = copy.copy(self)
        part.blocks = [block.keeping(heads) for block, heads in zip(self.blocks, layout.values(), strict=True)]
        return part

    def trace(self, examples: Sequence[Example], intervention: Intervention, gradients: str | None = None) -> Trace:
        """`gradients` is the precision of the backward passes, if there are to be any."""
        with torch.no_grad():
            embedded = [self.embed(example) for example in examples]
        shapes = [(1, len(example)) for example in examples]
        outputs, kept = [], []
        with torch.set_grad_enabled(bool(gradients)):
            hidden = torch.cat(embedded).requires_grad_(bool(gradients))
            for number, block in enumerate(self.blocks):
                anchors: dict[Product, Anchor] = {}
                multiply = recording(anchors, gradients or "fp32")
                if number == self._last and intervention.hook.positionwise and not block.special_attention:
                    z, hidden = block.attend_from_first(hidden, shapes), first_positions(hidden, shapes)
                    shapes = [(1, 1)] * len(examples)
                else:
                    z = block.attend(hidden, shapes, multiply)
                hidden, attended = block.finish(z, hidden, multiply)
                hidden = self.between_layers(number, hidden, shapes, embedded)
                outputs.append(z)
                kept.append(Kept(z, attended, anchors).by_example([length for _, length in shapes]))
            logits = self.classify(first_positions(hidden, shapes))
        return Trace(examples, intervention, embedded, outputs, kept, logits)

    @torch.no_grad()
    def logits(self, trace: Trace, rows: Sequence[Row], budget: int, precision: str = "fp32") -> Tensor:
        """`[row, label]`."""
        groups = list(batches(rows, [len(example) for example in trace.examples], budget))
        if not groups:
            return trace.logits.detach()[:0]

        def compute(group: list[int]) -> Tensor:
            return self._batch_logits(trace, [rows[index] for index in group], precision)

        # A condition within one layer needs only that layer's `change`, so the hook's part in it ends here.
        for row in rows:
            trace.change(row.start, row.example)
        groups.sort(key=lambda group: sum(rows[index].start - len(self.blocks) for index in group))  # Long first.
        calls_hook = any(len(row.condition.heads) > 1 for row in rows)
        outputs = side_by_side(compute, groups, self._model, calls_hook=calls_hook)
        places = torch.tensor([index for group in groups for index in group]).argsort()
        return torch.cat(outputs)[places.to(trace.logits.device, non_blocking=True)]

    def _batch_logits(self, trace: Trace, rows: list[Row], precision: str) -> Tensor:
        """The batch grows layer by layer. It stays in the order of `rows`: by example, then by starting layer."""
        joining: dict[int, Groups] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            joining[row.start][row.example].append(row)
        running: Groups = {}
        hidden = trace.logits.new_empty(0)
        for number in range(min(joining), len(self.blocks)):
            outputs = []
            if running:
                outputs.append((running, self._advance(trace, number, running, hidden, precision)))
            if number in joining:
                outputs.append((joining[number], self._start(trace, number, joining[number], precision)))
            pieces = [
                (example, group, tokens.flatten(0, 1))
                for groups, output in outputs
                for (example, group), tokens in zip(
                    groups.items(), unpack(output, _shapes(trace, groups, number == self._last)), strict=True
                )
            ]
            pieces.sort(key=lambda piece: piece[0])
            hidden = torch.cat([tokens for _, _, tokens in pieces]) if len(outputs) > 1 else outputs[0][1]
            running = defaultdict(list)
            for example, group, _ in pieces:
                running[example] += group
        return self.classify(hidden)

    def _advance(self, trace: Trace, number: int, running: Groups, hidden: Tensor, precision: str) -> Tensor:
        """A whole layer, for rows that started below it."""
        block, layer, shapes = self.blocks[number], Layer("", number), _shapes(trace, running)
        multiply = trace.multiply(number, running, shapes, precision)
        hooked = any(layer in row.condition.heads for group in running.values() for row in group)
        if number == self._last and not hooked and not block.special_attention:
            z = block.attend_from_first(hidden, shapes)
            return block.finish(z, first_positions(hidden, shapes), Product.exact)[0]
        z = block.attend(hidden, shapes, multiply)
        for (example, group), copies in zip(running.items(), unpack(z, shapes), strict=True) if hooked else ():
            for index, row in enumerate(group):
                if ablated := row.condition.heads.get(layer):
                    copies[index] = trace.intervention.apply(copies[index], layer, trace.examples[example], ablated)
        if number == self._last:
            return block.finish(first_positions(z, shapes), first_positions(hidden, shapes), Product.exact)[0]
        return block.finish(z, hidden, multiply)[0]

    def _start(self, trace: Trace, number: int, joining: Groups, precision: str) -> Tensor:
        """The rest of a layer, for rows that leave the baseline in it."""
        block, layer, last = self.blocks[number], Layer("", number), number == self._last
        forks = []
        for example, group in joining.items():
            baseline, change = trace.kept[number][example], trace.change(number, example)
            ablated = [row.condition.heads.get(layer, ()) for row in group]
            forks.append(block.fork(baseline.attended, baseline.anchors, change[:1] if last else change, ablated))
        normed, raised = map(joined, zip(*forks, strict=True))
        shapes = _shapes(trace, joining, last)
        multiply = Product.exact if last else trace.multiply(number, joining, shapes, precision)
        hidden = block.finish_feed_forward(normed, raised, multiply)
        return self.between_layers(number, hidden, shapes, [trace.embedded[example] for example in joining])

    def between_layers(self, number: int, hidden: Tensor, shapes: Shapes, embedded: Sequence[Tensor]) -> Tensor:
        """DeBERTa adds a convolution of the embeddings to the output of layer 0."""
        if number > 0 or self._convolution is None:
            return hidden
        outputs = [
            self._convolution(tokens[None], rows, torch.ones_like(tokens[None, :, 0]))
            for tokens, rows in zip(embedded, unpack(hidden, shapes), strict=True)
        ]
        return torch.cat([rows.flatten(0, 1) for rows in outputs])

    def embed(self, example: Example) -> Tensor:
        inputs = example.on(self._model.device)
        return self._model.base_model.embeddings(**{k: v for k, v in inputs.items() if k in self._embedding_inputs})[0]

    def classify(self, first: Tensor) -> Tensor:
        return self._parts.classify(self._model, first[:, None])


def _shapes(trace: Trace, groups: Groups, first_only: bool = False) -> Shapes:
    return [(len(group), 1 if first_only else len(trace.examples[example])) for example, group in groups.items()]
