"""Counts, without a GPU, what one unit of a default sweep asks of one: mBERT, 48 examples, 301 conditions.

The model is on the meta device, so nothing is computed. Each operation that writes a tensor counts as one kernel. The
traffic is the bytes that the others than products and attention read and write, with no help from a cache.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from gpu import encoder, flops_of_token_layer, lengths, token_layers
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ablation_hooks.conditions import NO_HEADS, grid_conditions
from ablation_hooks.engine.examples import Example, Tokenized
from ablation_hooks.engine.executor import Scores
from ablation_hooks.engine.fused.executor import Fused
from ablation_hooks.engine.fused.packed import Packed
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.runner import Runner
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.modeling.sites import layout_of
from ablation_hooks.plugins import catalogue
from ablation_hooks.runtime.devices import unit_size
from ablation_hooks.tasks.classification import Logits

_LEFT_OPERAND = {"mm": 0, "bmm": 0, "addmm": 1}
_NO_KERNEL = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view"}
_GATHERS = {"index", "index_select", "gather", "embedding"}


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: Counter[str] = Counter()
        self.traffic = self.flops = self.waits = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        read = [each for each in tree_leaves(args) if isinstance(each, Tensor) and each.is_meta]
        if read and (name == "_local_scalar_dense" or kwargs.get("device") == torch.device("cpu")):
            self.waits += 1
            return False if name == "_local_scalar_dense" else torch.zeros(read[0].shape, dtype=read[0].dtype)
        result = function(*args, **kwargs)
        written = [each for each in tree_leaves(result) if isinstance(each, Tensor) and each.is_meta]
        if written and not function.is_view and name not in _NO_KERNEL:
            self.kernels[name] += 1
            if name in _LEFT_OPERAND:
                self.flops += 2 * result.numel() * args[_LEFT_OPERAND[name]].shape[-1]
            else:
                read = [result, *read[1:]] if name in _GATHERS else read
                self.traffic += sum(each.nbytes for each in [*read, *written])
        return result


class OneKernelAttention(TorchFunctionMode):
    """On the meta device, torch would spell out what is one kernel on a GPU."""

    def __init__(self, counting: Counting) -> None:
        super().__init__()
        self._counting = counting

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not F.scaled_dot_product_attention:
            return function(*args, **(kwargs or {}))
        self._counting.kernels["attention"] += 1
        return args[0].new_empty(args[0].transpose(1, 2).shape).transpose(1, 2)


class _WithCloseCalls(Logits):
    share = 0.0

    def decision_gap(self, examples: Sequence[Example], scores: Scores) -> Tensor:
        is_close = torch.rand(len(examples), generator=torch.Generator().manual_seed(0)) < self.share
        return torch.where(is_close, 0, torch.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--close", type=float, default=0.02, help="the share of pairs that is computed again in fp32")
    parser.add_argument("--dtype", choices=["auto", "bf16"], default="auto")
    options, device = parser.parse_args(), torch.device("meta")
    layout = layout_of(model := encoder())
    task = _WithCloseCalls(SimpleNamespace(model=model))  # type: ignore[arg-type]
    task.share, sizes = options.close, lengths(unit_size(device))
    Fused.fits(model)  # What is found out by running the model is kept, and cannot be found out on meta tensors.
    model.to(device)
    grids = [each for grid in ("single", "all-but-one", "layer") for each in grid_conditions(grid, layout)]
    tokens = ({"input_ids": torch.ones(size, dtype=torch.long)} for size in sizes)
    examples = [Example("en", item, [Tokenized(own)]) for item, own in enumerate(tokens)]
    runner = Runner(Packed(task), "fp16") if options.dtype == "auto" else Runner(Fused(task), "bf16")
    intervention = Intervention(catalogue(()).get(Hook, "zero"), layout, {}, 0)
    with Counting() as counting, OneKernelAttention(counting):
        runner.results(examples, [[NO_HEADS, *grids]] * len(examples), intervention)
    needed, each = (
        sum(sizes) * token_layers([own.name for own in grids], len(layout)),
        flops_of_token_layer(model.config),
    )
    print(f"{len(examples)} examples of {sum(sizes):,} tokens, {len(grids) + 1} conditions, {runner.executor.name}.")
    print(f"Products: {counting.flops / 1e12:.1f} TFLOP, of which a sweep needs {needed * each / 1e12:.1f}.")
    print(f"Kernels: {counting.kernels.total():,} (target: 5,000). Waits for the device: {counting.waits}.")
    print(f"Traffic: {counting.traffic / needed / 1e3:.1f} KB for each {each / 1e6:.0f} MFLOP needed (target: 70).")
    print(", ".join(f"{name} {count:,}" for name, count in counting.kernels.most_common(10)))


if __name__ == "__main__":
    main()
