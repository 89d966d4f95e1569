"""Turning `torch.compile` off for a while: a compiled graph does not notice hooks that were added after it was made."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ablation_hooks.errors import UserError

_lock, _stance = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def eager() -> Iterator[None]:
    """The setting is the whole program's, so it lasts until the last block of any thread ends."""
    global _users
    with _lock:
        if not _users:
            try:
                _stance.enter_context(torch.compiler.set_stance("force_eager"))
            except RuntimeError as error:
                raise UserError(
                    "Hooks cannot be added inside a compiled function. Put the `with` block around the call to it."
                ) from error
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _stance.close()
