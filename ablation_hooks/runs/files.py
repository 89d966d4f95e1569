"""Stored files: written so that a kill leaves the old one or the new one, and read with their format checked."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from ablation_hooks.errors import UserError

PARTIAL = ".partial"
CURE = "Finished work is kept; fix that and run the same command again."

Keys = Mapping[str, Any]
"""The keys that a JSON object must have, each with its value's type, or with the `Keys` of its value."""


def write_atomically(path: Path, content: bytes) -> None:
    partial = _partial(path)
    try:
        _write(partial, content)
        partial.replace(path)
    except OSError as error:
        _discard(partial)
        raise UserError(f"Cannot write {path}: {error.strerror}. {CURE}") from error


def replace_together(files: Mapping[Path, bytes | Path], stale: Sequence[Path], before: Callable[[], None]) -> None:
    """Writes or moves in all `files` and deletes the `stale` ones, or on any error leaves all as they were.

    The last of `files` is the first to go and the last to come, so even after a kill it exists only beside all the
    others. `before` is called once the contents are on the disk, and nothing is replaced yet.
    """
    path = None
    try:
        with ExitStack() as undo:
            for path, content in files.items():
                undo.callback(_discard, _partial(path))
                _write(_partial(path), content)
            before()
            earlier = [path for path in (*reversed(list(files)), *stale) if os.path.lexists(path)]
            for path in earlier:
                undo.callback(path.rename(_partial(path, ".old")).replace, path)
            for path in files:
                undo.callback(_discard, _partial(path).rename(path))
            undo.pop_all()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. {CURE}") from error
    for path in earlier:
        _discard(_partial(path, ".old"))


def remove_leftovers(folder: Path, pattern: str) -> None:
    """What killed processes had half written of the files that match `pattern`."""
    name = PurePosixPath(pattern)
    for leftover in folder.glob(str(name.with_name(f".{name.name}.[0-9]*{PARTIAL}"))):
        _discard(leftover)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False).encode("utf-8", "replace") + b"\n")


def read_versioned(path: Path, newest: int, what: str, keys: Keys) -> dict[str, Any]:
    """A JSON object whose `format` is `newest` at most."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise _damaged(path, what, f"it is not valid JSON ({error})") from error
    require_keys(path, what, content, {"format": int})
    if (version := content["format"]) > newest:
        raise UserError(
            f"{path.parent} has format {version}; this release reads up to {newest}. Upgrade ablation-hooks."
        )
    require_keys(path, what, content, keys)
    return content


def require_keys(path: Path, what: str, content: Any, keys: Keys) -> None:
    if missing := list(_missing(content, keys)):
        more = f" and {len(missing) - 3} more" * (len(missing) > 3)
        raise _damaged(path, what, f"it has no valid {', '.join(missing[:3])}{more}")


def _missing(content: Any, keys: Keys) -> Iterator[str]:
    for key, kind in keys.items():
        nested = isinstance(kind, Mapping)
        if not (isinstance(content, dict) and key in content and isinstance(content[key], dict if nested else kind)):
            yield key
        elif nested:
            yield from (f"{key}.{inner}" for inner in _missing(content[key], kind))


def _damaged(path: Path, what: str, cause: str) -> UserError:
    return UserError(f"{path} is not {what}: {cause}. Restore it, or use another folder.")


def _partial(path: Path, mark: str = "") -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}{mark}{PARTIAL}")


def _write(path: Path, content: bytes | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.move(content, path)
        return
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
