"""A user's model without what `torch.compile` and Accelerate's mixed precision have wrapped around it."""

import copy
from typing import Any

from torch import nn

_COMPILED_MODULE, _COMPILED_FUNCTION, _BEFORE_AUTOCAST = "_orig_mod", "_torchdynamo_orig_callable", "_original_forward"


def plain(model: nn.Module) -> nn.Module:
    """`model` itself if nothing is wrapped, or else a copy that shares its weights."""
    if not any(map(_is_wrapped, model.modules())):
        return model
    copies: dict[int, Any] = {id(parameter): parameter for parameter in model.parameters()}
    result = _inside(copy.deepcopy(model, copies))
    for module in list(result.modules()):
        if _COMPILED_MODULE in module._modules:
            continue
        for name, child in list(module.named_children()):
            setattr(module, name, _inside(child))
        forward = vars(module).pop("forward", None)
        forward = vars(module).pop(_BEFORE_AUTOCAST, forward)
        # A copy of a compiled function would go on calling the original model.
        while hasattr(forward, _COMPILED_FUNCTION):
            forward = getattr(forward, _COMPILED_FUNCTION)
        if forward is not None and getattr(forward, "__func__", None) is not type(module).forward:
            module.forward = copy.deepcopy(forward, copies)
    return result


def _is_wrapped(module: nn.Module) -> bool:
    own = vars(module)
    return (
        _COMPILED_MODULE in module._modules
        or own.get("_compiled_call_impl") is not None
        or hasattr(own.get("forward"), _COMPILED_FUNCTION)
        or _BEFORE_AUTOCAST in own
    )


def _inside(module: Any) -> nn.Module:
    while _COMPILED_MODULE in module._modules:
        module = module._modules[_COMPILED_MODULE]
    return module
