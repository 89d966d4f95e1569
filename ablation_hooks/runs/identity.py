"""What a folder's results came from, and refusing to mix them with others."""

from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from ablation_hooks.errors import UserError

_LIBRARIES = ("ablation-hooks", "torch", "transformers", "peft", "datasets", "accelerate")


def library_versions() -> dict[str, str]:
    """A checkout runs without being installed, and a sweep without an adapter needs no peft."""
    return {library: next((each.version for each in distributions(name=library)), "none") for library in _LIBRARIES}


def refuse_differences(folder: Path, what: str, differences: Iterable[str]) -> None:
    if listed := "; ".join(differences):
        raise UserError(
            f"{folder} holds {what} that differs in {listed}. Repeat its settings, or choose another --out."
        )
