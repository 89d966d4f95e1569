"""Drawing a model's rounding errors anew: an ablation of every head that changes only the last digit of `z`."""

from dataclasses import replace

import torch
from torch import Tensor

from ablation_hooks.conditions import Condition, Layout
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.hooks.registry import Hook

_RELATIVE_ERROR = {"bf16": 2.0**-8, "fp16": 2.0**-11}


def every_head(layout: Layout) -> Condition:
    return Condition("rounding", {layer: tuple(heads) for layer, heads in layout.items() if heads})


def dithered(intervention: Intervention, draw: int, precision: str = "bf16") -> Intervention:
    """An ablation of any size rounds everything above it anew. This one does nothing else."""

    def dither(z: Tensor, site: object) -> Tensor:
        return z * (1 + _RELATIVE_ERROR[precision] * (2 * torch.rand(z.shape) - 1)).to(z.device)

    return replace(intervention, hook=Hook.of(dither), prepared={}, seed=draw)
