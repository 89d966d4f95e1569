"""Finding a model's sites, and attaching PyTorch hooks to them for the length of a `with` block."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ablation_hooks.conditions import Layer, Layout
from ablation_hooks.errors import UserError, one_line
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.modeling.recomputation import recomputed_alike
from ablation_hooks.runtime.eager import eager

Edit = Callable[[Tensor, Layer], Tensor]
"""Maps one layer's `z`, `[batch, position, head, d_head]`, to what the model goes on with."""

_HALVES = {"": (), "enc": ("encoder",), "dec": ("decoder",), "cross": ("encoder", "decoder")}


@dataclass(frozen=True)
class Place:
    """A site: `module`, inside the transformer layer `block`."""

    block: nn.Module
    module: nn.Module
    side: str
    heads: tuple[int, ...]


@dataclass
class Inputs:
    """What a stack was last called with. `tokens` are ids, or embeddings where it was given those."""

    tokens: Tensor | None = None
    attention_mask: Tensor | None = None
    continued: bool = False
    """Whether earlier positions lie in a cache, out of a hook's sight."""

    def token_ids(self, z: Tensor) -> Tensor | None:
        """None where the stack was given embeddings."""
        return self.tokens if self.tokens is not None and self.tokens.shape == z.shape[:2] else None

    def mask(self, z: Tensor) -> Tensor:
        """`[batch, position]`, false at padding."""
        if self.attention_mask is None:
            return torch.ones(z.shape[:2], dtype=torch.bool, device=z.device)
        mask = self.attention_mask.to(z.device)
        if mask.dim() > 2:
            visible = mask >= 0 if mask.is_floating_point() and mask.min() < 0 else mask.bool()
            mask = visible.flatten(1, -2).any(1)
            if mask.shape[1] > z.shape[1]:
                # A static cache's mask goes on past the positions that are filled.
                mask = mask[:, : max(int(mask.any(0).nonzero().max()) + 1, z.shape[1])]
        return mask.bool()[:, -z.shape[1] :]


def unwrapped(model: nn.Module) -> Any:
    """The transformers model inside PEFT's or another wrapper."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise UserError(f"Expected a transformers model, or a PEFT model around one, not {type(model).__name__}.")


def layout_of(model: nn.Module) -> Layout:
    return {layer: place.heads for layer, place in places_of(model).items()}


def removed_heads(model: Any) -> dict[str, list[int]]:
    """What `ablate prune` has cut out of the model, by the layer's number."""
    return getattr(model.config, "removed_heads", {})


@contextmanager
def editing(model: nn.Module, layers: Iterable[Layer], edit: Edit) -> Iterator[None]:
    """Pass `z` through `edit` in these layers. Removes its own hooks only: others may belong to transformers.

    Compiled code runs eagerly meanwhile, and a model that gets past the hooks in some other way is refused.
    """
    places = places_of(model)
    chosen = [layer for layer in layers if places[layer].heads]
    with ExitStack() as handles:
        handles.enter_context(eager())
        # An encoder does not run if its output is passed in.
        noted = handles.enter_context(must_reach(model, edit, any(layer.stack != "enc" for layer in chosen)))
        for layer in chosen:
            handles.enter_context(_attach(places[layer], layer, noted))
        yield


@contextmanager
def must_reach(model: nn.Module, edit: Callable[..., Tensor], needed: bool = True) -> Iterator[Callable[..., Tensor]]:
    """Yields `edit`, and refuses a forward pass that ends without having called it."""
    reached = not needed

    def noted(*arguments: Any) -> Tensor:
        nonlocal reached
        reached = True
        return edit(*arguments)

    def check(module: nn.Module, *_: Any) -> None:
        # In training, LayerDrop skips layers.
        if not reached and not module.training:
            raise UserError(
                "The model ran without calling its layers, so the hook changed nothing. Pass the model as it was "
                "before it was traced or exported."
            )

    with unwrapped(model).register_forward_hook(check):
        yield noted


@contextmanager
def watching_inputs(model: nn.Module) -> Iterator[dict[str, Inputs]]:
    """Keep each stack's latest inputs, since no site is handed the padding mask in one form."""

    def remember(inputs: Inputs, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | kwargs
        ids = given.get("input_ids")
        inputs.tokens = given.get("inputs_embeds") if ids is None else ids
        mask = given.get("attention_mask")
        # A model with sliding windows may be given a mask for each kind of layer.
        inputs.attention_mask = mask.get("full_attention") if isinstance(mask, dict) else mask
        cache = given.get("cache", given.get("past_key_values"))
        inputs.continued = cache is not None and bool(cache.get_seq_length() > 0)

    inner = unwrapped(model)
    stacks = {layer.stack for layer in places_of(model)}
    watched = {stack: Inputs() for stack in stacks}
    with ExitStack() as handles:
        handles.enter_context(eager())
        for stack in architecture_of(inner.config.model_type).stacks:
            if stack.name not in stacks:
                continue
            # `generate` calls an encoder by itself. PEFT calls the model that it wraps by `forward`, past any hook.
            owner = inner.base_model.get_submodule(stack.layers.rpartition(".")[0])
            for module in {owner} if stack.name else {model, inner.base_model}:
                watch = partial(remember, watched[stack.name])
                handles.enter_context(module.register_forward_pre_hook(watch, with_kwargs=True))
        yield watched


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


def places_of(model: nn.Module) -> dict[Layer, Place]:
    inner = unwrapped(model)
    architecture, base = architecture_of(inner.config.model_type), inner.base_model
    places = {}
    for stack in architecture.stacks:
        # Half of an encoder-decoder may be loaded alone, as T5EncoderModel is.
        if not all(hasattr(base, half) for half in _HALVES[stack.name]):
            continue
        try:
            count = attrgetter(stack.head_count)(inner.config)
            for number, block in enumerate(base.get_submodule(stack.layers)):
                heads = tuple(head for head in range(count) if head not in removed_heads(inner).get(str(number), ()))
                places[Layer(stack.name, number)] = Place(block, block.get_submodule(stack.site), stack.side, heads)
        except (AttributeError, TypeError) as error:
            raise UserError(
                f"{type(inner).__name__} does not fit the row of {architecture.name}: {one_line(error)}. "
                f"That row expects {stack.layers}[n].{stack.site} in the base model; print the model and compare."
            ) from error
    return places


@contextmanager
def _attach(place: Place, layer: Layer, edit: Edit) -> Iterator[None]:
    reached = False

    def edited(values: tuple[Any, ...]) -> tuple[Any, ...]:
        nonlocal reached
        reached = True
        if not applies():
            return values
        z = values[0].unflatten(-1, (len(place.heads), -1))
        return edit(z, layer).flatten(-2), *values[1:]

    def check(*_: Any) -> None:
        if not reached:
            raise UserError(
                f"{layer} ran without calling its attention's output projection, so no head was ablated. Load the "
                "model without the option that bypasses it, such as BLOOM's slow_but_exact or a fused kernel."
            )

    if place.side == "input":
        handle = place.module.register_forward_pre_hook(lambda module, args: edited(args))
    else:
        handle = place.module.register_forward_hook(lambda module, args, output: edited(output))
    with handle, place.block.register_forward_hook(check), recomputed_alike(place.block) as applies:
        yield
