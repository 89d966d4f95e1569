"""Arrays in a safetensors file that also says, in JSON, what they are. So the file can travel without its folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ablation_hooks.errors import UserError
from ablation_hooks.runs.files import write_atomically
from ablation_hooks.runs.store import Arrays

FORMAT = 1
_KEY = "ablation-hooks"


def write_described(path: Path, kind: str, arrays: Arrays, description: Mapping[str, Any]) -> None:
    """Replaces only a file of the same kind."""
    if path.exists():
        try:
            read_described(path, kind)
        except UserError as error:
            raise UserError(f"{path} exists, and holds no {kind}. Move it, or save under another name.") from error
    metadata = {_KEY: json.dumps({"format": FORMAT, "kind": kind, **description})}
    write_atomically(path, save({name: np.array(array, order="C") for name, array in arrays.items()}, metadata))


def read_described(path: Path, kind: str) -> tuple[Arrays, dict[str, Any]]:
    cure = "Name the --out folder of a finished `ablate language-id`."
    if not path.is_file():
        raise UserError(f"Found no {path}. {cure}")
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads(file.metadata()[_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, found = int(description.pop("format")), description.pop("kind")
    except (SafetensorError, OSError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is damaged, or holds no {kind}. {cure}") from error
    if version > FORMAT:
        raise UserError(f"{path} has format {version}; this release reads up to {FORMAT}. Upgrade ablation-hooks.")
    if found != kind:
        raise UserError(f"{path} holds no {kind}. {cure}")
    return arrays, description
