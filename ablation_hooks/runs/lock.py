"""Keeping a second command out of a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ablation_hooks.errors import UserError

LOCK_FILE = ".lock"
# A killed command's other processes need a moment to notice.
_LOCK_SECONDS = 5


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process dies."""
    lock = FileLock(folder / LOCK_FILE)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=_LOCK_SECONDS)
    except Timeout as error:
        raise UserError(f"Another command is writing to {folder}. Wait for it, or choose another --out.") from error
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    try:
        yield
    finally:
        lock.release()
