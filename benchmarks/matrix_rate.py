"""How long a path's matrix products would take at the device's best rate for their precision."""

import time
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ablation_hooks.engine.linear import Matmul

# Where each product has its left operand.
_LEFT = {"mm": 0, "bmm": 0, "_int_mm": 0, "_linear_pointwise": 0, "linear": 0, "addmm": 1}


class _Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[torch.dtype] = Counter()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if (place := _LEFT.get(function.overloadpacket.__name__)) is not None:
            self.operations[args[place].dtype] += 2 * result.numel() * args[place].shape[-1]
        return result


def ideal_seconds(work: Callable[[], object], device: torch.device) -> float:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The count would miss the work of a sweep's other threads.
    with _Counting() as counting:
        work()
    torch.set_num_threads(threads)
    return sum(count / best_rate(dtype, device) for dtype, count in counting.operations.items())


@cache
def best_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Operations a second, on the shape of mBERT's feed-forward product, by the fastest kernel at hand."""
    rows, layer = 1024 if device.type == "cpu" else 65536, torch.nn.Linear(768, 3072, device=device)
    tokens, weight = (9 * torch.randn(rows, 768, device=device)).to(dtype), (100 * layer.weight.detach()).to(dtype)
    kernels: list[Callable[[], Tensor]] = [
        lambda: (torch._int_mm if dtype == torch.int8 else torch.mm)(tokens, weight.T)
    ]
    product = Matmul.of(layer)
    if own := {torch.float32: product.exact, torch.bfloat16: product.in_bf16}.get(dtype):
        kernels.append(lambda: own(tokens))
    return 2 * rows * weight.numel() / min(_seconds(kernel) for kernel in kernels for _ in range(30))


def _seconds(kernel: Callable[[], Tensor]) -> float:
    start = time.perf_counter()
    kernel()[0, 0].item()
    return time.perf_counter() - start
