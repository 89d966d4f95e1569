"""The census's oracle: a model's weights, found by their names, without the package."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from census_models import inputs_for
from torch import Tensor, nn

_PROJECTION = r"(o_proj|o_a_proj|out_proj|c_proj|out_lin|dense|Wo|o|linear_out|output)(\.linear)?"
_ATTENTION = r"\w*(attn|[aA]ttention)s?(\.\d+)?(\.output|\.output_projection)?|mixer|temporal_block"
_HEAD_COUNTS = ("num_heads", "num_attention_heads", "n_heads", "n_head")
_MLP = (
    r"mlp|ffn|ff|feed_forward|feedforward|block_sparse_moe|moe|fc2|(?<!attention\.)output\.dense|ffn_output"
    r"|DenseReluDense|mlp_block|mixer"
)


def has_heads(model: Any) -> bool:
    return any(re.search("Attention(?<!RwkvSelfAttention)$", type(each).__name__) for each in model.modules())


def projections(model: Any) -> dict[str, tuple[Tensor, int]]:
    """By layer: the output projection's weight as `[input, output]`, and the number of heads."""
    found = {}
    for layer, name, module in _projections(model):
        weight = module.weight.data
        if hasattr(module, "n_groups"):  # DeepSeek-V4 has a matrix for each group of heads.
            weight = weight.unflatten(0, (module.n_groups, -1)).mT
        else:
            weight = weight if type(module).__name__ == "Conv1D" else weight.T
        found[layer] = weight, _head_count(model, name)
    return found


def value_weights(model: Any) -> tuple[list[str], list[Tensor]] | None:
    """The heads that read the last key/value head of the first attention, and that head's value weights."""
    layer, name, projection = _projections(model)[0]
    attention, heads = model.get_submodule(re.sub(rf"(\.output)?\.{_PROJECTION}$", "", name)), _head_count(model, name)
    values = [each for key, each in attention.named_modules() if re.search(r"\b(v|v_proj|v_lin|value(_proj)?)$", key)]
    if len(values) != 1 or not isinstance(values[0], nn.Linear) or not isinstance(projection, nn.Linear):
        return None
    d_head = projection.in_features // heads
    group = heads * d_head // values[0].out_features
    return [f"{layer}H{head}" for head in range(heads - group, heads)], [
        p.data[-d_head:] for p in values[0].parameters()
    ]


def mlp_weights(model: Any) -> dict[str, list[Tensor]]:
    """By layer: all the parameters of its MLP, or of that MLP's last linear layer."""

    def is_mlp(name: str, module: nn.Module) -> bool:
        is_other_mixer = name.endswith("mixer") and not re.search("(MLP|MoE)$", type(module).__name__)
        if name.endswith("ffn") and isinstance(module, nn.Linear):  # ALBERT's first linear layer.
            return False
        return bool(re.search(rf"\d\.(\w+\.)?({_MLP})$", name)) and not is_other_mixer and "expert" not in name

    found: dict[str, list[Tensor]] = {}
    for layer, _, module in _numbered(model, [each for each in _calls(model) if is_mlp(*each)], by_layer=True):
        # A norm inside the module may serve the residual too, and a router the next layer.
        own = [each.data for name, each in module.named_parameters() if not re.search(r"[nN]orm|^gate\.", name)]
        found.setdefault(f"{layer}-mlp", []).extend(own)
    return found


@contextmanager
def scaled(weights: list[Tensor], factor: float) -> Iterator[None]:
    saved = [each.clone() for each in weights]
    try:
        for each in weights:
            each.mul_(factor)
        yield
    finally:
        for each, before in zip(weights, saved, strict=True):
            each.copy_(before)


def _projections(model: Any) -> list[tuple[str, str, Any]]:
    def is_projection(name: str, module: nn.Module) -> bool:
        match = re.fullmatch(rf"(.*\.(?:{_ATTENTION}))\.{_PROJECTION}", name)
        if not match or "bottleneck" in name or not hasattr(module, "weight"):
            return False
        kind = type(model.get_submodule(match[1])).__name__
        return not re.search("Mamba|Mixer|Delta|(?<!^Kimi)Linear|Lightning|RecurrentBlock|Conv", kind)

    return _numbered(model, [each for each in _calls(model) if is_projection(*each)])


def _calls(model: Any) -> list[tuple[str, nn.Module]]:
    """The modules that run on text, in their order, once for each call."""
    calls: list[tuple[str, nn.Module]] = []
    handles = [
        module.register_forward_pre_hook(lambda module, _, name=name: calls.append((name, module)))
        for name, module in model.named_modules()
    ]
    with torch.no_grad():
        model(**inputs_for(model))
    for handle in handles:
        handle.remove()
    return calls


def _numbered(model: Any, calls: list[tuple[str, Any]], by_layer: bool = False) -> list[tuple[str, str, Any]]:
    """Each with its layer's name: by the number in its path or, where numbers repeat, by its turn."""
    stacks: dict[str, list[tuple[str, Any]]] = {}
    for name, module in calls:
        stack = ""
        if model.config.is_encoder_decoder or type(model).__name__ in ("BartForCausalLM", "MarianForCausalLM"):
            is_cross = re.search("encoder_attn|cross_?att|EncDec", name)
            stack = "cross:" if is_cross else "dec:" if re.search(r"\b(text_)?decoder\.", name) else "enc:"
        if not any(name.startswith(f"{outer}.") for outer, _ in stacks.get(stack, ())):
            stacks.setdefault(stack, []).append((name, module))
    found = []
    for stack, own in stacks.items():
        numbers = [int(re.findall(r"\.(\d+)", name)[0]) for name, _ in own]
        repeats = len({name for name, _ in own}) < len(own) if by_layer else len(set(numbers)) < len(own)
        found += [(f"{stack}L{n}", *each) for n, each in zip(range(len(own)) if repeats else numbers, own, strict=True)]
    return found


def _head_count(model: Any, name: str) -> int:
    parent = model.get_submodule(name.rpartition(".")[0])
    outer = [model.get_submodule(name.rsplit(".", up)[0]) for up in (1, 2)]
    owners = [parent, getattr(outer[1], "self", None), getattr(parent, "config", None), model.config.get_text_config()]
    return next(count for each in owners for key in _HEAD_COUNTS if isinstance(count := getattr(each, key, None), int))
