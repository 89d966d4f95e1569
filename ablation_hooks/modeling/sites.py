"""Finding a model's sites, and attaching PyTorch hooks to them for the length of a `with` block."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ablation_hooks.conditions import Layer, Layout
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.model_map import removed_heads, routes_of
from ablation_hooks.modeling.recomputation import recomputed_alike
from ablation_hooks.runtime.eager import eager

Edit = Callable[[Tensor, Layer], Tensor]
"""Maps one layer's `z`, `[batch, position, head, d_head]`, to what the model goes on with. An MLP is one head."""


@dataclass(frozen=True)
class Place:
    """A site: `module`, inside the transformer layer `block`."""

    block: nn.Module
    module: nn.Module
    side: str
    heads: tuple[int, ...]
    owner: nn.Module
    """The module that is given the stack's tokens."""
    turn: tuple[int, int] | None
    """Where layers share modules: which of the block's calls this layer is, and how many there are."""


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


def layout_of(model: nn.Module, mlp: bool = False) -> Layout:
    return {layer: place.heads for layer, place in places_of(model, mlp).items()}


@contextmanager
def editing(model: nn.Module, layers: Iterable[Layer], edit: Edit) -> Iterator[None]:
    """Pass `z` through `edit` in these layers. Removes its own hooks only: others may belong to transformers.

    Compiled code runs eagerly meanwhile, and a model that gets past the hooks in some other way is refused.
    """
    layers = list(layers)
    places = places_of(model, mlp=any(layer.kind == "mlp" for layer in layers))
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
    owners = {layer.stack: place.owner for layer, place in places_of(model).items()}
    watched = {stack: Inputs() for stack in owners}
    with ExitStack() as handles:
        handles.enter_context(eager())
        for stack, owner in owners.items():
            # `generate` calls an encoder by itself. PEFT calls the model that it wraps by `forward`, past any hook.
            for module in {owner} if stack else {model, inner, inner.base_model}:
                watch = partial(remember, watched[stack])
                handles.enter_context(module.register_forward_pre_hook(watch, with_kwargs=True))
        yield watched


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, and give each module its own mode back."""
    training = [module for module in model.modules() if module.training]
    try:
        if training:
            model.eval()
        yield
    finally:
        for module in training:
            module.training = True


def places_of(model: nn.Module, mlp: bool = False) -> dict[Layer, Place]:
    """Every layer's attention, even where it has no heads; with `mlp`, then every layer's MLP block."""
    inner = unwrapped(model)
    module_at, places = inner.base_model.get_submodule, {}
    for layer, route in routes_of(inner, mlp).items():
        removed = () if layer.kind == "mlp" else removed_heads(inner).get(str(layer.number), ())
        heads = tuple(head for head in range(route.heads) if head not in removed)
        block, site, owner = map(module_at, (route.block, route.site, route.owner))
        places[layer] = Place(block, site, route.side, heads, owner, route.turn)
    return places


@contextmanager
def _attach(place: Place, layer: Layer, edit: Edit) -> Iterator[None]:
    reached, is_due, calls, rows = False, place.turn is None, 0, 1

    def restart(*_: Any) -> None:
        nonlocal calls
        calls = 0

    def enter(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal is_due, calls, rows
        rows = len(next(each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)))
        if place.turn:
            is_due, calls = calls % place.turn[1] == place.turn[0], calls + 1

    def edited(values: Any) -> Any:
        nonlocal reached
        reached |= is_due
        if not is_due or not applies():
            return values
        own = values if isinstance(values, Tensor) else values[0]
        # OPT and some mixtures of experts put an MLP's rows end to end.
        z = (own.unflatten(0, (rows, -1)) if own.dim() == 2 else own.flatten(2)).unflatten(2, (len(place.heads), -1))
        result = edit(z, layer).reshape(own.shape)
        return result if own is values else (result, *values[1:])

    def leave(*_: Any) -> None:
        nonlocal is_due
        if is_due and not reached:
            site, what = ("MLP", "nothing") if layer.kind == "mlp" else ("attention's output projection", "no head")
            raise UserError(
                f"{layer} ran without calling its {site}, so {what} was ablated. Load the "
                "model without the option that bypasses it, such as BLOOM's slow_but_exact or a fused kernel."
            )
        is_due = place.turn is None

    with ExitStack() as handles:
        keep = handles.enter_context
        if place.side == "input":
            keep(place.module.register_forward_pre_hook(lambda module, args: edited(args)))
        else:
            keep(place.module.register_forward_hook(lambda module, args, output: edited(output)))
        if place.turn:
            keep(place.owner.register_forward_pre_hook(restart))
        if place.turn or layer.kind == "mlp":
            keep(place.block.register_forward_pre_hook(enter, with_kwargs=True))
        keep(place.block.register_forward_hook(leave))
        applies = keep(recomputed_alike(place.block))
        yield
