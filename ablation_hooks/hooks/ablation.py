"""`with ablate(model, heads)`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from ablation_hooks.conditions import Layer, names_an_mlp, resolve_condition
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.calling import Site, batch_seeds, prepare_hook, replacement, with_heads_replaced
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.modeling.sites import editing, layout_of, watching_inputs
from ablation_hooks.plugins import find


@contextmanager
def ablate(
    model: nn.Module,
    heads: str | Iterable[str],
    hook: str | Hook | Callable[[Tensor, Site], Tensor] = "zero",
    *,
    reference: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
    seed: int = 0,
) -> Iterator[None]:
    """Inside the block, the named heads (`["L3H10", "L4H2"]`, `"L3"`, `"L3-only-H10"`) put out what `hook` says.

    `"L3-mlp"` names a layer's MLP block, which a hook sees as one head.

    A hook that needs statistics, such as `mean` or `resample`, takes them from `reference`: a tokenized batch, or
    several. Blocks nest; on one head, the inner hook is applied to the outer one's result.
    """
    names = [heads] if isinstance(heads, str) else list(heads)
    layout = layout_of(model, mlp=names_an_mlp(names))
    condition = resolve_condition(names, layout)
    chosen = find(Hook, hook) if isinstance(hook, str) else Hook.of(hook)
    if chosen.prepare is not None and reference is None:
        raise UserError(
            f"The hook {chosen.name!r} needs examples to take its statistics from. "
            'Pass reference=tokenizer(texts, padding=True, return_tensors="pt").'
        )
    batches = [reference] if isinstance(reference, Mapping) else reference or []
    prepared = {
        layer: {name: value.to(next(model.parameters()).device) for name, value in values.items()}
        for layer, values in prepare_hook(chosen, model, condition.heads, batches, seed).items()
    }

    def edit(z: Tensor, layer: Layer) -> Tensor:
        inputs = watched[layer.stack]
        if inputs.continued and not chosen.positionwise:
            warnings.warn(
                f"With a cache, the hook {chosen.name!r} sees only the newest positions. If that is all it needs, "
                "register it with positionwise=True; if not, generate with use_cache=False.",
                stacklevel=1,
            )
        site = Site(
            stack=layer.stack,
            layer=layer.number,
            kind=layer.kind,
            heads=tuple(layout[layer]),
            mask=inputs.mask(z),
            language=None,
            items=None,
            prepared=prepared.get(layer, {}),
            _seeds=lambda: batch_seeds(seed, watched, layer, z),
            _token_ids=inputs.token_ids(z),
        )
        return with_heads_replaced(z, replacement(chosen, z, site), site.heads, condition.heads[layer])

    with watching_inputs(model) as watched, editing(model, condition.heads, edit):
        yield
