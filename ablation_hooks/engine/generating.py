"""A sweep's hook while the model generates, with its cache of keys and values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablation_hooks.conditions import Condition, Layer
from ablation_hooks.engine.examples import Example, Tokenized
from ablation_hooks.engine.intervention import Intervention, surely_editing
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.sites import watching_inputs


@contextmanager
def ablating_generation(
    model: nn.Module, example: Example, condition: Condition, intervention: Intervention, prompt: Tokenized
) -> Iterator[None]:
    """For a positionwise hook, around one call of `generate`.

    The hook gets each new position at its place in the text, with zeros before it. Alone, every token would be the
    first, and a random hook would draw the same numbers for all.
    """
    lengths: dict[Layer, int] = {}
    are_finite: list[Tensor] = []

    def edit(z: Tensor, layer: Layer) -> Tensor:
        inputs, rows = watched[layer.stack], []
        past = lengths.get(layer, 0) if inputs.continued else 0
        lengths[layer], token_ids = past + z.shape[1], inputs.token_ids(z)
        assert token_ids is not None
        for own, ids in zip(F.pad(z, (0, 0, 0, 0, past, 0)), F.pad(token_ids.cpu(), (past, 0)), strict=True):
            sequence = _so_far(prompt, layer, ids)
            rows.append(intervention.apply(own, layer, example, sequence, condition.heads[layer])[past:])
        are_finite.append((edited := torch.stack(rows)).isfinite().all().cpu())
        return edited

    with watching_inputs(model) as watched, surely_editing(model, condition.heads, edit):
        yield
    # NaN logits still decode to some text, which would merely score as wrong.
    if not all(are_finite):
        raise UserError(
            f"The hook {intervention.hook.name!r} ({intervention.hook.file}) gave NaN or infinity on item "
            f"{example.item} of {example.language}, under {condition.name}. That result was not stored."
        )


def _so_far(prompt: Tokenized, layer: Layer, ids: Tensor) -> Tokenized:
    """What is generated is text 1."""
    if layer.stack in ("dec", "cross"):
        return replace(prompt, inputs=prompt.inputs | {"decoder_input_ids": ids})
    assert prompt.text_ids is not None
    return Tokenized({"input_ids": ids}, F.pad(prompt.text_ids, (0, len(ids) - len(prompt.text_ids)), value=1))
