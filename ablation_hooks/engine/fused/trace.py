"""The baseline pass over some examples, and what their ablated copies take over from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.fused.block import Multiply
from ablation_hooks.engine.packing import Shapes
from ablation_hooks.engine.products import Anchor, Product
from ablation_hooks.hooks.conditions import Layer


class Kept(NamedTuple):
    """One layer's packed tokens. The last layer's may hold only each example's first position."""

    z: Tensor
    attended: Tensor
    anchors: dict[Product, Anchor]

    def by_example(self, lengths: list[int]) -> list["Kept"]:
        def parts(tokens: Tensor) -> Sequence[Tensor]:
            return tokens.detach().split(lengths)

        anchors = {product: [*map(Anchor, *map(parts, anchor))] for product, anchor in self.anchors.items()}
        return [
            Kept(z, attended, {product: pieces[index] for product, pieces in anchors.items()})
            for index, (z, attended) in enumerate(zip(parts(self.z), parts(self.attended), strict=True))
        ]


@dataclass
class Trace:
    examples: Sequence[Example]
    intervention: Intervention
    embedded: list[Tensor]
    z: list[Tensor]
    """By layer, packed, and in the graph of `logits` if gradients were asked for."""
    kept: list[list[Kept]]
    """By layer and example."""
    logits: Tensor
    _changes: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def change(self, layer: int, example: int) -> Tensor:
        """What the hook adds to each head's `z`: `[position, head, d_head]`."""
        if (layer, example) not in self._changes:
            z = self.kept[layer][example].z
            replaced = self.intervention.replacement(z, Layer("", layer), self.examples[example]) if z.numel() else z
            self._changes[layer, example] = replaced.detach() - z
        return self._changes[layer, example]

    def multiply(self, layer: int, examples: Iterable[int], shapes: Shapes, precision: str) -> Multiply:
        """For copies of these examples."""
        kept = [self.kept[layer][example].anchors for example in examples]

        def near(product: Product, tokens: Tensor) -> Tensor:
            if precision == "fp32" or product not in kept[0] or not product.weight.numel():
                return product.exact(tokens)
            return product.near(tokens, [anchors[product] for anchors in kept], shapes, precision)

        return near


def recording(anchors: dict[Product, Anchor], gradient_precision: str) -> Multiply:
    def exact(product: Product, tokens: Tensor) -> Tensor:
        anchors[product] = Anchor(tokens, product.exact(tokens, gradient_precision))
        return anchors[product].output

    return exact
