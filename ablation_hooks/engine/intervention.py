"""The hook, as a sweep applies it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ablation_hooks.conditions import Layer, Layout
from ablation_hooks.digests import seed_of
from ablation_hooks.engine.examples import Example, Tokenized
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.calling import Prepared, Site, example_seed, replacement, seeded, with_heads_replaced
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.modeling.sites import Edit, editing


@dataclass(frozen=True)
class Intervention:
    """Calls the hook on one sequence at a time, without padding, and with the global generators seeded by its example.

    Whatever the hook does, its result cannot then depend on the batch, the process or a resume.
    """

    hook: Hook
    layout: Layout
    prepared: Prepared
    seed: int

    def replacement(self, z: Tensor, layer: Layer, example: Example, sequence: Tokenized) -> Tensor:
        """`z` and the result are `[position, head, d_head]`. Padding stays as it is."""
        token_ids, text_ids = sequence.tokens(layer.stack)
        own = z[: len(token_ids)]
        site = Site(
            stack=layer.stack,
            layer=layer.number,
            kind=layer.kind,
            heads=tuple(self.layout[layer]),
            mask=torch.ones(1, len(own), dtype=torch.bool, device=z.device),
            language=example.language,
            items=(example.item,),
            prepared={name: own.to(z.device) for name, own in self.prepared.get(layer, {}).items()},
            _seeds=lambda: [example_seed(self.seed, example.representative.inputs["input_ids"])],
            _token_ids=token_ids[None, : len(own)],
            _text_ids=None if text_ids is None else text_ids[None, : len(own)],
        )
        seed = seed_of(self.seed, example.language, example.item, str(layer))
        with self.hook.blaming(self.hook.function), seeded(seed, z.device):
            replaced = replacement(self.hook, own[None].float(), site)[0].to(z)
        return replaced if len(own) == len(z) else torch.cat([replaced, z[len(own) :]])

    def apply(self, z: Tensor, layer: Layer, example: Example, sequence: Tokenized, heads: Sequence[int]) -> Tensor:
        return with_heads_replaced(z, self.replacement(z, layer, example, sequence), self.layout[layer], heads)


@contextmanager
def surely_editing(model: nn.Module, layers: Collection[Layer], edit: Edit) -> Iterator[None]:
    """As `editing`, around a forward pass that must reach every one of the layers."""
    left = set(layers)

    def counted(z: Tensor, layer: Layer) -> Tensor:
        left.discard(layer)
        return edit(z, layer)

    with editing(model, layers, counted):
        yield
    if left:
        raise not_ablated(min(left))


def not_ablated(layer: Layer) -> UserError:
    return UserError(
        f"Ablating {layer} does not reach the model's output, so every effect there would be a false zero. Pass the "
        "model as from_pretrained gives it: not traced or exported, and with no hook that replaces a layer's output."
    )
