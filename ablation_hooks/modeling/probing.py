"""Running a user's model on a made-up input, and leaving no trace of that."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ablation_hooks.runtime.eager import eager

# Their hooks gather or place weights, so a model cannot run without them.
_LIBRARIES = ("torch", "transformers", "accelerate", "deepspeed", "peft", "compressed_tensors")


def is_weighted(module: nn.Module) -> bool:
    """A linear layer of any make (quantised, or under an adapter), an embedding, a router or a bank of experts."""
    if hasattr(module, "in_features") or hasattr(module, "qweight") or hasattr(module, "base_layer"):
        return True
    has_matrix = any(each.dim() > 1 for each in module.parameters(recurse=False))
    return has_matrix and not any(True for child in module.children() for _ in child.parameters())


def outer_modules(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """With their paths, and without the insides of weighted modules, which adapters and quantisers rearrange."""
    yield path, module
    for name, child in () if is_weighted(module) else module._modules.items():
        if child is not None:
            yield from outer_modules(child, f"{path}.{name}".lstrip("."))


def made_up_tokens(model: Any, rows: int, length: int) -> Tensor:
    """From the middle of the vocabulary, since special tokens lie at its ends."""
    size = getattr(model.config.get_text_config(), "vocab_size", None) or 64
    ids = size // 3 + torch.arange(rows * length).view(rows, length) % max(size // 3, 1)
    # Accelerate's hooks move an offloaded model's inputs.
    return ids if model.device.type == "meta" else ids.to(model.device)


@contextmanager
def probing(model: Any) -> Iterator[None]:
    """Without dropout, gradients, compiled code or the caller's hooks. Modules and generators get their states back."""
    devices = {each.device.index for each in model.parameters() if each.device.type == "cuda"}
    with ExitStack() as restore:
        for context in (eager(), torch.no_grad(), torch.random.fork_rng(devices, device_type="cuda")):
            restore.enter_context(context)
        # BigBird, for one, swaps its attention modules for good when it sees a short input.
        for module in {module for _, module in outer_modules(model) if not is_weighted(module)}:
            for state in (vars(module), module._modules, module._buffers):
                restore.callback(_reset, state, dict(state))
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
            module.training = False
            for hooks in (module._forward_pre_hooks, module._forward_hooks):
                restore.callback(_reset, hooks, dict(hooks))
                _reset(hooks, {key: hook for key, hook in hooks.items() if _is_a_library_s(hook)})
            # FlashAttention and its like are opaque kernels.
            config = vars(module).get("config")
            if (kernel := getattr(config, "_attn_implementation_internal", None)) not in (None, "eager", "sdpa"):
                restore.callback(setattr, config, "_attn_implementation_internal", kernel)
                config._attn_implementation_internal = "eager"
        yield


def _reset(state: Any, contents: dict[Any, Any]) -> None:
    if list(state) != list(contents):
        state.clear()
    state.update(contents)


def _is_a_library_s(hook: Any) -> bool:
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).partition(".")[0] in _LIBRARIES
