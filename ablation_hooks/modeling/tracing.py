"""One short forward pass, watched: which modules ran, where attention mixed its values, and what fed what.

Each attention's result is replaced by a pattern that silences other heads at each token. A tensor that shows the same
pattern holds the heads side by side. This needs no weights, so it holds in any precision and on any device.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ablation_hooks.modeling.probing import is_weighted, made_up_tokens, outer_modules, probing

# Primes, which tell the axes and the stacks apart.
ROWS, SOURCE_LENGTH, TARGET_LENGTH = 2, 11, 13

_PRODUCTS = {"matmul", "bmm", "__matmul__"}
_READ_ONLY_THE_FIRST = {"to", "type_as", "view_as", "reshape_as", "expand_as"}

Sources = int
"""A set of weighted calls, softmaxes and attentions, each a bit: those that reach a tensor with no other in between."""


@dataclass(eq=False)
class Call:
    """One call of a module. Shapes are those of its first argument and its first output."""

    module: nn.Module
    path: str
    parent: "Call | None"
    is_weighted: bool
    input_shape: tuple[int, ...]
    reads: Sources
    children: list["Call"] = field(default_factory=list)
    output_shape: tuple[int, ...] = ()
    writes: Sources = 0
    """Those of its first output."""
    inside: Sources = 0
    """Those that arose during the call."""
    heads: dict[str, int] = field(default_factory=dict)
    """For `input` and `output`: the number of heads that lie there side by side, if any do."""

    def walk(self) -> Iterator["Call"]:
        """Itself and all the calls within it, in their order."""
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> list["Call"]:
        """Itself first."""
        return [self, *self.parent.ancestors()] if self.parent else [self]


@dataclass(frozen=True)
class Attention:
    """One product of attention weights and values."""

    source: Sources
    call: Call
    heads: int
    queries: int
    keys: int


@dataclass(frozen=True)
class Trace:
    root: Call
    attentions: list[Attention]
    softmaxes: dict[Sources, Call]
    """Those that no product above explains: a router's, or an attention's that we cannot follow."""


def traced(model: Any) -> Trace:
    """Of a transformers model's base model, to which the paths refer."""
    base, ids = model.base_model, made_up_tokens(model, ROWS, SOURCE_LENGTH)
    inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if model.config.is_encoder_decoder and "decoder_input_ids" in inspect.signature(base.forward).parameters:
        inputs["decoder_input_ids"] = made_up_tokens(model, ROWS, TARGET_LENGTH)
    if getattr(model.config.get_text_config(), "use_cache", False):
        inputs["use_cache"] = False
    tracer = _Tracer()
    with probing(model), ExitStack() as handles:
        for module, path in {module: path for path, module in reversed(list(outer_modules(base)))}.items():
            enter = partial(tracer.enter, path, is_weighted(module))
            handles.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            handles.enter_context(module.register_forward_hook(tracer.leave))
        with tracer:
            base(**inputs)
    return Trace(tracer.root, tracer.attentions, tracer.softmaxes)


def pattern(length: int, heads: int) -> Tensor:
    """`[row, position, head]`, true where a head speaks. Of any two heads, each speaks somewhere without the other."""
    token = torch.arange(ROWS * length).view(ROWS, length, 1)
    bit = token // 2 % max((heads - 1).bit_length(), 1)
    return (torch.arange(heads) >> bit) % 2 == token % 2


class _Tracer(TorchFunctionMode):
    root: Call

    def __init__(self) -> None:
        super().__init__()
        self.attentions: list[Attention] = []
        self.softmaxes: dict[Sources, Call] = {}
        self._sources = WeakTensorKeyDictionary()
        self._open: list[tuple[Call, Sources]] = []
        self._next, self._weights = 1, 0

    def enter(self, path: str, weighted: bool, module: nn.Module, args: Any, kwargs: Any) -> None:
        parent, first = self._open[-1][0] if self._open else None, next(_tensors((args, kwargs)), None)
        call = Call(module, path, parent, weighted, _shape(first), self._of((args, kwargs)))
        if parent:
            parent.children.append(call)
        else:
            self.root = call
        self._open.append((call, self._next))
        if weighted and args and args[0] is first:
            call.heads["input"] = self._heads_in(first)

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        call, start = self._open.pop()
        first = next(_tensors(output), None)
        if call.is_weighted:
            self._mark(output, self._new())
        elif first is not None and not call.children and not self._of(first):
            self._mark(first, call.reads)  # It ran a kernel of its own.
        call.output_shape, call.writes, call.inside = _shape(first), self._of(first), self._next - start
        call.heads["output"] = self._heads_in(first)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        if name == "__setitem__":
            self._mark([args[0], args[0]._base], self._of((args, args[0]._base)))
        if not self._open or self._open[-1][0].is_weighted or next(_tensors(result), None) is None:
            return result
        if name.endswith("_like") or name.startswith("new_"):
            return result
        operands, call = list(_tensors((args, kwargs))), self._open[-1][0]
        sources = self._of(operands[:1] if name in _READ_ONLY_THE_FIRST else operands)
        if name == "scaled_dot_product_attention":
            if _is_by_query(result):
                return self._silenced(result, operands[1].shape[-2])
        elif name in _PRODUCTS and self._of(operands[0]) & self._weights and _is_by_query(result):
            self.softmaxes.pop(self._weights, None)
            return self._silenced(result, operands[0].shape[-1])
        if name in ("softmax", "scaled_dot_product_attention"):
            own = self._new()
            self.softmaxes[own], self._weights, sources = call, own if _is_by_query(result) else 0, sources | own
        self._mark(result, sources)
        if operands and result is operands[0] and result._base is not None:
            self._mark(result._base, sources | self._of(result._base))
        return result

    def _silenced(self, mixed: Tensor, keys: int) -> Tensor:
        """`mixed` is `[row, head, query, d_head]`, or has the first two axes as one."""
        length, width = mixed.shape[-2:]
        heads = mixed.shape[:-2].numel() // ROWS
        values = pattern(length, heads).mT[..., None] * torch.linspace(0.5, 1, width)
        result = values.reshape(mixed.shape).contiguous().to(mixed)
        self.attentions.append(Attention(self._new(), self._open[-1][0], heads, length, keys))
        self._mark(result, self.attentions[-1].source)
        return result

    def _heads_in(self, values: Any) -> int:
        sources = self._of(values)
        last = next((each for each in reversed(self.attentions) if each.source & sources), None)
        if last is None or values.shape[:2] != (ROWS, last.queries) or values.shape[2:].numel() % last.heads:
            return 0
        speaks = (values.reshape(ROWS, last.queries, last.heads, -1) != 0).any(dim=3).cpu()
        leaks = speaks & ~pattern(last.queries, last.heads)
        return last.heads if speaks.flatten(0, 1).any(dim=0).all() and not leaks.any() else 0

    def _new(self) -> Sources:
        self._next <<= 1
        return self._next >> 1

    def _of(self, values: Any) -> Sources:
        return reduce(or_, (self._sources.get(each, 0) for each in _tensors(values)), 0)

    def _mark(self, values: Any, sources: Sources) -> None:
        for each in _tensors(values) if sources else ():
            self._sources[each] = sources


def _is_by_query(values: Tensor) -> bool:
    return values.dim() > 2 and values.shape[-2] in (SOURCE_LENGTH, TARGET_LENGTH) and len(values) % ROWS == 0


def _shape(values: Tensor | None) -> tuple[int, ...]:
    return () if values is None else tuple(values.shape)


def _tensors(values: Any) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, tuple | list | Mapping):
        for each in values.values() if isinstance(values, Mapping) else values:
            yield from _tensors(each)
