"""`with push_language(model, directions, "es")`: AlterRep (Ravfogel et al. 2021) as a hook on a layer's output."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from ablation_hooks.errors import UserError, unknown
from ablation_hooks.modeling.recomputation import recomputed_alike
from ablation_hooks.modeling.sites import must_reach, places_of, unwrapped
from ablation_hooks.options import whole
from ablation_hooks.runtime.eager import eager
from ablation_hooks.studies.language_id.directions import LanguageDirections, load_directions
from ablation_hooks.studies.language_id.settings import checked_alpha


@contextmanager
def push_language(
    model: nn.Module,
    directions: LanguageDirections | str | PathLike[str],
    towards: str,
    *,
    layer: int | None = None,
    alpha: float | None = None,
    count: int | None = None,
) -> Iterator[None]:
    """Inside the block, the output of `layer` (from 0) is pushed towards one of the directions' two languages.

    `directions` may be the folder of an `ablate language-id`, whose settings are then the defaults. The push takes the
    first `count` directions, and every position but the first. `alpha=0` only erases them.
    """
    known = directions if isinstance(directions, LanguageDirections) else load_directions(directions)
    if str(towards).lower() not in known.languages:
        raise unknown("language", towards, known.languages)
    strength = checked_alpha(known.alpha if alpha is None else alpha)
    strength *= 1 if towards.lower() == known.languages[1] else -1
    count = whole("--directions", (known.count or len(known.vectors)) if count is None else count, 1)
    if count > len(known.vectors):
        raise UserError(f"Only {len(known.vectors)} directions were fitted. Run the study with --directions {count}.")
    block = block_at(model, known.layer if layer is None else layer)
    width = unwrapped(model).config.hidden_size
    if width != known.vectors.shape[1]:
        raise UserError(
            f"The directions have {known.vectors.shape[1]} dimensions, and the model's states {width}. "
            "Push the model that they were fitted on."
        )
    if known.vocabulary not in (None, unwrapped(model).config.vocab_size):
        raise UserError(f"The directions were fitted on {known.model}, which has another vocabulary. Push that model.")
    vectors = torch.tensor(known.vectors[:count])
    with must_reach(model, lambda hidden: pushed(hidden, vectors, strength)) as push, editing_output(block, push):
        yield


def pushed(hidden: Tensor, directions: Tensor, strength: float, along: Tensor | None = None) -> Tensor:
    """P h + strength · Σ |wᵢ · h| wᵢ at every position but the first, where P erases the orthonormal directions wᵢ.

    `hidden` is `[batch, position, width]`, and `directions` is `[direction, width]` or has a set for each example.
    `along`, for a control, takes a step of the same length along other directions.
    """
    rest = hidden[:, 1:].to(torch.promote_types(hidden.dtype, torch.float32))
    with torch.autocast(hidden.device.type, enabled=False):
        parts = rest @ directions.to(rest).mT
        step = (strength * parts.abs() - parts) @ (directions if along is None else along).to(rest)
    return torch.cat([hidden[:, :1], (rest + step).to(hidden.dtype)], dim=1)


@contextmanager
def editing_output(block: nn.Module, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    def edited(module: nn.Module, inputs: Any, output: Any) -> Any:
        if not applies():
            return output
        return edit(output) if isinstance(output, Tensor) else (edit(output[0]), *output[1:])

    # First, so that transformers' own hook records the pushed state for `output_hidden_states`.
    with eager(), recomputed_alike(block) as applies, block.register_forward_hook(edited, prepend=True):
        yield


def blocks_of(model: nn.Module) -> list[nn.Module]:
    places = places_of(model)
    if any(layer.stack for layer in places):
        raise UserError(f"{type(unwrapped(model)).__name__} is an encoder-decoder. Push a masked language model.")
    blocks = [place.block for place in places.values()]
    # ALBERT's layers are one module. XLM has a module for a layer's attention, and none around it and its norms.
    is_whole = all(any("Norm" in type(each).__name__ for each in block.modules()) for block in blocks)
    if len(set(blocks)) < len(blocks) or not is_whole:
        raise UserError(f"{type(unwrapped(model)).__name__} has no module for each whole layer. Push another model.")
    return blocks


def block_at(model: nn.Module, layer: int, option: str = "--layer") -> nn.Module:
    blocks = blocks_of(model)
    if whole(option, layer, 0) >= len(blocks):
        raise UserError(f"{option} is {layer}, but the model's layers are 0 to {len(blocks) - 1}. Choose one of them.")
    return blocks[layer]
