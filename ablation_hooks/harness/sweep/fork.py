"""The forking sweep of a causal language model.

A tree goes through the model once (`trace`). A condition's copy joins the batch at its first layer, where it shares
the baseline's attention: the site hands on a row for each copy, and the residual stream broadcasts. All of it is the
model's own code, run on a twin that shares the model's weights and whose layers we may wrap.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.products import Anchor, Product
from ablation_hooks.harness.sweep.readout import Baseline, Readout
from ablation_hooks.harness.sweep.requests import Tree
from ablation_hooks.hooks.calling import with_heads_replaced
from ablation_hooks.hooks.conditions import Condition, Layer
from ablation_hooks.modeling.sites import editing, places_of


def start_of(condition: Condition) -> int:
    return min(layer.number for layer in condition.heads)


@dataclass
class Trace:
    """The baseline pass over one tree."""

    inputs: dict[str, Tensor]
    alibi: tuple[Tensor, Tensor] | None
    """The positions and the mask of a branching tree, for a model that must get them layer by layer."""
    nodes: Tensor
    """Those at which a token is scored."""
    places: Tensor
    tokens: Tensor
    """The scored tokens, each with its place among `nodes`."""
    anchors: dict[Product, Anchor] | None
    """Kept only for a pass in bf16."""
    layers: dict[int, tuple[Tensor, Any]] = field(default_factory=dict)
    """Each layer's input and output."""
    readout: Baseline = field(init=False)
    scores: tuple[Tensor, Tensor] = field(init=False)


@dataclass
class _Pass:
    trace: Trace
    conditions: Sequence[Condition] = ()
    """By starting layer; none in the baseline pass."""
    bf16: bool = False
    rows: Sequence[Condition] = ()
    """Those that the layer is now being called for."""


class Fork:
    def __init__(self, model: Any) -> None:
        self._readout, self._device = Readout(model), model.device
        shared: dict[int, Any] = {id(each): each for each in (*model.parameters(), *model.buffers())}
        # GPT-2 spells its activation out in eight steps; torch has the same formula as one.
        shared |= {id(each): nn.GELU("tanh") for each in model.modules() if type(each) is NewGELUActivation}
        self._twin = copy.deepcopy(model, shared)
        self._takes_positions = "position_ids" in inspect.signature(model.base_model.forward).parameters
        self._pass: _Pass
        for layer, place in places_of(self._twin).items():
            block: Any = place.block
            block.forward = partial(self._through_layer, layer.number, block.forward)
            for module in block.modules():
                if (weight := _weight_of(module)) is not None:
                    module.forward = partial(self._multiply, Product.of(weight, module.bias))

    @torch.no_grad()
    def trace(self, tree: Tree, bf16: bool) -> Trace:
        def tensor(values: Any) -> Tensor:
            return torch.as_tensor(values).to(self._device, non_blocking=True)

        inputs, alibi = {"input_ids": tensor([tree.tokens])}, None
        if tree.has_branches and self._takes_positions:
            inputs |= {"position_ids": tensor([tree.positions]), "attention_mask": tensor(tree.mask())}
        elif tree.has_branches:
            alibi = tensor(tree.positions), tensor(tree.mask())
        nodes, tokens = torch.tensor(list(tree.scored)).T
        nodes, places = nodes.unique(return_inverse=True)
        trace = Trace(inputs, alibi, tensor(nodes), tensor(places), tensor(tokens), {} if bf16 else None)
        hidden = self._hidden(_Pass(trace))
        if bf16:
            trace.readout = self._readout.baseline(hidden)
        trace.scores = self._readout.scores(hidden, trace.places, trace.tokens, None)
        return trace

    @torch.no_grad()
    def scores(
        self, trace: Trace, conditions: Sequence[Condition], example: Example, intervention: Intervention, bf16: bool
    ) -> tuple[Tensor, Tensor]:
        """As `Readout.scores`, for conditions that are sorted by their starting layer."""
        this = _Pass(trace, conditions, bf16)

        def edit(z: Tensor, layer: Layer) -> Tensor:
            ablated = [row.heads.get(layer) for row in this.rows]
            if not any(ablated):
                return z
            if start_of(this.rows[0]) == layer.number:
                replaced = intervention.replacement(z[0], layer, example)
                heads = intervention.layout[layer]
                return torch.stack([with_heads_replaced(z[0], replaced, heads, each or ()) for each in ablated])
            pairs = zip(z, ablated, strict=True)
            return torch.stack([intervention.apply(row, layer, example, each) if each else row for row, each in pairs])

        with editing(self._twin, {layer for condition in conditions for layer in condition.heads}, edit):
            hidden = self._hidden(this)
        return self._readout.scores(hidden, trace.places, trace.tokens, trace.readout if bf16 else None)

    def _hidden(self, this: _Pass) -> Tensor:
        self._pass = this
        try:
            return self._twin.base_model(**this.trace.inputs, use_cache=False)[0][:, this.trace.nodes]
        finally:
            del self._pass

    def _through_layer(self, number: int, own: Callable[..., Any], hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        this, trace = self._pass, self._pass.trace
        if not this.conditions:
            trace.layers[number] = hidden, own(hidden, *args, **_side_inputs(kwargs, trace, 1))
            return trace.layers[number][1]
        baseline_input, baseline_output = trace.layers[number]
        running = [each for each in this.conditions if start_of(each) < number]
        joining = [each for each in this.conditions if start_of(each) == number]
        outputs = []
        for rows, inputs in [(running, hidden), (joining, baseline_input)]:
            if rows:
                this.rows = rows
                grown = (_for_rows(each, len(inputs)) for each in args)
                outputs.append(own(inputs, *grown, **_side_inputs(kwargs, trace, len(inputs))))
        if len(outputs) < 2:
            return outputs[0] if outputs else baseline_output
        if isinstance(outputs[0], Tensor):
            return torch.cat(outputs)
        return torch.cat([output[0] for output in outputs]), *outputs[0][1:]

    def _multiply(self, product: Product, tokens: Tensor) -> Tensor:
        anchors, packed = self._pass.trace.anchors, tokens.flatten(0, -2)
        if self._pass.bf16 and anchors is not None:
            length = len(anchors[product].input)
            output = product.near(packed, [anchors[product]], [(len(packed) // length, length)], "bf16")
        else:
            output = product.exact(packed)
        if anchors is not None and not self._pass.conditions:
            # Copies, since a model may go on to change either in place.
            anchors[product] = Anchor(packed.clone(), output.clone())
        return output.unflatten(0, tokens.shape[:-1])


def _weight_of(module: nn.Module) -> Tensor | None:
    """`[output, input]`, of a plain linear layer. A subclass may compute something else."""
    if type(module) is Conv1D:
        return module.weight.T
    return module.weight if type(module) is nn.Linear else None


def _side_inputs(kwargs: dict[str, Any], trace: Trace, rows: int) -> dict[str, Any]:
    """Most broadcast over the batch. XGLM checks its mask's shape, and BLOOM's `alibi` is `[row * head, 1, key]`."""
    if trace.alibi is not None:
        positions, mask = trace.alibi
        kwargs = kwargs | {"alibi": kwargs["alibi"][..., positions], "attention_mask": mask}
    if "alibi" in kwargs:
        kwargs = kwargs | {"alibi": kwargs["alibi"].repeat(rows, 1, 1)}
    return {name: _for_rows(value, rows) for name, value in kwargs.items()}


def _for_rows(value: Any, rows: int) -> Any:
    return value.expand(rows, -1, -1, -1) if isinstance(value, Tensor) and value.dim() == 4 else value
