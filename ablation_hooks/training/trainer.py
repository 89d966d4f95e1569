"""transformers' Trainer, with our order of examples, validation by language, and checkpoints that survive a kill."""

import json
import math
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from accelerate.utils import patch_environment
from transformers import DataCollatorWithPadding, PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from ablation_hooks.errors import UserError
from ablation_hooks.runtime.devices import fast_precision
from ablation_hooks.runtime.processes import Processes
from ablation_hooks.training.model import Start
from ablation_hooks.training.order import training_order
from ablation_hooks.training.recipe import Recipe

_SECONDS_BETWEEN_CHECKPOINTS = 180.0
_STEPS_BETWEEN_LOOKS = 10
_ACCURACY = "accuracy"


class _Arguments(TrainingArguments):
    def __post_init__(self) -> None:
        # With both off, it would take the precision of the user's `accelerate config`.
        with patch_environment(accelerate_mixed_precision="bf16" if self.bf16 else "fp16" if self.fp16 else "no"):
            super().__post_init__()

    @property
    def n_gpu(self) -> int:
        """A lone process would otherwise take every GPU, and multiply the batch by their number."""
        return min(1, super().n_gpu)


class TaskTrainer(Trainer):
    def __init__(
        self,
        start: Start,
        recipe: Recipe,
        training: Sequence[datasets.Dataset],
        validation: dict[str, datasets.Dataset],
        folder: Path,
        processes: Processes,
    ) -> None:
        rows, checks = (datasets.concatenate_datasets(list(parts)) for parts in (training, validation.values()))
        self._order = training_order(_column(rows, "length"), recipe.batch_size, recipe.epochs, recipe.seed)
        self.steps = len(self._order) // recipe.batch_size
        self.precision = _precision(recipe.dtype, processes.device, start.model.config.hidden_size)
        if self.precision == "bf16" and processes.device.type == "cpu":
            # torch's fused attention takes about three times as long there, with its backward pass.
            start.model.set_attn_implementation("eager")
        by_length = np.argsort(_column(checks, "length"), kind="stable")
        self._languages = np.repeat(list(validation), [len(part) for part in validation.values()])[by_length]
        interval = math.ceil(self.steps / recipe.validations)
        arguments = _Arguments(
            output_dir=str(folder),
            per_device_train_batch_size=recipe.batch_size // processes.count,
            per_device_eval_batch_size=recipe.batch_size,
            num_train_epochs=1,  # The order holds all epochs.
            learning_rate=recipe.learning_rate,
            warmup_steps=round(recipe.warmup * self.steps),
            weight_decay=recipe.weight_decay,
            bf16=self.precision == "bf16",
            fp16=self.precision == "fp16",
            use_cpu=processes.device.type == "cpu",
            seed=recipe.seed,
            eval_strategy="steps",
            eval_steps=interval,
            save_steps=interval,
            logging_steps=interval,
            logging_nan_inf_filter=False,
            metric_for_best_model=_ACCURACY,
            save_total_limit=2,
            label_names=["labels"],
            remove_unused_columns=False,
            dataloader_pin_memory=processes.device.type == "cuda",
            ddp_find_unused_parameters=False,
            disable_tqdm=True,
            report_to=[],
        )
        start.tokenizer.padding_side = "right"  # The classifier reads position 0.
        super().__init__(
            start.model,
            arguments,
            DataCollatorWithPadding(start.tokenizer),
            rows.remove_columns("length"),
            checks.remove_columns("length").select(by_length),
            compute_metrics=self._accuracies,
            callbacks=[_Checkpointing(processes)],
        )
        self.remove_callback(PrinterCallback)
        # The loss is a mean already. Trainer would take it for a share, and multiply it by the number of processes.
        self.model_accepts_loss_kwargs = False

    def history(self) -> list[dict[str, Any]]:
        """Each validation so far, with the mean training loss that led up to it."""
        losses = {entry["step"]: entry["loss"] for entry in self.state.log_history if "loss" in entry}
        return [
            {
                "step": entry["step"],
                "loss": losses[entry["step"]],
                "accuracy": {code: entry[f"eval_{_ACCURACY}_{code}"] for code in sorted(set(self._languages.tolist()))},
            }
            for entry in self.state.log_history
            if f"eval_{_ACCURACY}" in entry
        ]

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return self._order

    def _accuracies(self, outputs: Any) -> dict[str, float]:
        if not np.isfinite(outputs.predictions).all():
            raise UserError("The training diverged: the model puts out NaN. Lower --learning-rate, in another --out.")
        right = outputs.predictions.argmax(axis=1) == outputs.label_ids
        each = {
            f"{_ACCURACY}_{code}": float(right[self._languages == code].mean()) for code in np.unique(self._languages)
        }
        return each | {_ACCURACY: float(np.mean(list(each.values())))}


class Watching(TrainerCallback):
    def __init__(self, stepped: Callable[[int], None], validated: Callable[[], None]) -> None:
        self._stepped, self._validated = stepped, validated

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stepped(state.global_step)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._validated()


class _Checkpointing(TrainerCallback):
    """Saves by the clock too, since validations can lie hours apart."""

    def __init__(self, processes: Processes) -> None:
        self._processes, self._saved = processes, time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= control.should_evaluate
        if state.global_step % _STEPS_BETWEEN_LOOKS == 0:
            # All processes must save at the same step, so one clock decides.
            control.should_save |= self._processes.broadcast(
                f"save/{state.global_step}", lambda: time.monotonic() - self._saved >= _SECONDS_BETWEEN_CHECKPOINTS
            )

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved = time.monotonic()


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"checkpoint-{step}"


def checkpoints_in(folder: Path) -> list[Path]:
    """Trainer's own, and not a user's copy such as checkpoint-best."""
    return [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]


def last_whole_step(folder: Path) -> int:
    """0 if there is no checkpoint. Removes any that a kill cut short: Trainer writes its state last."""
    steps = [0]
    for checkpoint in checkpoints_in(folder):
        try:
            steps.append(json.loads((checkpoint / "trainer_state.json").read_bytes())["global_step"])
        except (FileNotFoundError, ValueError):
            shutil.rmtree(checkpoint)
    return max(steps)


def _precision(dtype: str, device: torch.device, width: int) -> str:
    if dtype != "auto":
        return dtype
    if fast_precision(device, width) == "bf16":
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def _column(rows: datasets.Dataset, name: str) -> np.ndarray:
    return rows.with_format("numpy")[name][:]
