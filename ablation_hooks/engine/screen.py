"""Gradient screening (attribution patching): estimating every single head's effect, and computing only some exactly.

It serves a classifier on the fused executor.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ablation_hooks.conditions import Layer
from ablation_hooks.digests import seed_of
from ablation_hooks.engine.examples import Example
from ablation_hooks.engine.executor import Pair, Scores
from ablation_hooks.engine.fused.executor import Fused, FusedPass
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.runner import Results, Runner
from ablation_hooks.errors import UserError

AUDIT_RATE = 0.02

# Fitted on XNLI validation with mBERT; docs/speed.md has the method.
_ALLOWANCE, _POWER, _FLOOR, _LARGE = 1.2, 1.15, 0.005, 0.6


class Estimates(NamedTuple):
    """Both are `[example, layer, head, ...]`, by the heads' original numbers."""

    logits: Tensor
    uncertain: Tensor


def screening(runner: Runner, example: Example, intervention: Intervention) -> Runner:
    """Around `runner`; or `runner` itself, with a warning, where the estimates cannot be had."""
    if any(layer.kind == "mlp" for layer in intervention.layout):
        cause = "The screen cannot serve a command that ablates MLP blocks"
    elif not isinstance(runner.executor, Fused):
        cause = "The screen needs the fused executor of the BERT family, and fp32 weights"
    elif not _is_differentiable(runner.executor.begin([example], intervention, "fp32")):
        cause = f"The hook {intervention.hook.name!r} is not differentiable"
    else:
        return Screen(runner.executor, runner.precision)
    warnings.warn(f"{cause}, so every pair is computed exactly.", stacklevel=2)
    return runner


class Screen(Runner):
    executor: Fused

    def _results(self, examples: Sequence[Example], pairs: Sequence[Pair], intervention: Intervention) -> Results:
        singles = [
            (place, pair.example, layer.number, heads[0])
            for place, pair in enumerate(pairs)
            if pair.condition.grid == "single"
            for layer, heads in pair.condition.heads.items()
        ]
        begun = self.executor.begin(examples, intervention, self.precision, gradients=bool(singles))
        logits = torch.full_like(begun.baseline["logits"][[pair.example for pair in pairs]], torch.nan)
        _, _, exact, probability = Results.computed(estimates := Scores(logits=logits))
        if singles:
            place, example, layer, head = torch.tensor(singles).T
            estimated, uncertain = (each.cpu() for each in estimate(begun))
            audit = torch.stack([audited(each, intervention.seed, uncertain.shape[1:]) for each in examples])
            # A fork in the last layer costs one position.
            certain = uncertain[example, layer, head] | (layer == uncertain.shape[1] - 1)
            logits[place], exact[place] = estimated[example, layer, head], certain | audit[example, layer, head]
            probability[place] = torch.where(certain, 1.0, AUDIT_RATE)
        computed = [pair for pair, own in zip(pairs, exact.tolist(), strict=True) if own]
        scores = estimates.updated(exact, self.settled(begun, computed)) if computed else estimates
        return Results(scores, estimates, exact, probability)


def estimate(begun: FusedPass) -> Estimates:
    """One backward pass for each label but the predicted one gives every head's effect on the margin to that label.

    An estimate is a sum over tokens. Where large terms cancel, the sum is small but the error is not, so the allowance
    for error grows with the terms' sizes. Very large terms make a pair uncertain whatever its margin: their error
    would blur the mean log-probabilities.
    """
    logits = begun.differentiable["logits"]
    ranked, labels = logits.detach().sort(dim=1, descending=True)
    with torch.enable_grad():
        leads = (logits.gather(1, labels[:, 1:]) - logits.gather(1, labels[:, :1])).unbind(dim=1)
    shift, size = (torch.stack(each, dim=3) for each in zip(*map(begun.attributions, leads), strict=True))
    ranked = ranked[:, None, None]
    margin = ranked[..., :1] - ranked[..., 1:]
    # Written so that a NaN counts as uncertain, and is computed.
    uncertain = ~((shift + _ALLOWANCE * size**_POWER + _FLOOR < margin) & (size < _LARGE)).all(dim=3)
    shifted = ranked + torch.nn.functional.pad(shift, (1, 0))
    return Estimates(shifted.gather(3, labels.argsort(dim=1)[:, None, None].expand_as(shifted)), uncertain)


def audited(example: Example, seed: int, shape: tuple[int, ...]) -> Tensor:
    """Which of an example's heads the audit takes, `[layer, head]`: drawn afresh for each language and item."""
    generator = np.random.default_rng(seed_of(seed, "audit", example.language, example.item))
    return torch.from_numpy(generator.random(tuple(shape)) < AUDIT_RATE)


def _is_differentiable(begun: FusedPass) -> bool:
    """Whether autograd follows the hook in every layer that is estimated. One that ignores `z` counts."""

    def follows(z: Tensor, layer: Layer) -> bool:
        def hook(z: Tensor) -> Tensor:
            return begun.intervention.replacement(z, layer, *begun.trace.sequences[0])

        with torch.no_grad():
            if torch.equal(hook(z), hook(2 * z.flip(0) + 1)):
                return True
        z, weights = z.clone().requires_grad_(), torch.linspace(1, 2, z.numel(), device=z.device).view(z.shape)
        try:
            with torch.enable_grad():
                return bool(torch.autograd.grad(hook(z), z, weights)[0].any())
        except (UserError, RuntimeError):
            return False

    return all(follows(z, Layer("", number)) for number, z in enumerate(begun.trace.z[:-1]) if z.numel())
