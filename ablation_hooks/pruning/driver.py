"""`prune`: from a classifier to a smaller one, with the tables that say what was lost."""

from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from torch import nn

from ablation_hooks.bundled import bundled_models
from ablation_hooks.data.registry import TaskConfig, get_task
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.modeling.classifiers import classifier_of
from ablation_hooks.modeling.label_check import checked_order
from ablation_hooks.modeling.loading import Loaded
from ablation_hooks.modeling.modeling_pruned import CLASSES
from ablation_hooks.modeling.sites import evaluating, layout_of
from ablation_hooks.pruning import accuracies
from ablation_hooks.pruning.agreement import agreement_table, score_table
from ablation_hooks.pruning.export import check_against, export, without_heads
from ablation_hooks.pruning.from_run import losses_in_run
from ablation_hooks.pruning.measuring import Measurer
from ablation_hooks.pruning.passes import PrunedPasses
from ablation_hooks.pruning.results import Pruning
from ablation_hooks.pruning.samples import Samples, Splits, draw_samples, read_splits
from ablation_hooks.pruning.scoring import HeadScorer
from ablation_hooks.pruning.settings import PruneSettings
from ablation_hooks.pruning.speed import speed_rows
from ablation_hooks.pruning.study import Study, first, run_study
from ablation_hooks.runs import training_record as training
from ablation_hooks.runs.store import FILE_NAME, Store
from ablation_hooks.runtime.devices import described, fast_precision, taking_threads
from ablation_hooks.runtime.progress import say
from ablation_hooks.runtime.work import Session, starting, working_in
from ablation_hooks.sweeps.folder import model_of_folder

_CHECKED_EXAMPLES = 3


@taking_threads
def prune(
    model: nn.Module | str | PathLike[str] | None = None,
    tokenizer: Any = None,
    *,
    progress: bool | Console = False,
    **options: Any,
) -> Pruning:
    """Score a classifier's heads, choose those that can go, and save the smaller model under `out`.

    `model` is a model, which is left as it was, or the name of one; by default, a bundled adapter. `options` are those
    of `ablate prune`, as in `keep=0.6`. The same call again resumes. Under `accelerate launch`, every process makes the
    call and they share the work. Nothing is printed unless `progress` is true, or a rich console.
    """
    settings = PruneSettings.of(options)
    task = get_task(settings.task)
    with starting(settings.out, "prune", progress) as session:
        if model is None:
            model = _model_of_folder(session.out.path, settings.run)
        splits = read_splits(settings, task)
        loaded = classifier_of(model, tokenizer, len(task.labels), session.processes.device)
        _refuse_unfit(loaded)
        with evaluating(loaded.model):
            return _prune(settings, task, splits, loaded, session)


def _prune(settings: PruneSettings, task: TaskConfig, splits: Splits, loaded: Loaded, session: Session) -> Pruning:
    model, folder, processes = loaded.model, session.out.path, session.processes
    labels, order_warning = checked_order(loaded, task, settings.label_order, splits.validation, settings.max_length)
    samples = draw_samples(settings, task, splits, loaded, labels)
    tried = next(iter(samples.test.values())).examples
    auto = fast_precision(model.device, model.config.hidden_size)
    passes = PrunedPasses(loaded, tried[0], auto if settings.dtype == "auto" else settings.dtype)
    from_run = losses_in_run(settings, splits, samples, passes.names, loaded.fingerprints | {"label_order": labels})
    # A piece's name covers its tokens, labels and heads, so no other setting can make it stale.
    identity = {"the model's weights": loaded.fingerprints["weights"], "--dtype": settings.dtype}
    portable = {name: value for name, value in asdict(settings).items() if name not in ("out", "data", "run")}
    notes = {"settings": portable, "default_model": loaded.name if loaded.name in bundled_models() else None}
    with working_in(session, identity, notes) as work:
        say(
            work.console,
            f"Pruning {loaded.name} ({len(passes.heads)} heads) into {folder}: {processes.count} process(es) on "
            f"{model.device.type}, in {passes.precision}.",
        )
        measurer = Measurer(passes, work)
        scoring = HeadScorer(measurer, samples.scoring, settings, from_run)
        study = run_study(settings, samples, measurer, scoring)
        removed = first(study.chosen, study.count)

        def save_and_time() -> list[dict]:
            say(work.console, "Saving the model" + ", and timing it" * bool(settings.timings))
            pruned = without_heads(model, [passes.heads[place] for place in removed])
            checked = tried[:_CHECKED_EXAMPLES]
            origin = {"method": settings.method, "languages": list(samples.stopping)}
            check = partial(check_against, passes.hooked(checked, removed), checked)
            export(folder, loaded, pruned, _record(loaded, task, labels, samples, scoring), origin, check)
            return speed_rows(model, pruned, loaded.tokenizer, tried, settings.timings)

        speed = pd.DataFrame(processes.broadcast("speed", save_and_time))
        # Under `--dtype auto`, another machine may have computed some of the kept work.
        used = processes.broadcast("precisions", lambda: work.store.manifest.get("precisions", [passes.precision]))
    messages = [warning for warning in (order_warning, *_warnings(settings, loaded, study)) if warning]
    session.warn(messages if session.console.quiet else ())
    return Pruning(
        path=folder,
        heads=[passes.names[place] for place in removed],
        order=[passes.names[place] for place in study.chosen],
        settings=portable | {"model": loaded.name, "device": described(model.device), "precision": "+".join(used)},
        examples={
            use: {code: len(items.gold) for code, items in getattr(samples, use).items()}
            for use in ("scoring", "stopping", "test")
        },
        warnings=messages,
        scores=score_table(scoring, passes.heads),
        agreement=agreement_table(scoring, samples.comparing),
        curves=accuracies.curves(study),
        choice=accuracies.choice(study),
        limits=accuracies.limits(study, settings.tolerance),
        matrix=accuracies.matrix(study),
        guides=accuracies.guides(study),
        speed=speed,
    )


def _model_of_folder(folder: Path, run: str | None) -> str:
    """For a command that names none. A new pruning that takes its scores from a run needs that run's model."""
    begun = Store.read(folder, "prune").manifest.get("default_model") if (folder / FILE_NAME).is_file() else None
    return begun or model_of_folder(run)


def _refuse_unfit(loaded: Loaded) -> None:
    if (kind := loaded.model.config.model_type) not in CLASSES:
        able = ", ".join(architecture_of(each).name for each in CLASSES)
        raise UserError(f"Heads cannot be cut out of {architecture_of(kind).name}. Give --model one of: {able}.")
    if not any(layout_of(loaded.model).values()):
        raise UserError(f"{loaded.name} has no heads left. Give --model one that has.")


def _record(
    loaded: Loaded, task: TaskConfig, labels: list[str], samples: Samples, scoring: HeadScorer
) -> training.Record:
    """The model's own record, in which the examples that chose its heads now count as having picked it."""
    earlier = loaded.training if loaded.training and loaded.training["task"] == task.task else {}
    picked, validated_on = set(earlier.get("premises", {}).get("validated", ())), earlier.get("validated_on", {})
    for code, items in samples.stopping.items():
        scored = scoring.losses.get(code, samples.scoring[code]).clusters
        picked.update(items.clusters.tolist(), scored.tolist())
        validated_on = {code: len(items.clusters) + len(scored)} | validated_on
    return {
        "format": training.FORMAT,
        "finished": True,
        "task": task.task,
        "label_order": labels,
        "new_classifier": earlier.get("new_classifier", False),
        "trained_on": earlier.get("trained_on", {}),
        "validated_on": validated_on,
        "premises": {"trained": samples.trained_premises, "validated": sorted(picked)},
    }


def _warnings(settings: PruneSettings, loaded: Loaded, study: Study) -> list[str]:
    messages = list(study.samples.warnings)
    if training.languages_seen(loaded.training) is None:
        messages.append(
            "Nothing records all that this model was trained on. If that included the validation split, the heads "
            "and the size were chosen on examples that it knows."
        )
    if weak := accuracies.at_chance(study):
        messages.append(
            f"The whole model is not clearly above chance in {', '.join(weak)}, so a small loss there means little. "
            "Raise --limit, check --label-order, or leave such a language out of --choose-on."
        )
    if not study.count and settings.keep is None:
        messages.append(
            "No step stays within --max-drop in every language, so the exported model has all its heads. Raise "
            "--max-drop, --steps or --validation-limit, or give --keep."
        )
    return messages
