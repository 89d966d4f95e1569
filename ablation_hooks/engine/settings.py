"""A sweep's options: the keywords of `sweep`, the flags of `ablate run`, and their help. Needs no torch."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike, fspath
from typing import Any

from ablation_hooks.engine.options import flag, names, option, whole
from ablation_hooks.hooks.errors import UserError, unknown
from ablation_hooks.hooks.heads import GRIDS

DEFAULT_MODEL = "mbert-nli-en"
MODES = ("exact", "screened")
DTYPES = ("auto", "fp32", "bf16")
HARNESS = "lm-eval:"
# The harness's tasks choose their own split, and its prompts are as long as the model allows.
_HARNESS_DEFAULTS = {"split": "", "max_length": sys.maxsize}


@dataclass
class Settings:
    """A list may also be given as one string with commas."""

    task: str = option("xnli", "NAME", "the task (default: xnli), or lm-eval:NAME,... for the harness's tasks")
    data: str | None = option(None, "PATH", "a folder in the layout of the task's data set (default: from the hub)")
    split: str = option("test", "NAME", "the split (default: test, or a harness task's own)")
    languages: Sequence[str] = option((), "en,de", "language codes (default: all that the data has)")
    limit: int | None = option(None, "N", "examples in each language, drawn by the seed (default: all)", type=int)
    seed: int = option(0, "N", "of the sample, the audit and the hooks (default: 0)", type=int)
    max_length: int = option(
        128, "N", "tokens to which an example is cut (default: 128; on a harness task, the model's limit)", type=int
    )
    label_order: Sequence[str] = option((), "A,B,C", "the model's outputs, for a checkpoint without label names")
    grid: Sequence[str] = option(
        (), "GRIDS", "any of single,all-but-one,layer, or none (default: all three, or none with --heads)"
    )
    heads: Sequence[str] = option((), "L3H10+L4H2", "one more condition; repeatable", action="append")
    hook: str = option("zero", "NAME", "what an ablated head puts out; see `ablate list` (default: zero)")
    plugins: Sequence[str] = option((), "DIR", "a folder of hook files besides ./plugins; repeatable", action="append")
    mode: str = option(
        "exact", "exact|screened", "screened computes a head exactly only where it might change the prediction"
    )
    dtype: str = option(
        "auto", "auto|fp32|bf16", "auto takes the device's fast arithmetic, and fp32 again for close calls"
    )
    out: str | None = option(None, "DIR", "the run's folder; the same command again resumes (default: under runs/)")
    include_path: str | None = option(None, "DIR", "lm-eval: a folder of your own task files")
    num_fewshot: int | None = option(None, "N", "lm-eval: solved examples in a prompt (default: the task's)", type=int)
    metric: str | None = option(None, "NAME", "lm-eval: acc, acc_norm, ... (default: the task's first)")

    @property
    def harness_tasks(self) -> list[str]:
        return names(self.task.removeprefix(HARNESS)) if self.task.startswith(HARNESS) else []

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Settings":
        known = [each.name for each in fields(cls)]
        for name in options:
            if name not in known:
                raise unknown("option", name, known)
        given = {name: value for name, value in options.items() if value is not None}
        return cls(**(_HARNESS_DEFAULTS | given if given.get("task", "").startswith(HARNESS) else given))

    def __post_init__(self) -> None:
        self.data, self.out = (None if path is None else fspath(path) for path in (self.data, self.out))
        folders = [self.plugins] if isinstance(self.plugins, str | PathLike) else self.plugins
        self.plugins = [fspath(folder) for folder in folders]
        self.languages = names(self.languages)
        self.label_order = names(self.label_order)
        conditions = [self.heads] if isinstance(self.heads, str) else self.heads
        try:
            self.heads = names(heads if isinstance(heads, str) else "+".join(heads) for heads in conditions)
        except TypeError as error:
            raise UserError(f'heads is {self.heads!r}. Give names, as in ["L3H10", "L3H10+L4H2"].') from error
        self.grid = [grid.lower() for grid in names(self.grid)] or (["none"] if self.heads else list(GRIDS))
        for kind, chosen, choices in [
            ("grid", self.grid, [*GRIDS, "none"]),
            ("mode", [self.mode], MODES),
            ("dtype", [self.dtype], DTYPES),
        ]:
            for name in chosen:
                if name not in choices:
                    raise unknown(kind, name, choices)
        self.seed = whole("--seed", self.seed, 0)
        self.max_length = whole("--max-length", self.max_length, 8)
        self.limit = None if self.limit is None else whole("--limit", self.limit, 1)
        self.include_path = None if self.include_path is None else fspath(self.include_path)
        self.num_fewshot = None if self.num_fewshot is None else whole("--num-fewshot", self.num_fewshot, 0)
        self._refuse_misplaced()

    def _refuse_misplaced(self) -> None:
        if not self.task.startswith(HARNESS):
            for name in ("include_path", "num_fewshot", "metric"):
                if getattr(self, name) is not None:
                    raise UserError(f"{flag(name)} is for the harness's tasks. Give --task {HARNESS}NAME.")
        elif not self.harness_tasks:
            raise UserError(f"--task {HARNESS} names no task. Write, for example, {HARNESS}xnli_en,xnli_de.")
        elif self.label_order or self.mode != "exact":
            misplaced = "--label-order" if self.label_order else "--mode screened"
            raise UserError(f"{misplaced} is for classifiers, not for the harness's tasks. Leave it out.")
