"""`.ablate-COMMAND.json`: the files that a command wrote into a folder.

format  FORMAT
files   {name: [SHA-256, ...]}; a file has two digests only if a kill came while it was being replaced

Each command has its own list, so a report can be written beside a sweep that is still running.
"""

import hashlib
from pathlib import Path, PurePosixPath

from ablation_hooks.runs.files import read_versioned, write_json
from ablation_hooks.runs.unlisted import recognised

FORMAT = 1

Written = dict[str, list[str]]


def list_name(command: str) -> str:
    return f".ablate-{command.replace(' ', '-')}.json"


def read_written(folder: Path, command: str) -> Written:
    path = folder / list_name(command)
    if not path.exists():
        return {name: [sha256(folder / name)] for name in recognised(folder, command)}
    files = read_versioned(path, FORMAT, "a list of written files", {"files": dict})["files"]
    # Listed files get deleted, so a list must not reach out of its folder.
    return {name: digests for name, digests in files.items() if not {"/", ".."} & {*PurePosixPath(name).parts}}


def write_written(folder: Path, command: str, written: Written) -> None:
    write_json(folder / list_name(command), {"format": FORMAT, "files": dict(sorted(written.items()))})


def sha256(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
