"""Options as the fields of a dataclass, which are then also a command's flags and their help. Needs no torch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import fspath
from os.path import expanduser
from typing import Any, Self

from ablation_hooks.errors import UserError, unknown

DTYPES = ("auto", "fp32", "bf16")
LONGEST = 131_072
"""The limit of `--max-length`."""


@dataclass
class Options:
    """The checks pass over an option that is None."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From a function's keywords or a command's flags, among which None asks for the default."""
        known = cls.names()
        for name in options:
            if name not in known:
                raise unknown("option", name, known)
        given = {name: value for name, value in options.items() if value is not None}
        if "max_length" in given and whole("--max-length", given["max_length"], 8) > LONGEST:
            raise UserError(
                f"--max-length is {given['max_length']:,}, and the limit is {LONGEST:,} tokens. Give a smaller one."
            )
        return cls(**cls._with_defaults(given))

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.metadata]

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """For the defaults that depend on other options."""
        return given

    def flags(self, *chosen: str) -> dict[str, Any]:
        return {flag(name): getattr(self, name) for name in chosen}

    def _given(self, chosen: Iterable[str]) -> dict[str, Any]:
        return {name: value for name in chosen if (value := getattr(self, name)) is not None}

    def _as_paths(self, *chosen: str) -> None:
        for name, value in self._given(chosen).items():
            # A shell leaves the tilde in --out=~/runs.
            setattr(self, name, expanduser(value) if name == "out" else fspath(value))  # noqa: PTH111

    def _as_lists(self, *chosen: str) -> None:
        for name, value in self._given(chosen).items():
            setattr(self, name, names(value))

    def _check_whole(self, **least: int) -> None:
        for name, value in self._given(least).items():
            setattr(self, name, whole(flag(name), value, least[name]))

    def _check_positive(self, *chosen: str) -> None:
        for name, value in self._given(chosen).items():
            if not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise UserError(f"{flag(name)} is {value!r}. Give a number above 0.")

    def _check_choices(self, **choices: Sequence[str]) -> None:
        for name, value in self._given(choices).items():
            for each in value if isinstance(value, list) else [value]:
                if each not in choices[name]:
                    raise unknown(name, each, choices[name])


def option(default: Any, metavar: str, help: str, **argparse: Any) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, **argparse})


def switch(help: str) -> Any:
    return field(default=False, metadata={"help": help, "action": "store_true", "default": None})


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def names(value: str | Iterable[str]) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else (part for entry in value for part in entry.split(","))
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


def whole(flag: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{flag} is {value!r}. Give a whole number, {least} or more.")
    return int(value)
