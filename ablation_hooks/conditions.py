"""Names of heads and conditions, and the grids made of them. Needs no torch."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ablation_hooks.errors import UserError, unknown

BASELINE = "baseline"
GRIDS = ("single", "all-but-one", "layer")
STACKS = ("", "enc", "dec", "cross")

_TERM = re.compile(r"(?:(enc|dec|cross):)?L(\d+)(?:(-only-)?H(\d+))?", re.IGNORECASE)


class Layer(NamedTuple):
    """One layer's attention. `stack` is empty unless the model is an encoder-decoder."""

    stack: str
    number: int

    def __str__(self) -> str:
        return f"{self.stack}:L{self.number}" if self.stack else f"L{self.number}"


Layout = Mapping[Layer, Sequence[int]]
"""The heads in each layer, by their original numbers."""


class Term(NamedTuple):
    """One part of a condition's name: `L3H10` (single), `L3-only-H10` (all-but-one) or `L3` (layer, no head)."""

    grid: str
    layer: Layer
    head: int | None

    def __str__(self) -> str:
        if self.head is None:
            return str(self.layer)
        return f"{self.layer}{'-only-' if self.grid == 'all-but-one' else ''}H{self.head}"

    def order(self) -> tuple[int, int, int, int]:
        return STACKS.index(self.layer.stack), self.layer.number, GRIDS.index(self.grid), self.head or 0


@dataclass(frozen=True)
class Condition:
    """A named set of ablated heads."""

    name: str
    heads: Mapping[Layer, tuple[int, ...]]
    grid: str | None = None
    """None for the baseline, and for a sum such as `L3H10+L4H2`."""


NO_HEADS = Condition(BASELINE, {})


def parse_term(text: str) -> Term | None:
    """The grid, layer and head that a name stands for; None for `baseline`, a sum of heads or any other name."""
    match = _TERM.fullmatch(text.strip())
    if match is None:
        return None
    stack, layer, only, head = match.groups()
    grid = "layer" if head is None else "all-but-one" if only else "single"
    return Term(grid, Layer((stack or "").lower(), int(layer)), None if head is None else int(head))


def condition_order(name: str) -> tuple[int, tuple[int, ...], str]:
    """Sort key: the baseline, each grid by layer and head, then the other conditions."""
    term = parse_term(name)
    if term is None:
        return (-1 if name == BASELINE else len(GRIDS)), (), name
    return GRIDS.index(term.grid), term.order(), name


def resolve_condition(heads: str | Iterable[str], layout: Layout) -> Condition:
    """The condition that `L3H10+L4H2` or `["L3H10", "L4H2"]` names in a model, under its canonical name."""
    names = [heads] if isinstance(heads, str) else list(heads)
    parts = [part for name in names if name != BASELINE for part in str(name).split("+")]
    terms = sorted({_checked_term(part, layout) for part in parts}, key=Term.order)
    ablated: dict[Layer, set[int]] = {}
    for term in terms:
        chosen = (head for head in layout[term.layer] if (head == term.head) == (term.grid == "single"))
        ablated.setdefault(term.layer, set()).update(chosen)
    name = "+".join(map(str, terms)) or BASELINE
    by_layer = {layer: tuple(sorted(chosen)) for layer, chosen in ablated.items() if chosen}
    return Condition(name, by_layer, terms[0].grid if len(terms) == 1 else None)


def grid_conditions(grid: str, layout: Layout) -> list[Condition]:
    if grid not in GRIDS:
        raise unknown("grid", grid, [*GRIDS, "none"])
    if grid == "layer":
        terms = [Term(grid, layer, None) for layer, heads in layout.items() if heads]
    else:
        terms = [Term(grid, layer, head) for layer, heads in layout.items() for head in heads]
    return [resolve_condition(str(term), layout) for term in terms]


def _checked_term(text: str, layout: Layout) -> Term:
    term = parse_term(text)
    if term is None:
        raise UserError(
            f"Cannot read the head {text!r}. Write L3H10 (layer 3, head 10, from 0), L3 or L3-only-H10, joined by +."
        )
    if term.layer not in layout:
        stacks = [[layer for layer in layout if layer.stack == stack] for stack in STACKS]
        spans = ", ".join(f"{layers[0]} to {layers[-1]}" for layers in stacks if layers)
        raise UserError(f"Unknown head {text!r}: this model's layers are {spans}, counted from 0.")
    present = layout[term.layer]
    if term.head is not None and term.head not in present:
        raise UserError(
            f"Unknown head {text!r}: the heads of {term.layer} are {', '.join(map(str, present)) or 'all gone'}."
        )
    return term
