"""Copies that cost nothing until they are written to, since a hook is handed large tensors at every call."""

import threading
from collections.abc import Mapping

import torch
from torch import Tensor

# A tensor's first lazy copy changes how it owns its memory.
_lock = threading.Lock()


def lazy_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    with _lock:
        return {name: _lazy_copy(tensor) for name, tensor in tensors.items()}


def _lazy_copy(tensor: Tensor) -> Tensor:
    if tensor.device.type not in ("cpu", "cuda"):
        return tensor.clone()
    # Memory that torch only borrows, as from a file's bytes, cannot be shared in this way.
    if not tensor.untyped_storage().resizable():
        tensor.data = tensor.clone()
    return torch._lazy_clone(tensor)
