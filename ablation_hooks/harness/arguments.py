"""What both model types make of `heads`, `hook` and `plugins` in `--model_args`."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.metadata import version
from typing import Any

from torch import nn

from ablation_hooks.conditions import BASELINE, Condition, names_an_mlp, parse_term, resolve_condition
from ablation_hooks.digests import digest
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.ablation import ablate
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.modeling.sites import layout_of
from ablation_hooks.plugins import catalogue


def chosen_hook(name: str, plugins: str | None) -> Hook:
    """Also loads the architectures that the plugins add."""
    hook = catalogue([plugins] if plugins else []).get(Hook, str(name))
    if hook.prepare is not None:
        raise UserError(
            f"The hook {name!r} takes its statistics from a task's examples, which the harness does not show a model. "
            f"Use `ablate run --hook {name} --heads ...`, with `--task lm-eval:NAME` for a language model."
        )
    return hook


def refuse_stray(names: Iterable[str]) -> None:
    """The harness hands on arguments that it does not know, and a loaded model would ignore them."""
    for name in names:
        if parse_term(name.partition("+")[0]):
            raise UserError(f"The harness splits --model_args at commas. Join heads with +, as in heads=L0H0+{name}.")
        if meant := get_close_matches(name, ["heads", "hook", "plugins"], n=1, cutoff=0.8):
            raise UserError(f"Unknown model argument {name!r}. Did you mean {meant[0]!r}?")


@dataclass(frozen=True)
class Ablation:
    condition: Condition
    hook: Hook

    @classmethod
    def of(cls, model: nn.Module, heads: Any, hook: Hook) -> "Ablation":
        # The harness turns what it can into a number, which is then refused like any other unreadable name.
        names = heads if isinstance(heads, list | tuple) else BASELINE if heads in (None, "") else str(heads)
        return cls(resolve_condition(names, layout_of(model, mlp=names_an_mlp(names))), hook)

    def on(self, model: nn.Module) -> AbstractContextManager[None]:
        return ablate(model, self.condition.name, self.hook)

    def batch_size(self, asked: Any) -> Any:
        """A hook that looks across positions would see a batch's padding, and its scores depend on the batch."""
        return asked if self.hook.positionwise or not self.condition.heads else 1

    def record(self) -> dict[str, Any]:
        """For the results file."""
        return {
            "condition": self.condition.name,
            "heads": [
                str(layer) if layer.kind == "mlp" else f"{layer}H{head}"
                for layer, heads in self.condition.heads.items()
                for head in heads
            ],
            "hook": self.hook.name,
            "hook_fingerprint": self.hook.fingerprint(),
            "ablation_hooks_version": version("ablation-hooks"),
        }

    def keep_apart(self, cache_hook: Any, *model: object) -> None:
        """`--use_cache` keys on the request alone, so each ablation of each model gets its own table in the file."""
        if (cache := cache_hook.dbdict) is not None:
            cache.tablename = f"ablated_{digest(self.record(), *model)}"
            cache.conn.execute(f'CREATE TABLE IF NOT EXISTS "{cache.tablename}" (key TEXT PRIMARY KEY, value BLOB)')
            cache.commit()
