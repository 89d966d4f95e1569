"""The baseline pass over some sequences, and what their ablated copies take over from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ablation_hooks.conditions import Layer
from ablation_hooks.engine.examples import Example, Tokenized
from ablation_hooks.engine.fused.block import Multiply
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.linear import Activations, Matmul
from ablation_hooks.engine.packing import Shapes


class LayerState(NamedTuple):
    """One layer's packed tokens. The last layer's may hold only each sequence's first position."""

    z: Tensor
    attended: Tensor
    linears: dict[Matmul, Activations]

    def by_sequence(self, lengths: list[int]) -> list["LayerState"]:
        def parts(tokens: Tensor) -> Sequence[Tensor]:
            return tokens.detach().split(lengths)

        linears = {matmul: [*map(Activations, *map(parts, own))] for matmul, own in self.linears.items()}
        return [
            LayerState(z, attended, {matmul: pieces[index] for matmul, pieces in linears.items()})
            for index, (z, attended) in enumerate(zip(parts(self.z), parts(self.attended), strict=True))
        ]


@dataclass
class Trace:
    sequences: Sequence[tuple[Example, Tokenized]]
    intervention: Intervention
    embedded: list[Tensor]
    z: list[Tensor]
    """By layer, packed, and in the graph of `hidden` if gradients were asked for."""
    states: list[list[LayerState]]
    """By layer and sequence."""
    hidden: Tensor
    """The last layer's output, packed."""
    _changes: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def change(self, layer: int, sequence: int) -> Tensor:
        """What the hook adds to each head's `z`: `[position, head, d_head]`."""
        if (layer, sequence) not in self._changes:
            z = self.states[layer][sequence].z
            replaced = self.intervention.replacement(z, Layer("", layer), *self.sequences[sequence]) if z.numel() else z
            self._changes[layer, sequence] = replaced.detach() - z
        return self._changes[layer, sequence]

    def multiply(self, layer: int, sequences: Iterable[int], shapes: Shapes, precision: str) -> Multiply:
        """For copies of these sequences."""
        cached = [self.states[layer][sequence].linears for sequence in sequences]

        def delta(matmul: Matmul, tokens: Tensor) -> Tensor:
            if precision == "fp32" or matmul not in cached[0] or not matmul.weight.numel():
                return matmul.exact(tokens)
            return matmul.delta(tokens, [linears[matmul] for linears in cached], shapes, precision)

        return delta


def recording(linears: dict[Matmul, Activations], gradient_precision: str) -> Multiply:
    def exact(matmul: Matmul, tokens: Tensor) -> Tensor:
        linears[matmul] = Activations(tokens, matmul.exact(tokens, gradient_precision))
        return linears[matmul].output

    return exact
