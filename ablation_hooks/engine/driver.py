"""`sweep`: every example of a task under every condition, into a run folder."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from rich.console import Console
from torch import nn

from ablation_hooks.engine.folder import default_folder, model_by_default, opened, wanted_manifest
from ablation_hooks.engine.plan import Job, Plan, planned_conditions, shuffled
from ablation_hooks.engine.references import References
from ablation_hooks.engine.settings import TRANSLATION, Settings
from ablation_hooks.engine.subject import Scorer, Subject
from ablation_hooks.engine.translation.subject import Translation
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.conditions import BASELINE
from ablation_hooks.hooks.registry import Hook, catalogue
from ablation_hooks.modeling.quiet import silence_loading
from ablation_hooks.modeling.sites import evaluating, layout_of, unwrapped
from ablation_hooks.runs.counts import truncation
from ablation_hooks.runs.kept_columns import write_columns
from ablation_hooks.runs.manifest import Manifest, write_manifest
from ablation_hooks.runs.out_folder import OutFolder
from ablation_hooks.runs.run import Run, load_run
from ablation_hooks.runs.units import unit_path, write_unit
from ablation_hooks.runtime.devices import (
    fast_precision,
    full_precision,
    taking_threads,
    unit_size,
)
from ablation_hooks.runtime.processes import Processes
from ablation_hooks.runtime.progress import console_for, metering, say
from ablation_hooks.tasks.classification import Classifier


@taking_threads
def sweep(
    model: nn.Module | str | PathLike[str] | None = None,
    tokenizer: Any = None,
    *,
    progress: bool | Console = False,
    **options: Any,
) -> Run:
    """Score a task's examples under every condition, and return the run. The same call again resumes it.

    `model` is a model, which is left as it was, or the name of one; by default, a bundled adapter. `options` are those
    of `ablate run`, as in `max_length=64`. Under `accelerate launch`, every process makes the call and they share the
    work. Nothing is printed unless `progress` is true, or a rich console.
    """
    settings = Settings.of(options)
    if settings.out:
        OutFolder(Path(settings.out), "run").check()
    hooks = catalogue(settings.plugins)
    hook = hooks.get(settings.hook)
    if model is None:
        model = model_by_default(settings, hook)
    processes = Processes()
    console = console_for(progress)
    for problem in hooks.broken if processes.is_main else ():
        warnings.warn(f"A plugin that this run does not use is broken: {problem}", stacklevel=2)
    with full_precision(processes.device):
        with silence_loading():
            subject = _kind_of_subject(settings)(model, tokenizer, settings, processes.device)
        with evaluating(subject.model), hook.running():
            return _Sweep(
                settings, subject, hook, processes, console if processes.is_main else Console(quiet=True)
            ).run()


def _kind_of_subject(settings: Settings) -> Callable[..., Subject]:
    if not settings.harness_tasks:
        return Translation if settings.task == TRANSLATION else Classifier
    # Imported here, since the harness is an extra.
    from ablation_hooks.harness.sweep.subject import MultipleChoice

    return MultipleChoice


class _Sweep:
    def __init__(self, settings: Settings, subject: Subject, hook: Hook, processes: Processes, console: Console):
        self._settings, self._subject, self._processes, self._console = settings, subject, processes, console
        self._device = unwrapped(subject.model).device
        self._width = unwrapped(subject.model).config.get_text_config().hidden_size
        layout = layout_of(subject.model)
        self._conditions = planned_conditions(settings, layout)
        self._wanted = wanted_manifest(settings, subject, hook, layout, self._conditions)
        self._folder = Path(settings.out) if settings.out else default_folder(self._wanted)
        self._references = References(self._folder, subject, hook, layout, settings.seed)

    def run(self) -> Run:
        processes = self._processes
        with ExitStack() as stack:
            if processes.is_main:
                stack.enter_context(OutFolder(self._folder, "run").claimed())
            manifest, has_results = processes.broadcast("manifest", self._open)
            items = {
                language: shuffled(sample.clusters, self._settings.seed)[: self._settings.limit]
                for language, sample in self._subject.samples.items()
            }
            plan = Plan(self._folder, items, self._conditions, manifest["unit_size"], self._settings.mode == "exact")
            jobs = [Job(*job) for job in processes.broadcast("jobs", lambda: list(plan.jobs()))]
            self._announce(plan, jobs)
            if jobs:
                self._prepare(list(dict.fromkeys(job.language for job in jobs)))
                self._work(plan, jobs, self._scorer(manifest, has_results, jobs[0].language))
            if processes.is_main:
                summary = load_run(self._folder).summary().to_csv(index=False)
                OutFolder(self._folder, "run").write({"summary.csv": summary.encode()})
            processes.finish()
        return load_run(self._folder)

    def _open(self) -> tuple[Manifest, bool]:
        settings = self._settings
        precision = fast_precision(self._device, self._width) if settings.dtype == "auto" else settings.dtype
        size = settings.unit_size or unit_size(self._device)
        wanted = self._wanted | {"precision": precision, "unit_size": size, "warnings": []}
        manifest, has_results = opened(self._folder, wanted)
        manifest["warnings"] = self._subject.doubts() or manifest["warnings"]
        for doubt in manifest["warnings"]:
            warnings.warn(doubt, stacklevel=2)
        write_manifest(self._folder, manifest)
        write_columns(self._folder, manifest, {code: each.columns for code, each in self._subject.samples.items()})
        return manifest, has_results

    def _announce(self, plan: Plan, jobs: Sequence[Job]) -> None:
        examples, left = sum(map(len, plan.items.values())), sum(job.rows for job in jobs)
        total = examples * len(plan.conditions)
        say(
            self._console,
            f"{self._wanted['model']['name']} on {self._settings.task}: {examples:,} examples in {len(plan.items)} "
            f"language(s) × {len(plan.conditions):,} condition(s) = {total:,} scores, into {self._folder}.",
        )
        for note in self._wanted.get("notes", ()):
            say(self._console, note)
        if counts := self._wanted.get("counts"):
            say(self._console, truncation(counts))
        if left < total:
            say(self._console, f"{total - left:,} are already there; {left:,} are left.")
        if self._settings.mode == "screened" and (self._settings.heads or self._settings.grid != ["single"]):
            say(
                self._console,
                "Only the single grid is screened; other conditions are too large to estimate, and are exact.",
            )

    def _prepare(self, languages: list[str]) -> None:
        if self._references.hook.prepare is None:
            return
        for index in self._processes.share("preparing", len(languages)):
            say(self._console, f"Preparing the hook {self._settings.hook!r} for {languages[index]}.")
            self._references.prepared(languages[index], torch.device("cpu"))
        self._processes.barrier("prepared")

    def _scorer(self, manifest: Manifest, has_results: bool, language: str) -> Scorer:
        precision, used = self._settings.dtype, manifest["precision"].split("+") if has_results else []
        if precision == "auto":
            precision = "fp32" if used == ["fp32"] else fast_precision(self._device, self._width)
        intervention = self._references.intervention(language, self._device)
        scorer = self._subject.scorer(language, self._conditions, intervention, precision)
        if self._processes.is_main:
            write_manifest(self._folder, manifest | {"precision": "+".join(dict.fromkeys([*used, scorer.precision]))})
        threads = f", {torch.get_num_threads()} thread(s) each" if self._device.type == "cpu" else ""
        say(
            self._console,
            f"{self._processes.count} process(es) on {self._device.type}{threads}, in {scorer.precision}.",
        )
        return scorer

    def _work(self, plan: Plan, jobs: Sequence[Job], scorer: Scorer) -> None:
        processes = self._processes
        with metering(self._console, sum(job.rows for job in jobs)) as meter:
            for index in processes.share("next", len(jobs)):
                self._compute(plan, jobs[index], scorer)
                processes.add(f"examples/{processes.rank}", jobs[index].examples)
                meter.show(processes.add("rows", jobs[index].rows))
            processes.barrier("computed", lambda: meter.show(processes.add("rows", 0)))
            meter.show(processes.add("rows", 0))
        if processes.count > 1:
            shares = (str(processes.add(f"examples/{rank}", 0)) for rank in range(processes.count))
            say(self._console, f"Examples by process: {', '.join(shares)}.")

    def _compute(self, plan: Plan, job: Job, scorer: Scorer) -> None:
        stored = plan.stored(job.language, job.number)
        intervention = self._references.intervention(job.language, self._device)
        # A scorer holds the activations of all its examples at once, so a large unit goes in pieces.
        missing, step = list(plan.missing(job.language, job.number, stored).items()), unit_size(self._device)
        pieces = (dict(missing[start : start + step]) for start in range(0, len(missing), step))
        rows = pd.concat([scorer.score(job.language, piece, intervention) for piece in pieces], ignore_index=True)
        self._refuse_non_finite(job.language, rows)
        rows.insert(0, "language", job.language)
        rows.insert(2, "cluster", self._subject.samples[job.language].clusters[rows["item"]])
        write_unit(unit_path(self._folder, job.language, job.number), plan.merged(stored, rows))

    def _refuse_non_finite(self, language: str, rows: pd.DataFrame) -> None:
        bad = rows[~np.isfinite(rows["logprob"])]
        if len(bad):
            hook, first = self._references.hook, bad.iloc[0]
            culprit = "The model" if first["condition"] == BASELINE else f"The hook {hook.name!r} ({hook.file})"
            raise UserError(
                f"{culprit} gave NaN or infinity on item {first['item']} of {language}, under {first['condition']}. "
                "That result was not stored; mend the cause and run again."
            )
