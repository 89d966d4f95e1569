"""Ablate attention heads, sweep them over languages, and analyse the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ablation_hooks.hooks.errors import UserError as UserError
    from ablation_hooks.runs.run import load_run as load_run

# Imported on first use: `ablate --help` and the analysis must not wait for torch.
_HOMES = {
    "UserError": "hooks.errors",
    "load_run": "runs.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
