"""`ablate run`."""

import argparse
from typing import Any

from rich.console import Console

from ablation_hooks.cli import flags, process
from ablation_hooks.cli.report import print_short
from ablation_hooks.engine.settings import DEFAULT_MODEL, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="NAME_OR_DIR",
        help=f"a checkpoint or a PEFT adapter (default: {DEFAULT_MODEL})",
    )
    flags.add(parser, Settings)


def main(arguments: argparse.Namespace, console: Console) -> None:
    options = flags.given(arguments, Settings)
    sweep_and_print(arguments.model, options, arguments.threads, console)


def sweep_and_print(model: str | None, options: dict[str, Any], threads: int | None, console: Console) -> None:
    Settings.of(options)  # Refuses a wrong option before the slow imports.
    process.set_up(threads)
    from ablation_hooks.engine.driver import sweep

    run = sweep(model, progress=console, **options)
    if process.finish():
        print_short(run, console)
