"""`ablate list`."""

import argparse
import inspect
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ablation_hooks.engine.settings import TRANSLATION


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugins", action="append", default=[], metavar="DIR", help="a folder of hook files")


def main(arguments: argparse.Namespace, console: Console) -> None:
    from ablation_hooks.bundled import bundled_models
    from ablation_hooks.data.registry import get_task, task_files
    from ablation_hooks.errors import UserError
    from ablation_hooks.hooks.registry import catalogue
    from ablation_hooks.modeling.architectures import ARCHITECTURES

    hooks, described = catalogue(arguments.plugins), []
    for name in sorted(hooks.claims):
        try:
            hook = hooks.get(name)
            described.append((name, (inspect.getdoc(hook.function) or hook.file).partition("\n")[0]))
        except UserError as error:
            described.append((name, str(error)))
    _section(console, "Hooks (--hook)", described)
    if hooks.broken:
        console.print("Broken plugins", style="bold")
        console.print(Text("".join(f"  {problem}\n" for problem in hooks.broken)), soft_wrap=True)
    tasks = []
    for name in task_files():
        try:
            task = get_task(name)
            tasks.append((name, ": ".join(filter(None, [task.description, ", ".join(task.languages)]))))
        except UserError as error:
            tasks.append((name, str(error)))
    tasks.append((TRANSLATION, "Line-aligned text, scored by teacher forcing: give --source and --target"))
    _section(console, "Tasks (--task)", tasks)
    _section(console, "Architectures", [(model_type, row.name) for model_type, row in ARCHITECTURES.items()])
    _section(console, "Bundled models (--model)", [(name, "") for name in bundled_models()])


def _section(console: Console, title: str, rows: Iterable[tuple[str, str]]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(title, style="bold")
    console.print(table)
    console.print()
