"""Hooks: what an ablated head puts out."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar

from ablation_hooks.digests import code_digest, digest
from ablation_hooks.errors import UserError
from ablation_hooks.plugins import Plugin, file_of, register

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class Hook(Plugin):
    kind = "hook"
    function: Callable[..., Any]
    prepare: Callable[..., Any] | None = None
    sample_size: int = 128
    positionwise: bool = False

    @classmethod
    def of(cls, function: "Hook | Callable[..., Any]") -> "Hook":
        """Of a plain function. One that `register_hook` has decorated keeps its options."""
        if isinstance(hook := getattr(function, "ablation_hook", function), Hook):
            return hook
        if not callable(function):
            raise UserError(f"hook is {function!r}. Give a hook's name, or a function of z and site.")
        return cls(
            name=name_of(function, "hook"), file=file_of(getattr(function, "__globals__", {})), function=function
        )

    def code_digest(self, portable: bool) -> str:
        return digest(code_digest(self.function, portable), code_digest(self.prepare, portable), self.sample_size)


def name_of(function: Callable[..., Any], otherwise: str) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else otherwise


def register_hook(
    name: str, *, prepare: Callable[..., Any] | None = None, sample_size: int = 128, positionwise: bool = False
) -> Callable[[Function], Function]:
    """Register `function(z, site)` as what ablated heads put out in place of `z`, `[batch, position, head, d_head]`.

    `prepare(z, site)` is called for each layer on `sample_size` reference examples, and returns a dict of tensors that
    the hook finds in `site.prepared`. `positionwise` promises that the result at a position depends on neither the
    other positions nor their number.
    """
    if not isinstance(name, str) or not name:
        raise UserError('register_hook takes the hook\'s name: write @register_hook("name") above the function.')
    if sample_size < 1:
        raise UserError(f"The sample_size of the hook {name!r} must be 1 or more.")
    scope, options = sys._getframe(1).f_globals, {"sample_size": sample_size, "positionwise": positionwise}

    def decorate(function: Function) -> Function:
        hook = Hook(name=name, file=file_of(scope), function=function, prepare=prepare, **options)  # type: ignore[arg-type]
        register(hook, scope)
        if isinstance(function, FunctionType):
            vars(function)["ablation_hook"] = hook
        return function

    return decorate
