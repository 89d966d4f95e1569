"""Reading a model's layers, heads and MLP blocks from a trace of its forward pass."""

import inspect
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from ablation_hooks.conditions import STACKS, Layer
from ablation_hooks.modeling.tracing import ROWS, SOURCE_LENGTH, TARGET_LENGTH, Attention, Call, Sources, Trace

# Names only propose an MLP's parts. The flow of data decides where it ends.
_MLP_NAME = re.compile(
    r"(shared_)?(mlps?|ffns?|ff|moe|experts?)|feed_?forward|block_sparse_moe|router|intermediate|output|fc[12]|ffn_output"
)
_MLP_CLASS = re.compile(r"(MLP|Mlp|MoE|Moe|MoeBlock|MoEBlock|FFN|FeedForward|LayerFF)$")
_ATTENTION_CLASS = re.compile(r"(Attention|Attn)$")


class Unverified(Exception):
    """With the reason, as a clause."""


@dataclass(frozen=True)
class Route:
    """The way to a site, as paths from the base model. Paths outlast an adapter's wrapping and merging."""

    block: str
    site: str
    """The block itself, in a layer that has no such site."""
    side: Literal["input", "output"]
    heads: int
    owner: str
    """The module that is given the stack's tokens."""
    turn: tuple[int, int] | None = None
    """Where layers share modules: which of the block's calls this layer is, and how many there are."""


def discovered(trace: Trace) -> dict[Layer, tuple[Route, Call | None]]:
    """Every layer, with or without heads, and the call of its block."""
    projections: dict[Call, Attention] = {projection_of(trace, each): each for each in trace.attentions}
    blocks = {projection: _block_of(projection) for projection in projections}
    for call in filter(None, map(attention_around, trace.softmaxes.values())):
        if not any(each.call in call.walk() for each in trace.attentions):
            raise Unverified(f"{call.path} computes attention in a form in which its heads cannot be followed")
    if not projections:
        raise Unverified("its forward pass shows no softmax attention")
    has_decoder = any(each.queries == TARGET_LENGTH for each in trace.attentions)
    stacks = {call: _stack_of(each) if has_decoder else "" for call, each in projections.items()}
    layers: dict[Layer, tuple[Route, Call | None]] = {}
    for stack in (each for each in STACKS if each in stacks.values()):
        own = {call: block for call, block in blocks.items() if stacks[call] == stack}
        layers |= {Layer(stack, number): each for number, each in enumerate(_layers(trace, own))}
    return layers


def projection_of(trace: Trace, attention: Attention) -> Call:
    """The one module through which an attention's result reaches the rest of the model."""
    readers = [call for call in trace.root.walk() if call.is_weighted and call.reads & attention.source]
    if len(readers) != 1 or trace.root.writes & attention.source:
        raise Unverified(f"the heads of {attention.call.path} do not pass through one output projection")
    if readers[0].heads.get("input") != attention.heads:
        raise Unverified(
            f"silencing a head of {attention.call.path} does not silence its slice of the input of {readers[0].path}"
        )
    return readers[0]


def mlp_of(block: Call) -> Call | None:
    """The call whose output is all that a layer's feed-forward block adds, without the residual."""
    parts = _mlp_parts(block)
    if not parts:
        return None
    own, leaving = sum(part.writes for part in parts), block.writes
    for call in block.walk():
        leaving |= call.reads if call.is_weighted and call not in parts else 0
    enclosing = [call for call in parts[0].ancestors() if call in parts[-1].ancestors() and block in call.ancestors()]
    calls = Counter(call.module for call in block.walk())
    # The probe's tokens reach only some experts, so none of them may stand for the whole.
    last = [] if any("expert" in part.path for part in parts) else parts[-1:]
    # MobileBERT's last linear layer reads the residual as well.
    last = [call for call in last if _within(call.reads, own)]
    for call in [*enclosing[:-1], *last]:
        is_whole = _within(leaving & own, call.writes) and "expert" not in call.path.rpartition(".")[2]
        if is_whole and _within(call.writes, call.inside) and calls[call.module] == 1 and _is_by_token(call, block):
            return call
    raise Unverified(f"no one module of {block.path} puts out its whole feed-forward block, and that alone")


def attention_around(call: Call) -> Call | None:
    return next(filter(_is_attention, call.ancestors()), None)


def _owner_of(block: Call) -> Call:
    takers = (
        call for call in block.ancestors()[1:] if "input_ids" in inspect.signature(call.module.forward).parameters
    )
    return next(takers, block.ancestors()[-1])


def turn_of(block: Call, site: Call) -> tuple[int, int] | None:
    calls = list(_owner_of(block).walk())
    if sum(call.module is site.module for call in block.walk()) > 1:
        raise Unverified(f"{site.path} runs more than once in a layer")
    turns = [call for call in calls if call.module is block.module]
    return (turns.index(block), len(turns)) if sum(call.module is site.module for call in calls) > 1 else None


def _layers(trace: Trace, blocks: dict[Call, Call]) -> list[tuple[Route, Call | None]]:
    """`blocks` are those of one stack's projections."""
    first = next(iter(blocks.values()))
    owner, lists = _owner_of(first), {block.path.rpartition(".")[0] for block in blocks.values()}
    layers: list[tuple[Route, Call | None]] = []
    for block in (call for call in owner.walk() if call.path.rpartition(".")[0] in lists):
        routes = [
            Route(block.path, call.path, "input", call.heads["input"], owner.path, turn_of(block, call))
            for call, own in blocks.items()
            if own is block
        ]
        layers += [(route, block) for route in routes or [Route(block.path, block.path, "input", 0, owner.path)]]
    if sum(bool(route.heads) for route, _ in layers) < len(blocks):
        raise Unverified(f"it has several stacks of layers: {', '.join(sorted(lists))}")
    by_path = {route.block: (route, block) for route, block in layers}
    if len(lists) > 1 or len(by_path) < len(layers):
        return layers
    # Layers that wait for an image did not run. They keep their numbers.
    (path,) = lists
    members = [f"{path}.{name}" for name in trace.root.module.get_submodule(path)._modules]
    return [by_path.get(each, (Route(each, each, "input", 0, owner.path), None)) for each in members]


def _block_of(projection: Call) -> Call:
    members = [call for call in projection.ancestors()[1:] if call.path.rpartition(".")[2].isdigit()]
    if not members:
        raise Unverified(f"{projection.path} lies in no list of layers")
    return next((call for call in members if _mlp_parts(call)), members[-1])


def _stack_of(attention: Attention) -> str:
    if attention.queries == SOURCE_LENGTH:
        return "enc"
    return "cross" if attention.keys == SOURCE_LENGTH else "dec"


def _mlp_parts(call: Call) -> list[Call]:
    parts = []
    for child in (child for child in call.children if not _is_attention(child)):
        names = child.path.removeprefix(call.path).split(".")
        if any(map(_MLP_NAME.fullmatch, names)) or _MLP_CLASS.search(type(child.module).__name__):
            parts += [each for each in child.walk() if each.is_weighted]
        else:
            parts += _mlp_parts(child)
    return parts


def _is_attention(call: Call) -> bool:
    return bool(_ATTENTION_CLASS.search(type(call.module).__name__))


def _is_by_token(call: Call, block: Call) -> bool:
    """OPT and some mixtures of experts put the rows end to end."""
    shapes = [(ROWS, SOURCE_LENGTH), (ROWS, TARGET_LENGTH)]
    is_flat = block.input_shape[:2] in shapes and call.output_shape[:-1] == (ROWS * block.input_shape[1],)
    return is_flat or call.output_shape[:-1] in shapes


def _within(some: Sources, others: Sources) -> bool:
    return bool(some) and not some & ~others
