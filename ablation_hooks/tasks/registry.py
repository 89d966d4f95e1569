"""Finding a sweep's task: a built-in kind, a plugin's, or one made of a score function."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from ablation_hooks.digests import code_digest, digest
from ablation_hooks.errors import UserError, unknown
from ablation_hooks.options import flag
from ablation_hooks.plugins import Plugin, file_of, register

if TYPE_CHECKING:
    from ablation_hooks.tasks.custom import Task

Kind = TypeVar("Kind", bound=type)
_OVERRIDABLE = {"examples", "clusters", "encode", "score", "metrics", "parallel", "auto_class"}
_TYPES = (str, int, float, bool)


@dataclass(frozen=True)
class TaskOption:
    kind: type
    default: Any
    help: str

    def __str__(self) -> str:
        return f"{self.help} ({'required' if self.default is ... else f'default: {self.default}'})".strip()


@dataclass(frozen=True, kw_only=True)
class TaskPlugin(Plugin):
    kind = "task"
    task: "type[Task]"

    def code_digest(self, portable: bool) -> str:
        return code_digest(self.task)

    @property
    def summary(self) -> str:
        return inspect.cleandoc(self.task.__doc__ or self.file).partition("\n")[0]

    def options(self) -> dict[str, TaskOption]:
        """The class's annotated attributes. `Annotated[int, "..."]` gives one its help."""
        from ablation_hooks.tasks.custom import Task

        options = {}
        for name, hint in get_type_hints(self.task, include_extras=True).items():
            hint, *helps = get_args(hint) if get_origin(hint) is Annotated else [hint]
            kind = next((each for each in (hint, *get_args(hint)) if each in _TYPES), None)
            is_own = not name.startswith("_") and not hasattr(Task, name) and name not in get_type_hints(Task)
            if is_own and kind and get_origin(hint) not in (list, tuple, dict, set):
                options[name] = TaskOption(kind, getattr(self.task, name, ...), str(helps[0]) if helps else "")
        return options

    def checked(self, given: Mapping[str, Any], usual: Sequence[str]) -> dict[str, Any]:
        """The value of each of its options. `usual` are those of every sweep."""
        options = self.options()
        if taken := options.keys() & set(usual):
            raise UserError(f"The task {self.name!r} has an option {min(taken)!r}, as every sweep has. Rename it.")
        for name, value in given.items():
            if name not in options:
                raise unknown("option", name, [*usual, *options])
            if not isinstance(value, (int, float) if options[name].kind is float else options[name].kind):
                raise UserError(f"{flag(name)} is {value!r}. Give a value of the type {options[name].kind.__name__}.")
        values = {name: given.get(name, option.default) for name, option in options.items()}
        if missing := [name for name, value in values.items() if value is ...]:
            raise UserError(f"The task {self.name!r} needs {flag(missing[0])}.")
        return values


@dataclass(frozen=True, kw_only=True)
class ScoreFunction(Plugin):
    """`sweep(score=...)`."""

    kind = "score"
    function: Callable[..., Any]
    encode: Callable[..., Any] | None

    def code_digest(self, portable: bool) -> str:
        return digest(code_digest(self.function), code_digest(self.encode))


def register_task(name: str) -> Callable[[Kind], Kind]:
    """Register a subclass of `Task` as `--task NAME`."""
    if not isinstance(name, str) or not name:
        raise UserError('register_task takes the task\'s name: write @register_task("name") above the class.')
    scope = sys._getframe(1).f_globals

    def decorate(task: Kind) -> Kind:
        from ablation_hooks.tasks.custom import Task

        if not (isinstance(task, type) and issubclass(task, Task)):
            raise UserError(f"register_task takes a subclass of ablation_hooks.Task, not {task!r}.")
        own = {key for each in task.__mro__ if each not in Task.__mro__ for key in vars(each) if key[0] != "_"}
        if taken := sorted(own & {*dir(Task), "samples", "loaded", "settings"} - _OVERRIDABLE):
            raise UserError(f"The task {name!r} defines `{taken[0]}`, which the sweep uses itself. Rename it.")
        register(TaskPlugin(name=name, file=file_of(scope), task=task), scope)
        return task

    return decorate
