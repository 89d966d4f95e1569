"""Keeping a hook right under gradient checkpointing, which runs a layer again during `backward()`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.autograd.function import BackwardCFunction

from ablation_hooks.errors import UserError


@contextmanager
def recomputed_alike(block: nn.Module) -> Iterator[Callable[[], bool]]:
    """For a hook in the layer `block`, which is to call the result each time, and do nothing where that is false.

    transformers' checkpointing is turned off in this layer, so `backward()` may come at any time. Other checkpointing
    cannot be turned off, and then `backward()` must come while the hook is there.
    """
    checkpointed = recomputed = 0

    def applies() -> bool:
        nonlocal checkpointed, recomputed
        if torch._C._current_graph_task_id() == -1:
            checkpointed += _will_be_recomputed()
            return True
        # Unless it was counted above, this is the backward pass of a forward pass that came before the hook.
        recomputed += bool(checkpointed)
        return bool(checkpointed)

    was_on = getattr(block, "gradient_checkpointing", False)
    if was_on:
        vars(block)["gradient_checkpointing"] = False
    try:
        yield applies
    finally:
        if was_on:
            vars(block)["gradient_checkpointing"] = True
    if checkpointed > recomputed:
        raise UserError(
            "The model ran under gradient checkpointing, so a backward() after the `with` block would run it again "
            "without the hook. Call backward() inside the block, or use torch.no_grad() if you need no gradient."
        )


def _will_be_recomputed() -> bool:
    """torch has no way to ask, so this looks for a checkpoint among the callers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if torch.is_grad_enabled() and frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            return True
        # Reentrant checkpointing, torch's or another library's, runs the layer inside an autograd function.
        context = frame.f_locals.get("ctx") if frame.f_code.co_varnames[:1] == ("ctx",) else None
        if isinstance(context, BackwardCFunction) and context.next_functions:
            return True
    return False
