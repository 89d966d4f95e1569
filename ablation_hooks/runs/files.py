"""Stored files: written so that a kill leaves the old one or the new one, and read with their format checked."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ablation_hooks.errors import UserError, first_line

PARTIAL = ".partial"
_CURE = "Finished work is kept; mend that and run the same command again."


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
        with suppress(OSError):
            partial.unlink()
        raise UserError(f"Cannot write {path}: {error.strerror}. {_CURE}") from error


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A draft, which takes the folder's place when the block ends without an error."""
    draft = folder.with_name(f".{folder.name}{PARTIAL}")
    try:
        shutil.rmtree(draft, ignore_errors=True)
        yield draft
        # safetensors ignores the umask, which would shut the user's group out of the weights alone.
        for weights in draft.glob("*.safetensors"):
            with suppress(OSError):  # Some shared disks have no modes.
                weights.chmod(draft.stat().st_mode & 0o666)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {folder}: {first_line(error)}. {_CURE}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False).encode("utf-8", "replace") + b"\n")


def read_versioned(path: Path, newest: int, what: str) -> dict[str, Any]:
    """A JSON object whose `format` is `newest` at most."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is not {what} ({error!r}). Restore it, or use another folder.") from error
    if version > newest:
        raise UserError(
            f"{path.parent} has format {version}; this release reads up to {newest}. Upgrade ablation-hooks."
        )
    return content
