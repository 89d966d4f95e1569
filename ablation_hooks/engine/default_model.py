"""The model of a command that names none. A folder keeps the default that it was begun under, so that it resumes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ablation_hooks.engine.settings import DEFAULT_MODEL
from ablation_hooks.runs import manifest, store

KEY = "default_model"
# The default of the releases that did not record theirs.
_UNRECORDED = "mbert-nli-en"


def recorded_default(stored: Mapping[str, Any]) -> str:
    """`stored` is the manifest of a run or of a study."""
    return stored.get(KEY, _UNRECORDED)


def default_of_run(folder: Path) -> str:
    if (folder / manifest.FILE_NAME).is_file():
        return recorded_default(manifest.read_manifest(folder))
    return DEFAULT_MODEL


def default_of_pruning(folder: Path, run: str | None) -> str:
    """A new pruning that takes its scores from a run needs that run's model."""
    if (folder / store.FILE_NAME).is_file():
        return recorded_default(store.Store.read(folder, "prune").manifest)
    return default_of_run(Path(run)) if run else DEFAULT_MODEL
