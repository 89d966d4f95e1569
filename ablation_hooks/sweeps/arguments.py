"""What `sweep` was called with: its settings, its hook and its kind of task. Needs no torch, but for a plugin's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from ablation_hooks.data.registry import task_files
from ablation_hooks.engine.settings import BUILT_IN, Settings, kind_of
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.registry import Hook, name_of
from ablation_hooks.plugins import Plugin, catalogue, file_of
from ablation_hooks.runs.metrics import Metric
from ablation_hooks.tasks.registry import ScoreFunction, TaskPlugin

if TYPE_CHECKING:
    from ablation_hooks.tasks.base import BaseTask

# By module and class, since each needs torch, and the harness is an extra.
_KINDS = {
    "classification": "classification.Classification",
    "harness": "harness_kinds.harness_task",
    "masked-lm": "language_modeling.MaskedLM",
    "perplexity": "language_modeling.Perplexity",
    "tagging": "tagging.Tagging",
    "translation": "translation.Translation",
}


@dataclass(frozen=True)
class Arguments:
    settings: Settings
    task: Callable[[], "BaseTask"]
    """Reads the data."""
    plugin: Plugin | None
    """The user's code, if the task is theirs."""
    hook: Hook | None
    """If it was not given by name."""

    @classmethod
    def of(
        cls,
        options: Mapping[str, Any],
        score: Callable[..., Any] | None = None,
        encode: Callable[..., Any] | None = None,
        metrics: Sequence[Metric] = (),
    ) -> "Arguments":
        given, hook = {name: value for name, value in options.items() if value is not None}, None
        if not isinstance(given.get("hook", ""), str):
            given["hook"] = (hook := Hook.of(given["hook"])).name
        if score is not None:
            return cls(*_of_function(given, score, encode, metrics), hook)
        if encode or metrics or not all(isinstance(given.get(key, ""), str | PathLike) for key in ("data", "clusters")):
            raise UserError("Examples, clusters, encode and metrics in Python go with score=. Give that, or a path.")
        if kind_of(given.get("task", Settings.task)) == "custom":
            return cls(*_of_plugin(given), hook)
        settings = Settings.of(given)
        module, name = _KINDS[settings.kind].split(".")
        return cls(
            settings, lambda: getattr(import_module(f"ablation_hooks.tasks.{module}"), name)(settings), None, hook
        )

    def find_hook(self) -> tuple[Hook, list[str]]:
        """Also the plugins that failed to load. Loading them adds their architectures."""
        found, name = catalogue(self.settings.plugins), self.settings.task
        if self.plugin is None and name in found.names(TaskPlugin):
            raise UserError(f"{found.get(TaskPlugin, name).file} registers the task {name!r}, which exists. Rename it.")
        return self.hook or found.get(Hook, self.settings.hook), found.broken


def plugin_task(name: str, folders: Any) -> TaskPlugin:
    return catalogue(Settings(plugins=folders or ()).plugins).get(TaskPlugin, name, [*task_files(), *BUILT_IN])


def _of_plugin(given: dict[str, Any]) -> tuple[Settings, Callable[[], "BaseTask"], Plugin]:
    plugin, usual = plugin_task(str(given["task"]), given.get("plugins")), Settings.names()
    own = plugin.checked({name: given.pop(name) for name in list(given) if name not in usual}, usual)
    settings = replace(Settings.of(given), task_options=own)
    return settings, lambda: plugin.task(settings, plugin), plugin


def _of_function(
    given: dict[str, Any], score: Callable[..., Any], encode: Callable[..., Any] | None, metrics: Sequence[Metric]
) -> tuple[Settings, Callable[[], "BaseTask"], Plugin]:
    from ablation_hooks.tasks.function import FunctionTask

    if "task" in given or not callable(score) or not isinstance(data := given.pop("data", None), Mapping):
        raise UserError('score= takes a function of the outputs and the batch, data={"en": [...], ...}, and no task.')
    clusters = None if isinstance(given.get("clusters", ""), str | PathLike) else given.pop("clusters")
    file = file_of(getattr(score, "__globals__", {}))
    plugin = ScoreFunction(name=name_of(score, "score"), file=file, function=score, encode=encode)
    settings = Settings.of(given | {"task": f"{plugin.name}()"})
    return settings, lambda: FunctionTask(settings, plugin, data, clusters, metrics), plugin
