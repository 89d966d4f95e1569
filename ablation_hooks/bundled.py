"""Where the built-in plugins, tasks and adapters lie."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """`plugins`, `tasks` or `models`: inside the wheel, or at the top of the checkout in an editable install."""
    inside = _PACKAGE / "shipped"
    return (inside if inside.is_dir() else _PACKAGE.parent) / folder


def bundled_models() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(shipped("models").glob("*/adapter_config.json"))}
