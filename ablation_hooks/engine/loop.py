"""The reference: the model's own forward pass, once for each example and condition."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.errors import first_line
from ablation_hooks.hooks.conditions import Condition, Layer
from ablation_hooks.modeling.sites import editing, unwrapped


@torch.no_grad()
def looped_logits(
    model: nn.Module, example: Example, conditions: Sequence[Condition], intervention: Intervention
) -> Tensor:
    """`[condition, label]`."""
    inputs = example.on(unwrapped(model).device)

    def logits(condition: Condition) -> Tensor:
        def edit(z: Tensor, layer: Layer) -> Tensor:
            return intervention.apply(z[0], layer, example, condition.heads[layer])[None]

        with editing(model, condition.heads, edit):
            return model(**inputs).logits

    return torch.cat([logits(condition) for condition in conditions])


def ablating_rows(
    model: nn.Module, rows: Sequence[Condition], example: Example, intervention: Intervention
) -> AbstractContextManager[None]:
    """Each row of the batch under its own condition."""

    def edit(z: Tensor, layer: Layer) -> Tensor:
        pairs = zip(z, (row.heads.get(layer) for row in rows), strict=True)
        return torch.stack(
            [intervention.apply(each, layer, example, heads) if heads else each for each, heads in pairs]
        )

    return editing(model, {layer for row in rows for layer in row.heads}, edit)


def warn_of_loop(failure: Exception) -> None:
    cause = first_line(failure)
    warnings.warn(
        f"The fast sweep cannot be used ({cause}), so the run uses the plain loop, exact and slower.", stacklevel=3
    )
