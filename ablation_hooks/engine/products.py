"""A linear layer's matrix product: in fp32, or in a faster precision around the baseline.

An ablated copy stays close to the baseline, whose product is known in fp32. So only the difference is rounded,
`W x = W x0 + W (x - x0)`, and the error is a small share of the head's effect, not of the activations.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablation_hooks.engine.packing import Shapes, joined, unpack

_TINY = 1e-30
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Anchor(NamedTuple):
    """A product's input and output in the baseline pass, for each token."""

    input: Tensor
    output: Tensor


class Product:
    def __init__(self, modules: Sequence[nn.Linear]) -> None:
        self.weight = joined([module.weight.detach() for module in modules])
        self.bias = joined([module.bias.detach() for module in modules])

    def exact(self, tokens: Tensor) -> Tensor:
        if tokens.device.type == "cpu" and _HAS_ONEDNN:
            return _OneDnnLinear.apply(tokens, self.weight, self.bias)
        return F.linear(tokens, self.weight, self.bias)

    def near(self, tokens: Tensor, anchors: Sequence[Anchor], shapes: Shapes, precision: str) -> Tensor:
        """`anchors` has one entry for each example."""
        change = torch.empty_like(tokens)
        for rows, out, anchor in zip(unpack(tokens, shapes), unpack(change, shapes), anchors, strict=True):
            torch.sub(rows, anchor.input, out=out)
        if precision == "bf16":
            product = F.linear(change.bfloat16(), self._bf16).float()
            for rows, anchor in zip(unpack(product, shapes), anchors, strict=True):
                rows.add_(anchor.output)
            return product
        weight, output_steps = self._int8
        steps = _rounded_in_place(change)
        product = torch._int_mm(change.to(torch.int8), weight.T).float().mul_(output_steps)
        for rows, step, anchor in zip(unpack(product, shapes), unpack(steps, shapes), anchors, strict=True):
            torch.addcmul(anchor.output, rows, step, out=rows)
        return product

    @cached_property
    def _bf16(self) -> Tensor:
        return self.weight.bfloat16()

    @cached_property
    def _int8(self) -> tuple[Tensor, Tensor]:
        weight = self.weight.clone()
        steps = _rounded_in_place(weight)
        return weight.to(torch.int8), steps[:, 0]


class _OneDnnLinear(torch.autograd.Function):
    """torch hands fp32 products to MKL, which runs at half of oneDNN's rate on AMD's CPUs. The weight is a constant."""

    @staticmethod
    def forward(context: Any, tokens: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(tokens, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _OneDnnLinear.apply(gradient, context.weight.T, None), None, None


def _rounded_in_place(rows: Tensor) -> Tensor:
    """Turns each row into whole numbers within ±127, and returns what one stands for, `[row, 1]`."""
    steps = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True)).div_(127).clamp_(min=_TINY)
    rows.mul_(steps.reciprocal()).round_()
    return steps
