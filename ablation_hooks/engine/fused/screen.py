"""First-order estimates of every single head's effect, and the choice of the pairs to compute exactly."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ablation_hooks.digests import seed_of
from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.fused.trace import Trace
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.conditions import Layer

AUDIT_RATE = 0.02

# Fitted on XNLI validation with mBERT; docs/speed.md has the method.
_ALLOWANCE, _POWER, _FLOOR, _LARGE = 1.2, 1.15, 0.005, 0.6


class Estimates(NamedTuple):
    """Both are `[example, layer, head, ...]`, by the heads' original numbers."""

    logits: Tensor
    doubtful: Tensor


def estimate(trace: Trace) -> Estimates:
    """One backward pass for each label but the predicted one gives every head's effect on the margin to that label.

    An estimate is a sum over tokens. Where large terms cancel, the sum is small but the error is not, so the allowance
    for error grows with the terms' sizes. Very large terms make a pair doubtful whatever its margin: their error
    would blur the mean log-probabilities.
    """
    ranked, labels = trace.logits.sort(dim=1, descending=True)
    layers, examples = range(len(trace.z)), range(len(trace.examples))
    changes = [torch.cat([trace.change(layer, example) for example in examples]) for layer in layers]
    shifts, sizes = [], []
    for rival in range(1, ranked.shape[1]):
        with torch.enable_grad():
            lead = trace.logits.gather(1, labels[:, [rival]]) - trace.logits.gather(1, labels[:, :1])
            gradients = torch.autograd.grad(lead.sum(), trace.z, retain_graph=rival < ranked.shape[1] - 1)
        terms = [
            _by_number((gradient * change).sum(dim=2), trace, layer).split([len(kept.z) for kept in trace.kept[layer]])
            for layer, (gradient, change) in enumerate(zip(gradients, changes, strict=True))
        ]
        shifts.append(torch.stack([torch.stack([each.sum(dim=0) for each in layer]) for layer in terms], dim=1))
        sizes.append(torch.stack([torch.stack([each.abs().sum(dim=0) for each in layer]) for layer in terms], dim=1))
    shift, size = torch.stack(shifts, dim=3), torch.stack(sizes, dim=3)
    ranked = ranked.detach()[:, None, None]
    margin = ranked[..., :1] - ranked[..., 1:]
    # Written so that a NaN counts as doubtful, and is computed.
    doubtful = ~((shift + _ALLOWANCE * size**_POWER + _FLOOR < margin) & (size < _LARGE)).all(dim=3)
    shifted = ranked + torch.nn.functional.pad(shift, (1, 0))
    return Estimates(shifted.gather(3, labels.argsort(dim=1)[:, None, None].expand_as(shifted)), doubtful)


def audited(example: Example, seed: int, shape: tuple[int, ...]) -> Tensor:
    """Which of an example's heads the audit takes, `[layer, head]`: drawn afresh for each language and item."""
    generator = np.random.default_rng(seed_of(seed, "audit", example.language, example.item))
    return torch.from_numpy(generator.random(shape) < AUDIT_RATE)


def is_differentiable(trace: Trace) -> bool:
    """Whether autograd follows the hook in every layer that is estimated. One that ignores `z` counts."""
    return all(
        _follows(trace.intervention, kept[0].z, Layer("", number), trace.examples[0])
        for number, kept in enumerate(trace.kept[:-1])
        if kept[0].z.numel()
    )


def _by_number(terms: Tensor, trace: Trace, layer: int) -> Tensor:
    """`[token, head]`, with each head at its original number. A pruned model's gaps are zero."""
    layout = trace.intervention.layout
    spread = terms.new_zeros(len(terms), 1 + max(head for heads in layout.values() for head in heads))
    numbers = torch.tensor(layout[Layer("", layer)], dtype=torch.long).to(terms.device, non_blocking=True)
    return spread.index_copy_(1, numbers, terms)


def _follows(intervention: Intervention, z: Tensor, layer: Layer, example: Example) -> bool:
    with torch.no_grad():
        here, there = (intervention.replacement(each, layer, example) for each in (z, 2 * z.flip(0) + 1))
    if torch.equal(here, there):
        return True
    z = z.clone().requires_grad_()
    try:
        with torch.enable_grad():
            weights = torch.linspace(1, 2, z.numel(), device=z.device).view(z.shape)
            (gradient,) = torch.autograd.grad(intervention.replacement(z, layer, example), z, weights)
    except (UserError, RuntimeError):
        return False
    return bool(gradient.any())
