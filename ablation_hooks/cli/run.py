"""`ablate run`."""

import argparse
from dataclasses import fields
from typing import Any

from rich.console import Console

from ablation_hooks.cli import process
from ablation_hooks.cli.report import print_short
from ablation_hooks.engine.options import flag
from ablation_hooks.engine.settings import DEFAULT_MODEL, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME_OR_DIR",
        help="a checkpoint or a PEFT adapter (default: mBERT with the bundled adapter)",
    )
    for option in fields(Settings):
        parser.add_argument(flag(option.name), **option.metadata)
    process.add_arguments(parser)


def main(arguments: argparse.Namespace, console: Console) -> None:
    options = {option.name: getattr(arguments, option.name) for option in fields(Settings)}
    sweep_and_print(arguments.model, options, arguments.threads, console)


def sweep_and_print(model: str, options: dict[str, Any], threads: int | None, console: Console) -> None:
    Settings.of(options)  # Refuses a wrong option before the slow imports.
    process.set_up(threads)
    from ablation_hooks.engine.driver import sweep

    run = sweep(model, progress=console, **options)
    if process.finish():
        print_short(run, console)
