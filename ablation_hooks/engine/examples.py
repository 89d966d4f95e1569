"""A tokenized example, and the hook as the sweep applies it to one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from ablation_hooks.digests import seed_of
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.calling import Prepared, Site, example_seed, replacement, seeded, with_heads_replaced
from ablation_hooks.hooks.conditions import Layer, Layout
from ablation_hooks.hooks.registry import Hook, failure


@dataclass(frozen=True)
class Example:
    """`inputs` are the model's arguments, each `[1, position]`, without padding and on the CPU."""

    language: str
    item: int
    inputs: dict[str, Tensor]

    def __len__(self) -> int:
        return self.inputs["input_ids"].shape[1]

    def on(self, device: torch.device) -> dict[str, Tensor]:
        return {name: value.to(device, non_blocking=True) for name, value in self.inputs.items()}


@dataclass(frozen=True)
class Intervention:
    """Calls the hook on one example at a time, with the global random numbers seeded by that example.

    Whatever the hook does, its result cannot then depend on the batch, the process or a resume.
    """

    hook: Hook
    layout: Layout
    prepared: Prepared
    seed: int

    def replacement(self, z: Tensor, layer: Layer, example: Example) -> Tensor:
        """`z` and the result are `[position, head, d_head]`."""
        site = Site(
            stack=layer.stack,
            layer=layer.number,
            heads=tuple(self.layout[layer]),
            mask=torch.ones(1, len(z), dtype=torch.bool, device=z.device),
            language=example.language,
            items=(example.item,),
            prepared=self.prepared.get(layer, {}),
            _seeds=lambda: [example_seed(self.seed, example.inputs["input_ids"][0])],
        )
        seed = seed_of(self.seed, example.language, example.item, str(layer))
        with blaming(self.hook, self.hook.function), seeded(seed, z.device):
            return replacement(self.hook, z[None].float(), site)[0]

    def apply(self, z: Tensor, layer: Layer, example: Example, ablated: Sequence[int]) -> Tensor:
        return with_heads_replaced(z, self.replacement(z, layer, example).to(z), self.layout[layer], ablated)


@contextmanager
def blaming(hook: Hook, function: object) -> Iterator[None]:
    """Turn an error inside a plugin into a message with its file and line."""
    try:
        yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise UserError(f"The hook {hook.name!r} failed: {failure(error, hook.file, function)}") from error
