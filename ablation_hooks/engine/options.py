"""Options as the fields of a dataclass, which are then also a command's flags and their help."""

from collections.abc import Iterable
from dataclasses import field
from numbers import Integral
from typing import Any

from ablation_hooks.hooks.errors import UserError


def option(default: Any, metavar: str, help: str, **argparse: Any) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, **argparse})


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def names(value: str | Iterable[str]) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else (part for entry in value for part in entry.split(","))
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


def whole(flag: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{flag} is {value!r}. Give a whole number, {least} or more.")
    return int(value)
