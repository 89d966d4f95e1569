"""`ablate list`."""

import argparse
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ablation_hooks.conditions import Layer
from ablation_hooks.engine.settings import BUILT_IN
from ablation_hooks.errors import UserError
from ablation_hooks.options import flag

if TYPE_CHECKING:
    from ablation_hooks.modeling.discovery import Route


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugins", action="append", default=[], metavar="DIR", help="a folder of plugin files")
    parser.add_argument("--model", metavar="NAME", help="show this model's layers, heads and MLP blocks instead")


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
    if arguments.model:
        return _show_model(console, arguments.model)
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
    _section(
        console,
        "Architectures with a row (others are discovered: try --model)",
        [(model_type, row.name) for model_type, row in ARCHITECTURES.items()],
    )
    _section(console, "Bundled models (--model)", [(name, "") for name in bundled_models()])


def _show_model(console: Console, name: str) -> None:
    import torch

    from ablation_hooks.modeling.any_model import model_of
    from ablation_hooks.modeling.architectures import architecture_of
    from ablation_hooks.modeling.model_map import encoder_parts, map_of
    from ablation_hooks.modeling.pretrained import LoadOptions, loading_with
    from ablation_hooks.modeling.sites import layout_of
    from ablation_hooks.runtime.quiet import silence_loading

    with silence_loading(), loading_with(LoadOptions("auto")):
        model = model_of(name, None, torch.device("cpu")).model
        found = map_of(model)
    layout, row = layout_of(model, mlp=not found.why_no_mlps), architecture_of(model.config.model_type)

    def rows(routes: Mapping[Layer, "Route"], unit: Callable[[int], str]) -> Iterator[tuple[str, str]]:
        def about(layer: Layer) -> tuple[str, str]:
            route, count = routes[layer], len(layout[layer])
            site = route.site if route.turn else route.site.replace(f".{layer.number}.", ".N.", 1)
            shared = ", which these layers share" if route.turn else ""
            return layer.stack, f"{unit(count)}the {route.side} of {site}{shared}" if count else "none"

        for (_, text), alike in groupby(routes, about):
            first, *others = alike
            yield f"{first} to {others[-1]}" if others else str(first), text

    how = "from its row" if row.stacks else "discovered"
    console.print(Text(f"{name} is a {row.name} model. Its map is {how}, and checked by a forward pass.\n"))
    total = sum(len(layout[layer]) for layer in found.attention)
    _section(console, f"Attention heads ({total:,})", rows(found.attention, "{} heads in ".format))
    mlps = [("none", found.why_no_mlps)] if found.why_no_mlps else rows(found.mlps, lambda _: "")
    _section(console, "MLP blocks (--grid mlp)", mlps)
    console.print(f"A sweep of its heads tries the {'fused' if encoder_parts(model) else 'generic'} executor first.")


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
