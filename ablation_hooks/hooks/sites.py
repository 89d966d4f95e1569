"""Finding a model's sites, and attaching PyTorch hooks to them for the length of a `with` block."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel

from ablation_hooks.hooks.architectures import architecture_of
from ablation_hooks.hooks.errors import UserError
from ablation_hooks.hooks.heads import Layer, Layout

Edit = Callable[[Tensor, Layer], Tensor]
"""Maps one layer's `z`, `[batch, position, head, d_head]`, to what the model goes on with."""


@dataclass(frozen=True)
class _Place:
    module: nn.Module
    side: str
    heads: tuple[int, ...]


@dataclass
class Inputs:
    """What the model was last called with. `tokens` are ids, or embeddings where it was given those."""

    tokens: Tensor | None = None
    attention_mask: Tensor | None = None

    def mask(self, z: Tensor) -> Tensor:
        """`[batch, position]`, false at padding."""
        if self.attention_mask is None:
            return torch.ones(z.shape[:2], dtype=torch.bool, device=z.device)
        mask = self.attention_mask.to(z.device)
        if mask.dim() > 2:
            visible = mask >= 0 if mask.is_floating_point() and mask.min() < 0 else mask.bool()
            mask = visible.flatten(1, -2).any(1)
        return mask.bool()[:, -z.shape[1] :]


def unwrapped(model: nn.Module) -> Any:
    """The transformers model inside PEFT's or another wrapper."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise UserError(f"Expected a transformers model, or a PEFT model around one, not {type(model).__name__}.")


def layout_of(model: nn.Module) -> Layout:
    return {layer: place.heads for layer, place in _places(model).items()}


@contextmanager
def editing(model: nn.Module, layers: Iterable[Layer], edit: Edit) -> Iterator[None]:
    """Pass `z` through `edit` in these layers. Removes its own hooks only: others may belong to transformers."""
    places = _places(model)
    with ExitStack() as handles:
        for layer in layers:
            handles.enter_context(_attach(places[layer], layer, edit))
        yield


@contextmanager
def watching_inputs(model: nn.Module) -> Iterator[Inputs]:
    """Keep the model's latest inputs, since no site is handed the padding mask in one form."""
    inputs = Inputs()

    def remember(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | kwargs
        ids = given.get("input_ids")
        inputs.tokens = given.get("inputs_embeds") if ids is None else ids
        inputs.attention_mask = given.get("attention_mask")

    with ExitStack() as handles:
        # PEFT calls the model that it wraps by `forward`, past any hook, so the wrapper is watched too.
        for module in {model, unwrapped(model).base_model}:
            handles.enter_context(module.register_forward_pre_hook(remember, with_kwargs=True))
        yield inputs


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, and give each module its own mode back."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _places(model: nn.Module) -> dict[Layer, _Place]:
    inner = unwrapped(model)
    places = {}
    for stack in architecture_of(inner.config.model_type).stacks:
        heads = tuple(range(getattr(inner.config, stack.head_count)))
        for number, layer in enumerate(inner.base_model.get_submodule(stack.layers)):
            places[Layer(stack.name, number)] = _Place(layer.get_submodule(stack.site), stack.side, heads)
    return places


def _attach(place: _Place, layer: Layer, edit: Edit) -> RemovableHandle:
    def edited(values: tuple[Any, ...]) -> tuple[Any, ...]:
        z = values[0].unflatten(-1, (len(place.heads), -1))
        return edit(z, layer).flatten(-2), *values[1:]

    if place.side == "input":
        return place.module.register_forward_pre_hook(lambda module, args: edited(args))
    return place.module.register_forward_hook(lambda module, args, output: edited(output))
