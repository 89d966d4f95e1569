"""The form that a model's weights are in: their precision, whether they can be converted, and their digests."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
import xxhash
from accelerate.utils import align_module_device, has_offloaded_params
from torch import Tensor, nn

from ablation_hooks.digests import digest, tensor_digest
from ablation_hooks.modeling.pretrained import DTYPES


def weights_of(model: nn.Module) -> str:
    """Such as "fp32", "bf16" or "quantised bf16". The dtype is also that of the activations."""
    return "quantised " * is_quantised(model) + dtype_of(model)


def dtype_of(model: nn.Module) -> str:
    """The coarsest, where it has several."""
    found = {each.dtype for each in model.parameters()}
    return next((name for name in ("bf16", "fp16") if DTYPES[name] in found), "fp32")


def is_rounded(model: nn.Module) -> bool:
    """If so, its scores depend on the shape of the batch by more than fp32's rounding."""
    return weights_of(model) != "fp32"


def is_quantised(model: nn.Module) -> bool:
    return (
        bool(getattr(model, "is_quantized", False))
        or any(type(module).__module__.startswith("torch.ao.nn.quantized") for module in model.modules())
        or any(type(each) is not nn.Parameter or each.element_size() == 1 for each in model.parameters())
    )


def is_spread(model: nn.Module) -> bool:
    """Over several devices, or offloaded."""
    return len({each.device for each in model.parameters()}) > 1 or any(
        hasattr(module, "_hf_hook") for module in model.modules()
    )


def is_plain(model: nn.Module) -> bool:
    """In fp32 and on one device, so that the engine may multiply by its weights itself."""
    return not is_rounded(model) and not is_spread(model)


def converted(model: nn.Module, dtype: torch.dtype, device: torch.device) -> nn.Module:
    """A copy, made weight by weight so that no third one is ever held. Buffers keep their precision."""
    copies = {
        id(each): nn.Parameter(each.detach().to(device, dtype, copy=True), each.requires_grad)
        for each in model.parameters()
        if each.is_floating_point()
    }
    return copy.deepcopy(model, copies)


def weight_digests(model: nn.Module) -> Iterator[tuple[str, str]]:
    """By their keys in the state dict. Offloaded weights are fetched one module at a time."""
    for key, value in model.state_dict().items():
        if not getattr(value, "is_meta", False):
            yield key, _digest(value)
            continue
        path = key.rpartition(".")[0]
        while path and not has_offloaded_params(model.get_submodule(path)):
            path = path.rpartition(".")[0]
        with align_module_device(owner := model.get_submodule(path), torch.device("cpu")):
            own = _digest(owner.state_dict()[key.removeprefix(path).lstrip(".")])
        yield key, own


def _digest(value: Any) -> str:
    """A quantised layer's state may hold tuples, dtypes and tensors made of others."""
    if isinstance(value, tuple | list):
        return digest(*map(_digest, value))
    if not isinstance(value, Tensor):
        return digest(value)
    if hasattr(value, "__tensor_flatten__"):
        return _digest([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    if value.is_floating_point() and value.element_size() < 4:
        # As they are: a large embedding in fp32 would take gigabytes.
        stored = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return digest(tuple(value.shape), value.dtype, xxhash.xxh3_64_hexdigest(stored.data))
    return tensor_digest(value.dequantize() if value.is_quantized else value)
