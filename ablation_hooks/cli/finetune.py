"""`ablate finetune`."""

import argparse
import shlex
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ablation_hooks.cli import flags, process
from ablation_hooks.runs.training_record import Record
from ablation_hooks.training.recipe import Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the model's folder; the same command again resumes"
    )
    flags.add(parser, Recipe)


def main(arguments: argparse.Namespace, console: Console) -> None:
    recipe = Recipe.of(flags.given(arguments, Recipe))
    process.set_up(arguments.threads)
    from ablation_hooks.training.driver import finetune

    record = finetune(recipe, Path(arguments.out).expanduser(), console)
    if process.finish():
        console.print(_best(record))
        words = ["ablate", "run", "--model", arguments.out, *(["--data", recipe.data] if recipe.data else [])]
        words += ["--task", recipe.task] if recipe.task != Recipe.task else []
        console.print(
            "These examples picked the checkpoint, so this is optimistic. For its accuracy on the test split:"
        )
        console.print(f"  {shlex.join(words)} --grid none", markup=False, highlight=False, emoji=False, soft_wrap=True)


def _best(record: Record) -> Table:
    (best,) = [entry for entry in record["history"] if entry["step"] == record["best_step"]]
    table = Table("Language", title=f"Kept: step {best['step']:,} of {record['history'][-1]['step']:,}")
    for column in ("Trained on", "Validated on", "Accuracy (%)"):
        table.add_column(column, justify="right")
    for code in sorted({*record["trained_on"], *record["validated_on"]}):
        trained, validated = record["trained_on"].get(code, {}).get("examples", 0), record["validated_on"].get(code, 0)
        table.add_row(
            code, f"{trained:,}", f"{validated:,}", f"{100 * best['accuracy'][code]:.1f}" if validated else ""
        )
    return table
