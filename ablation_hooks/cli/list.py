"""`ablate list`."""

import argparse
import inspect
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ablation_hooks.engine.settings import BUILT_IN
from ablation_hooks.errors import UserError
from ablation_hooks.options import flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugins", action="append", default=[], metavar="DIR", help="a folder of plugin files")


def main(arguments: argparse.Namespace, console: Console) -> None:
    from ablation_hooks.bundled import bundled_models
    from ablation_hooks.data.registry import get_task, task_files
    from ablation_hooks.hooks.registry import Hook
    from ablation_hooks.modeling.architectures import ARCHITECTURES
    from ablation_hooks.plugins import catalogue
    from ablation_hooks.tasks.registry import TaskPlugin

    def about_hook(name: str) -> str:
        hook = found.get(Hook, name)
        return (inspect.getdoc(hook.function) or hook.file).partition("\n")[0]

    def about_file(name: str) -> str:
        task = get_task(name)
        return ": ".join(filter(None, [task.description, ", ".join(task.languages)]))

    def about_plugin(name: str) -> str:
        plugin = found.get(TaskPlugin, name)
        return "\n".join([plugin.summary, *(f"{flag(key)}  {option}" for key, option in plugin.options().items())])

    found = catalogue(arguments.plugins)
    _section(console, "Hooks (--hook)", _described(found.names(Hook), about_hook))
    if found.broken:
        console.print("Broken plugins", style="bold")
        console.print(Text("".join(f"  {problem}\n" for problem in found.broken)), soft_wrap=True)
    tasks = [
        *_described(task_files(), about_file),
        *BUILT_IN.items(),
        *_described(found.names(TaskPlugin), about_plugin),
    ]
    _section(console, "Tasks (--task)", tasks)
    _section(console, "Architectures", [(model_type, row.name) for model_type, row in ARCHITECTURES.items()])
    _section(console, "Bundled models (--model)", [(name, "") for name in bundled_models()])


def _described(names: Iterable[str], about: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    for name in names:
        try:
            yield name, about(name)
        except UserError as error:
            yield name, str(error)


def _section(console: Console, title: str, rows: Iterable[tuple[str, str]]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(title, style="bold")
    console.print(table)
    console.print()
