"""A model's map: its row in the table or what discovery finds, checked by behaviour, and kept while the model lives."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from ablation_hooks.conditions import Layer
from ablation_hooks.errors import UserError, one_line
from ablation_hooks.modeling.architectures import BUILT_IN, Architecture, EncoderParts, architecture_of, row_of
from ablation_hooks.modeling.discovery import (
    Route,
    Unverified,
    attention_around,
    discovered,
    mlp_of,
    projection_of,
    turn_of,
)
from ablation_hooks.modeling.tracing import ROWS, Call, Trace, traced

_HALVES = {"": (), "enc": ("encoder",), "dec": ("decoder",), "cross": ("encoder", "decoder")}
# With these, long inputs are attended to otherwise than the short one on which a sweep tries its executor.
_SPARSE_ATTENTION = ("attention_type", "attention_window", "sliding_window")


@dataclass(frozen=True)
class ModelMap:
    attention: Mapping[Layer, Route]
    mlps: Mapping[Layer, Route]
    why_no_mlps: str | None


_maps: WeakKeyDictionary[nn.Module, tuple[ModelMap, object]] = WeakKeyDictionary()
_lock = threading.RLock()


def routes_of(model: Any, mlp: bool = False) -> Mapping[Layer, Route]:
    """The rows that come with the package are tested with it, so their heads can be had without a forward pass."""
    if not mlp:
        row = BUILT_IN.get(model.config.model_type)
        return _routes_in(row, model) if row else map_of(model).attention
    found = map_of(model)
    if found.why_no_mlps:
        raise UserError(
            f"The MLP blocks of {type(model).__name__} cannot be ablated: {found.why_no_mlps}. Its heads can."
        )
    return {**found.attention, **found.mlps}


def map_of(model: Any) -> ModelMap:
    """Of a transformers model without a wrapper. The first call runs it once, on a few tokens."""
    with _lock:
        found, outline = _maps.get(model, (None, None))
        if found is None or _outline(model, found) != outline:
            found = _checked(model)
            _maps[model] = found, _outline(model, found)
        return found


def removed_heads(model: Any) -> dict[str, list[int]]:
    """What `ablate prune` has cut out of the model, by the layer's number."""
    return getattr(model.config, "removed_heads", {})


def layers_path(model: Any) -> str:
    """From the base model to its list of layers, in a model that has one."""
    paths = {route.block.rpartition(".")[0] for route in routes_of(model).values()}
    if len(paths) > 1:
        raise UserError(f"{type(model).__name__} has several lists of layers. Give --model an encoder, such as BERT.")
    return paths.pop()


def encoder_parts(model: Any) -> EncoderParts | None:
    """For the fused executor, if the layers have BERT's modules and no others. A sweep verifies the arithmetic."""
    if row := BUILT_IN.get(model.config.model_type):
        return row.parts
    parts, routes = EncoderParts(), routes_of(model)
    linears = (parts.query, parts.key, parts.value, parts.projection, parts.up, parts.down)
    expected = dict.fromkeys(linears, nn.Linear) | dict.fromkeys(
        (parts.attention_norm, parts.output_norm), nn.LayerNorm
    )

    def is_alike(layer: Layer, route: Route) -> bool:
        modules = model.base_model.get_submodule(route.block).named_modules()
        found = {name: type(each) for name, each in modules if list(each.parameters(recurse=False))}
        return found == expected and not layer.stack and not route.turn

    is_sparse = any(vars(model.config).get(name) for name in _SPARSE_ATTENTION)
    return parts if not is_sparse and all(is_alike(*each) for each in routes.items()) else None


def _checked(model: Any) -> ModelMap:
    name, row = type(model).__name__, row_of(model.config.model_type)
    routes = _routes_in(row, model) if row else {}
    try:
        trace = traced(model)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"The heads of {name} cannot be found, since it does not run on token ids alone: {one_line(error)}"
        ) from error
    try:
        layers = {layer: (route, _fitted(trace, model, layer, route)) for layer, route in routes.items()}
        layers = layers if row else discovered(trace)
    except Unverified as reason:
        if row and model.config.model_type not in BUILT_IN:
            raise UserError(
                f"The row that register_architecture gave {row.name!r} is wrong for {name}: {reason}. Fix it, or "
                "remove it: most models need none."
            ) from None
        raise UserError(f"The heads of {name} cannot be ablated: {reason}. See docs/models.md.") from None
    attention = {layer: route for layer, (route, _) in layers.items()}
    try:
        return ModelMap(attention, _mlps(layers), None)
    except Unverified as reason:
        return ModelMap(attention, {}, str(reason))


def _mlps(layers: Mapping[Layer, tuple[Route, Call | None]]) -> dict[Layer, Route]:
    routes = {}
    for layer, (route, block) in layers.items():
        if layer.stack != "cross":
            routes[layer._replace(kind="mlp")] = (
                replace(route, site=site.path, side="output", heads=1, turn=turn_of(block, site))
                if block and (site := mlp_of(block))
                else replace(route, site=route.block, heads=0)
            )
    if not any(route.heads for route in routes.values()):
        raise Unverified("none was found in its layers")
    blocks = [block for layer, (_, block) in layers.items() if block and layer.stack != "cross"]
    if len(set(blocks)) < len(blocks):
        raise Unverified("each of its blocks holds several layers")
    return routes


def _routes_in(row: Architecture, model: Any) -> dict[Layer, Route]:
    def routes() -> Iterator[tuple[Layer, Route]]:
        # Half of an encoder-decoder may be loaded alone, as T5EncoderModel is.
        if all(hasattr(base, half) for half in _HALVES[stack.name]):
            count, owner = attrgetter(stack.head_count)(model.config), stack.layers.rpartition(".")[0]
            for number, block in enumerate(base.get_submodule(stack.layers)):
                block.get_submodule(stack.site)
                path = f"{stack.layers}.{number}"
                yield Layer(stack.name, number), Route(path, f"{path}.{stack.site}", stack.side, count, owner)

    base = model.base_model
    found: dict[Layer, Route] = {}
    for stack in row.stacks:
        try:
            found |= dict(routes())
        except (AttributeError, TypeError) as error:
            raise UserError(
                f"{type(model).__name__} does not fit the row of {row.name}: {one_line(error)}. "
                f"That row expects {stack.layers}[n].{stack.site} in the base model; print the model and compare."
            ) from error
    if not found:
        raise UserError(f"{type(model).__name__} does not fit the row of {row.name}: it has none of that row's layers.")
    return found


def _fitted(trace: Trace, model: Any, layer: Layer, route: Route) -> Call | None:
    """The call of a row's block, once the trace bears out that its site holds that many heads."""
    module_at, calls = model.base_model.get_submodule, list(trace.root.walk())
    blocks, sites = ([call for call in calls if call.module is module_at(path)] for path in (route.block, route.site))
    heads = route.heads - len(removed_heads(model).get(str(layer.number), ()))
    # A decoder alone does not call its cross-attention.
    if not heads or (layer.stack == "cross" and not sites and not model.config.is_encoder_decoder):
        return blocks[0] if blocks else None
    if len(blocks) != 1 or len(sites) != 1:
        raise Unverified(f"{route.site} ran {len(sites)} times in a forward pass, not once")
    (block,), (site,) = blocks, sites
    sources = site.reads if route.side == "input" else site.writes
    if attention := next((each for each in reversed(trace.attentions) if each.source & sources), None):
        projection_of(trace, attention)
        if site.heads.get(route.side) == heads:
            return block
    # Where an attention cannot be followed, the row vouches for the heads' order, but must name what reads them.
    elif any(source & sources and attention_around(call) for source, call in trace.softmaxes.items()):
        shape = site.input_shape if route.side == "input" else site.output_shape
        if len(shape) == 3 and shape[0] == ROWS and shape[2] % heads == 0:
            return block
    raise Unverified(f"the {route.side} of {route.site} is not {heads} attention heads side by side")


def _outline(model: Any, found: ModelMap) -> object:
    """What a map rests on. It changes if layers or heads are cut out, or a wrapper that lay on a path is gone."""
    module_at, routes = model.base_model.get_submodule, [*found.attention.values(), *found.mlps.values()]
    try:
        lists = [list(map(id, module_at(path).children())) for path in {r.block.rpartition(".")[0]: 0 for r in routes}]
        widths = [getattr(module_at(route.site), "in_features", None) for route in routes]
    except AttributeError:
        return None
    config = model.config.get_text_config()
    counts = [vars(config).get(name) for name in ("num_hidden_layers", "num_attention_heads")]
    return lists, widths, counts, repr(removed_heads(model)), architecture_of(model.config.model_type)
