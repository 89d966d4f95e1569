"""A 16-bit model's output layer, with its result in fp32.

In bf16 a logit near 20 is a multiple of 0.125, which would be most of the noise in a log-probability.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

SIXTEEN_BITS = (torch.bfloat16, torch.float16)


def unrounded_linear(tokens: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The kernels add in fp32, so a second product gives what the first one's rounding lost. No weight is copied."""
    rows = tokens.reshape(-1, tokens.shape[-1])
    rounded = rows @ weight.T
    result = rounded.float().add_(rounded.addmm_(rows, weight.T, beta=-1)).view(*tokens.shape[:-1], -1)
    return result if bias is None else result.add_(bias)


@contextmanager
def unrounded_logits(model: Any) -> Iterator[None]:
    classifier = getattr(model, "classifier", None) or getattr(model, "score", None)
    head: Any = model.get_output_embeddings() or getattr(classifier, "out_proj", classifier)
    is_plain = type(head) is nn.Linear and type(head.weight) is nn.Parameter and head.weight.dtype in SIXTEEN_BITS
    # Accelerate's `forward` fetches an offloaded weight, and then calls that one.
    name = "_old_forward" if hasattr(head, "_old_forward") else "forward"
    if not is_plain or (name == "forward" and name in vars(head)):
        yield
        return
    before = vars(head).get(name)
    vars(head)[name] = lambda tokens: unrounded_linear(tokens, head.weight, head.bias)
    try:
        yield
    finally:
        del vars(head)[name]
        vars(head).update({name: before} if before else {})
