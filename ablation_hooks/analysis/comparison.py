"""Runs side by side, such as a model trained on all languages and one trained on English."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from posixpath import normpath

import numpy as np
import pandas as pd

from ablation_hooks.analysis import transfer
from ablation_hooks.analysis.results import Analysis
from ablation_hooks.analysis.sections import Absent, Sections
from ablation_hooks.conditions import GRIDS


class Comparison(Sections):
    """Each run's own analysis, in `runs`, and the tables that compare them. `columns.py` explains the columns."""

    TABLES = ("transfer_gaps", "run_differences", "run_agreement", "transfer_heads")

    def __init__(self, runs: dict[str, Analysis], replicates: list[list[str]]) -> None:
        super().__init__(of_metrics=any(run.metrics for run in runs.values()))
        self.runs = runs
        self.replicates = replicates
        """The sets of runs that differ only in the training seed."""
        self.settings = next(iter(runs.values())).settings
        self.notes = self._notes()

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.runs)}, with the tables {', '.join(self.TABLES)}>"

    @cached_property
    def transfer_gaps(self) -> pd.DataFrame:
        """How far each language falls below the reference language, in each run."""
        parts = [{"run": name} for name in self.runs]
        return self._parts(
            "transfer_gaps", parts, lambda run: transfer.gap_table(self.runs[run]._scores, self.settings)
        )

    @cached_property
    def run_differences(self) -> pd.DataFrame:
        """The difference between two runs' baseline accuracies, in each language."""
        return self._per_pair(
            "run_differences", [{}], lambda a, b: transfer.difference_table(self.runs[a]._scores, self.runs[b]._scores)
        )

    @cached_property
    def run_agreement(self) -> pd.DataFrame:
        """Do two runs rank the heads alike?"""
        table = self._per_pair("run_agreement", [{"grid": grid} for grid in self._grids], self._agreement)
        seeds = table[table["replicates"].astype(bool)]
        for index, row in table.iterrows():
            kin = [name for names in self.replicates if {row["run_a"], row["run_b"]} & set(names) for name in names]
            alike = seeds[seeds["run_a"].isin(kin) & (seeds["grid"] == row["grid"])]
            table.loc[index, "seed_ceiling"] = alike.loc[alike["language"] == row["language"], "disjoint_items"].mean()
        return table

    @cached_property
    def transfer_heads(self) -> pd.DataFrame:
        """The heads that matter more for the other languages than for the reference, in each run."""

        def part(run: str, grid: str) -> pd.DataFrame:
            return transfer.head_table(self.runs[run]._profiles(grid), self.settings.reference)

        return self._parts("transfer_heads", [{"run": run, "grid": g} for run in self.runs for g in self._grids], part)

    @property
    def _grids(self) -> list[str]:
        return [grid for grid in GRIDS if any(grid in run.grids for run in self.runs.values())] or [GRIDS[0]]

    def _per_pair(self, table: str, parts: list[dict[str, str]], compute: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        pairs = [{"run_a": a, "run_b": b} | part for a, b in combinations(self.runs, 2) for part in parts]
        return self._parts(table, pairs, compute)

    def _agreement(self, a: str, b: str, grid: str) -> pd.DataFrame:
        first, second = self.runs[a], self.runs[b]
        bases = [_base_model(run) for run in (first, second)]
        weights = [(run.manifest or {}).get("fingerprints", {}).get("weights") for run in (first, second)]
        if all(bases) and bases[0] != bases[1] and not (all(weights) and weights[0] == weights[1]):
            raise Absent(
                f"{a} and {b} have different base models on record ({bases[0]} and {bases[1]}), so a head of one need "
                "not be a head of the other. If both come from one checkpoint, compare their `examples()` as tables."
            )
        left_out = {*first.excluded, *second.excluded}
        table = transfer.profile_agreement(first._scores, second._scores, grid, self.settings, left_out)
        return table.assign(replicates=any({a, b} <= set(names) for names in self.replicates), seed_ceiling=np.nan)

    def _notes(self) -> list[str]:
        notes = []
        if not self.replicates:
            notes.append(
                "No runs were given as differing only in the training seed, so these are differences between "
                "checkpoints, not between ways of training."
            )
        if unknown := [name for name, run in self.runs.items() if not _base_model(run)]:
            notes.append(
                f"The base model of {', '.join(unknown)} is not recorded. Heads can be compared one by one only if "
                "the runs were fine-tuned from the same checkpoint."
            )
        manifests = [run.manifest for run in self.runs.values() if run.manifest]
        settings = [own.get("settings", {}) | {"weights": own.get("weights", "fp32")} for own in manifests]
        for option in ("weights", "hook", "max_length", "mode", "metric", "num_fewshot", "task_options"):
            if len(values := sorted({str(own.get(option)) for own in settings})) > 1:
                notes.append(f"The runs also differ in --{option.replace('_', '-')}: {' and '.join(values)}.")
        scoring = {(run.manifest or {}).get("fingerprints", {}).get("scoring") for run in self.runs.values()}
        return notes + ["The runs were scored by different code."] * (len(scoring - {None}) > 1)


def _base_model(run: Analysis) -> str | None:
    model = (run.manifest or {}).get("model", {})
    name = model.get("base") or model.get("name")
    return name and normpath(name)
