"""A sweep's options: the keywords of `sweep`, the flags of `ablate run`, and their help. Needs no torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from os import PathLike, fspath
from typing import Any

from ablation_hooks.hooks.errors import UserError, unknown
from ablation_hooks.hooks.heads import GRIDS

DEFAULT_MODEL = "mbert-nli-en"
MODES = ("exact", "screened")
DTYPES = ("auto", "fp32", "bf16")


def _option(default: Any, metavar: str, help: str, **flag: Any) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, **flag})


@dataclass
class Settings:
    """A list may also be given as one string with commas."""

    task: str = _option("xnli", "NAME", "the task (default: xnli)")
    data: str | None = _option(None, "PATH", "a folder in the layout of the task's data set (default: from the hub)")
    split: str = _option("test", "NAME", "the split (default: test)")
    languages: Sequence[str] = _option((), "en,de", "language codes (default: all that the data has)")
    limit: int | None = _option(None, "N", "examples in each language, drawn by the seed (default: all)", type=int)
    seed: int = _option(0, "N", "of the sample, the audit and the hooks (default: 0)", type=int)
    max_length: int = _option(128, "N", "tokens to which an example is cut (default: 128)", type=int)
    label_order: Sequence[str] = _option((), "A,B,C", "the model's outputs, for a checkpoint without label names")
    grid: Sequence[str] = _option(
        (), "GRIDS", "any of single,all-but-one,layer, or none (default: all three, or none with --heads)"
    )
    heads: Sequence[str] = _option((), "L3H10+L4H2", "one more condition; repeatable", action="append")
    hook: str = _option("zero", "NAME", "what an ablated head puts out; see `ablate list` (default: zero)")
    plugins: Sequence[str] = _option((), "DIR", "a folder of hook files besides ./plugins; repeatable", action="append")
    mode: str = _option(
        "exact", "exact|screened", "screened computes a head exactly only where it might change the prediction"
    )
    dtype: str = _option(
        "auto", "auto|fp32|bf16", "auto takes the device's fast arithmetic, and fp32 again for close calls"
    )
    out: str | None = _option(None, "DIR", "the run's folder; the same command again resumes (default: under runs/)")

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Settings":
        names = [option.name for option in fields(cls)]
        for name in options:
            if name not in names:
                raise unknown("option", name, names)
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        self.data, self.out = (None if path is None else fspath(path) for path in (self.data, self.out))
        folders = [self.plugins] if isinstance(self.plugins, str | PathLike) else self.plugins
        self.plugins = [fspath(folder) for folder in folders]
        self.languages = _names(self.languages)
        self.label_order = _names(self.label_order)
        conditions = [self.heads] if isinstance(self.heads, str) else self.heads
        self.heads = _names(heads if isinstance(heads, str) else "+".join(heads) for heads in conditions)
        self.grid = [grid.lower() for grid in _names(self.grid)] or (["none"] if self.heads else list(GRIDS))
        for kind, chosen, choices in [
            ("grid", self.grid, [*GRIDS, "none"]),
            ("mode", [self.mode], MODES),
            ("dtype", [self.dtype], DTYPES),
        ]:
            for name in chosen:
                if name not in choices:
                    raise unknown(kind, name, choices)
        self.seed = _whole("--seed", self.seed, 0)
        self.max_length = _whole("--max-length", self.max_length, 8)
        self.limit = None if self.limit is None else _whole("--limit", self.limit, 1)


def _names(value: str | Iterable[str]) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else (part for entry in value for part in entry.split(","))
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


def _whole(flag: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{flag} is {value!r}. Give a whole number, {least} or more.")
    return int(value)
