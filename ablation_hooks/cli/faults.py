"""Advice for faults of the machine, which can strike any command at any point."""

import errno
import sys

from ablation_hooks.errors import one_line

_KEPT = "Finished work is kept"
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
# safetensors and torch.save report the system's error in their own exceptions.
_FULL_DISK = ("No space left on device", "quota exceeded", "File too large", "file write failed", "unexpected pos")


def advice_for(error: Exception) -> str | None:
    """None for what may be a bug, whose traceback is worth having."""
    torch = sys.modules.get("torch")
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        return (
            f"Cannot use {error.filename or 'a file'}: {error.strerror}. {_KEPT}; fix that and run the command again."
        )
    if any(sign in str(error) for sign in _FULL_DISK):
        return f"The disk is full. {_KEPT}; make room and run the same command again."
    if isinstance(error, MemoryError | getattr(torch, "OutOfMemoryError", MemoryError)) or "allocate memory" in str(
        error
    ):
        return (
            f"The memory ran out. {_KEPT}. Free the device, start fewer processes, or take a smaller model; lower "
            "--max-length or --batch-size where the command has them."
        )
    if torch and isinstance(error, torch.distributed.DistError):
        return f"Lost the other processes ({one_line(error)}). {_KEPT}; the same command goes on from there."
    return None
