"""Writing a file so that a kill at any moment leaves the old one or the new one."""

import os
from pathlib import Path

from ablation_hooks.hooks.errors import UserError

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Finished work is kept; mend that and run the same command again."
        ) from error
