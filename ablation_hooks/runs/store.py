"""A study's folder: `study.json`, and under `kept/` the arrays that were costly to compute. No pickle."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ablation_hooks.errors import UserError
from ablation_hooks.runs.files import read_versioned, write_atomically, write_json
from ablation_hooks.runs.identity import refuse_differences

FORMAT = 1
FILE_NAME = "study.json"
_KEPT = "kept"

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Store:
    """`manifest` is `study.json`:

    format      FORMAT
    command     the command that wrote the folder, such as "winograd"
    identity    what the kept arrays depend on: {what a user would call it: a setting or a fingerprint}
    precisions  those in which arrays were computed, where they can differ from piece to piece
    ...         whatever else the command notes, such as its latest settings and the libraries' versions
    """

    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, command: str) -> "Store":
        if not (folder / FILE_NAME).is_file():
            raise UserError(f"{folder} holds no {FILE_NAME}. Name the --out folder of an `ablate {command}`.")
        manifest = read_versioned(folder / FILE_NAME, FORMAT, "a study's manifest", {"command": str, "identity": dict})
        if command != manifest["command"]:
            raise UserError(f"{folder} was written by `ablate {manifest['command']}`. Choose another folder.")
        return cls(folder, manifest)

    @classmethod
    def open(cls, folder: Path, command: str, identity: Mapping[str, Any], notes: Mapping[str, Any]) -> "Store":
        """Begins the folder, or goes on with it if its arrays come from the same `identity`. Claim the folder first."""
        wanted = json.loads(json.dumps({"format": FORMAT, "command": command, "identity": identity, **notes}))
        has_results = any((folder / _KEPT).rglob("*.safetensors"))
        if has_results or (folder / FILE_NAME).exists():
            earlier = cls.read(folder, command).manifest
            was, now = earlier["identity"], wanted["identity"]
            # An option is named with its values; a fingerprint would tell nobody anything.
            differences = [
                f"{name} ({was.get(name)} there, {now.get(name)} now)" if name.startswith("--") else name
                for name in was | now
                if was.get(name) != now.get(name)
            ]
            refuse_differences(folder, "a study", differences if has_results else ())
            if has_results and "precisions" in earlier:
                wanted["precisions"] = earlier["precisions"]
        write_json(folder / FILE_NAME, wanted)
        return cls(folder, wanted)

    def note_precision(self, precision: str) -> None:
        """Call it under the lock, before arrays in that precision are put."""
        if precision not in (used := self.manifest.setdefault("precisions", [])):
            used.append(precision)
            write_json(self.folder / FILE_NAME, self.manifest)

    def get(self, name: str) -> Arrays | None:
        """None for what is missing or damaged. `name` may hold slashes, and never a user's text."""
        path = self._path(name)
        try:
            return load(path.read_bytes())
        except FileNotFoundError:
            return None
        except SafetensorError:
            warnings.warn(f"{path} is damaged, and counts as not computed.", stacklevel=2)
            return None

    def put(self, name: str, arrays: Arrays) -> None:
        # safetensors stores an array's memory as it lies, which would scramble a transposed one.
        write_atomically(self._path(name), save({key: np.array(value, order="C") for key, value in arrays.items()}))

    def _path(self, name: str) -> Path:
        return self.folder / _KEPT / f"{name}.safetensors"
