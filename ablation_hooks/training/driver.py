"""`ablate finetune`: from a recipe to a folder with the best checkpoint and its record."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import cast

import numpy as np
from peft.helpers import disable_input_dtype_casting
from rich.console import Console
from torch import nn
from transformers import set_seed

from ablation_hooks.data.registry import get_task
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.loading import usable_length
from ablation_hooks.modeling.sites import unwrapped
from ablation_hooks.options import flag
from ablation_hooks.runs.identity import library_versions, refuse_differences
from ablation_hooks.runs.out_folder import OutFolder
from ablation_hooks.runs.training_record import FILE_NAME, FORMAT, Record, read_to_resume, write_record
from ablation_hooks.runs.unlisted import MODEL_FILES
from ablation_hooks.runtime.devices import full_precision
from ablation_hooks.runtime.progress import metering, say
from ablation_hooks.runtime.work import claiming, starting
from ablation_hooks.training import data
from ablation_hooks.training.model import Start, starting_point
from ablation_hooks.training.recipe import Recipe
from ablation_hooks.training.trainer import TaskTrainer, Watching, checkpoint_path, checkpoints_in, last_whole_step

CHECKPOINTS = "checkpoints"
# The model and the data are compared by their fingerprints, and the others by what they resolve to.
_MAY_CHANGE = ("model", "task", "data", "preset", "languages", "validate_on")


def finetune(recipe: Recipe, folder: Path, console: Console) -> Record:
    """Every process of `accelerate launch` makes the call. The same call again resumes."""
    with starting(folder, "finetune", console) as session:
        _check(session.out)
        task, count = get_task(recipe.task), session.processes.count
        if recipe.batch_size % count:
            raise UserError(
                f"--batch-size {recipe.batch_size} does not divide among {count} processes. Give a multiple."
            )
        training, validation = data.parts(task, recipe)
        set_seed(recipe.seed % 2**32)
        start = starting_point(recipe, task)
        wanted = _wanted(recipe, start, training, validation) | {"task": task.task}
        console, processes = session.console, session.processes
        with claiming(session, lambda: _opened(folder, wanted)) as (record, step):
            if record["finished"]:
                say(console, f"{folder} is trained already.")
                return record
            _announce(console, record, folder)
            length = usable_length(unwrapped(start.model), recipe.max_length)
            for note in data.review(training, validation, start.tokenizer, length) if processes.is_main else ():
                say(console, note)
            outputs = [start.label_order.index(label) for label in task.labels]
            rows = [data.encoded(part, start.tokenizer, length, outputs) for part in training]
            checks = {part.language: data.encoded(part, start.tokenizer, length, outputs) for part in validation}
            trainer = TaskTrainer(start, recipe, rows, checks, folder / CHECKPOINTS, processes)
            say(
                console,
                f"{trainer.steps:,} steps; {count} process(es) on {processes.device.type}, in {trainer.precision}.",
            )
            # Again, since Accelerate turns TF32 on if its config asks for torch.compile.
            with full_precision(processes.device):
                _train(trainer, folder, step, console)
            record |= {"precision": trainer.precision, "history": trainer.history(), "finished": True}
            record["best_step"] = trainer.state.best_global_step
            processes.barrier("trained")
            if processes.is_main:
                _keep_best(session.out, start, record)
    return record


def _check(out: OutFolder) -> None:
    if not (out.path / FILE_NAME).exists():
        # Whatever else lay there would be taken for a part of the model.
        for path in sorted(out.path.glob("[!.]*")):
            raise UserError(f"{out.path} holds other files, such as {path.name}. Choose a new or empty --out.")
    elif not read_to_resume(out.path / FILE_NAME)["finished"]:
        out.check(*MODEL_FILES)


def _wanted(recipe: Recipe, start: Start, training: Sequence[data.Part], validation: Sequence[data.Part]) -> Record:
    return {
        "format": FORMAT,
        "finished": False,
        "label_order": start.label_order,
        "new_classifier": start.new_classifier,
        "trained_on": {part.language: {"split": part.name, "examples": len(part.items)} for part in training},
        "validated_on": {part.language: len(part.items) for part in validation},
        "recipe": asdict(recipe),
        "fingerprints": {
            "weights": start.digest,
            "data": {f"{part.language}/{part.name}": part.split.digest for part in [*training, *validation]},
        },
        "versions": library_versions(),
        "premises": {
            use: sorted({*data.premises(parts), *start.premises.get(use, ())})
            for use, parts in (("trained", training), ("validated", validation))
        },
    }


def _opened(folder: Path, wanted: Record) -> tuple[Record, int]:
    """The record to go on with, and the steps that are done. Call it under the lock."""
    if (folder / FILE_NAME).exists():
        stored, step = read_to_resume(folder / FILE_NAME), last_whole_step(folder / CHECKPOINTS)
        if stored["finished"] or step:
            refuse_differences(folder, "a training", _differences(stored, wanted))
            return stored, step
    write_record(folder, wanted)
    return wanted, 0


def _differences(stored: Record, wanted: Record) -> Iterator[str]:
    if "recipe" not in stored:
        yield "that `ablate finetune` did not make it"
        return
    if stored["task"] != wanted["task"]:
        yield f"--task ({stored['task']} there, {wanted['task']} now)"
    for name, now in wanted["recipe"].items():
        if name not in _MAY_CHANGE and stored["recipe"].get(name) != now:
            yield f"{flag(name)} ({stored['recipe'].get(name)} there, {now} now)"
    for key, name in (("trained_on", "languages"), ("validated_on", "validate_on")):
        if list(stored[key]) != list(wanted[key]):
            yield f"{flag(name)} ({','.join(stored[key])} there, {','.join(wanted[key])} now)"
    old, new = stored["fingerprints"], wanted["fingerprints"]
    if old["weights"] != new["weights"]:
        yield "the model's weights"
    moved = [
        code
        for code, now in wanted["trained_on"].items()
        if stored["trained_on"].get(code, now)["split"] != now["split"]
    ]
    if other := moved or [name for name, digest in new["data"].items() if old["data"].get(name, digest) != digest]:
        yield f"the data of {', '.join(other)}"


def _announce(console: Console, record: Record, folder: Path) -> None:
    recipe, trained = record["recipe"], record["trained_on"]
    say(
        console,
        f"Training {'all weights of' if recipe['full'] else 'a LoRA adapter for'} {recipe['model']} on "
        f"{sum(part['examples'] for part in trained.values()):,} examples in {', '.join(trained)}, into {folder}.",
    )
    if borrowing := [code for code, part in trained.items() if part["split"] == data.VALIDATION]:
        say(
            console,
            f"The data has no train split in {', '.join(borrowing)}. There, {len(record['premises']['trained']):,} "
            "validation premises stand in; no language is validated on those.",
        )


def _train(trainer: TaskTrainer, folder: Path, done: int, console: Console) -> None:
    def validated() -> None:
        entry = trainer.history()[-1]
        each = ", ".join(f"{code} {100 * accuracy:.1f}" for code, accuracy in entry["accuracy"].items())
        mean = 100 * np.mean(list(entry["accuracy"].values()))
        say(console, f"Step {entry['step']:,}: loss {entry['loss']:.3f}, validation accuracy {mean:.1f} ({each}).")

    if done:
        say(console, f"Going on from step {done:,}.")
    # peft would widen each adapter's input to fp32, only for mixed precision to narrow it again.
    with metering(console, trainer.steps, done) as meter, disable_input_dtype_casting(cast(nn.Module, trainer.model)):
        trainer.add_callback(Watching(meter.show, validated))
        trainer.train(str(checkpoint_path(folder / CHECKPOINTS, done)) if done else None)


def _keep_best(out: OutFolder, start: Start, record: Record) -> None:
    """The record is written last, and until then the checkpoints stay."""
    checkpoints, others = out.path / CHECKPOINTS, ("config.json", "adapter_config.json", "modeling_pruned.py")
    with out.draft() as draft:
        for path in checkpoint_path(checkpoints, record["best_step"]).iterdir():
            if path.name.endswith((".safetensors", ".safetensors.index.json")) or path.name in others:
                shutil.copyfile(path, draft / path.name)
        start.tokenizer.save_pretrained(draft)
    write_record(out.path, record)
    for checkpoint in checkpoints_in(checkpoints):
        shutil.rmtree(checkpoint)
    with suppress(OSError):  # It stays if it holds a user's files.
        checkpoints.rmdir()
