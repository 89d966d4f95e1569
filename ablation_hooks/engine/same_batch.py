"""The generic executor for rounded weights, where the shape of a batch changes its scores.

The baseline is computed in a stack of copies, and every condition takes a place in a stack of that very shape. So a
delta compares like with like, and that of a head without effect is zero.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch

from ablation_hooks.conditions import Condition, Layer
from ablation_hooks.engine.examples import Example
from ablation_hooks.engine.executor import Pair, Pass, Scores
from ablation_hooks.engine.generic import Generic
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.modeling.weights import is_quantised

# Enough to fill a GPU with a large model. Every layer's output is cached for the whole stack.
_MOST_TOKENS = 8192
# What a forward pass costs whatever its size, as a share of a full one.
_OVERHEAD = 1 / 16


class SameBatch(Generic):
    def groups(self, examples: Sequence[Example], conditions: Iterable[Condition], budget: int) -> list[list[int]]:
        return super().groups(examples, () if is_quantised(self.task.model) else conditions, min(budget, _MOST_TOKENS))

    def begin(self, examples: Sequence[Example], intervention: Intervention, precision: str) -> "SameBatchPass":
        return SameBatchPass(self, [example.compact() for example in examples], intervention)


class SameBatchPass(Pass):
    """Each call of `scores` has a baseline of its own, so ask for that in the same call."""

    copies: int
    """Of the examples, in the latest call's stack."""

    def __init__(self, executor: SameBatch, examples: Sequence[Example], intervention: Intervention) -> None:
        super().__init__(executor.task, examples, intervention)
        self._executor = executor

    def scores(self, pairs: Sequence[Pair], precision: str, budget: int) -> Scores:
        count = len(self.examples)
        for copies in (self._cheapest(pairs, min(budget, _MOST_TOKENS)), 1):
            self._stack = Generic.begin(self._executor, list(self.examples) * copies, self.intervention, precision)
            # Some kernels round a row by its place in the batch. Then nothing is stacked.
            table = self._stack.baseline.table().unflatten(0, (-1, count))
            if torch.equal(table, table[:1].expand_as(table)):
                break
        self.copies, self.baseline = copies, self._stack.baseline.take(list(range(count)))
        return super().scores(pairs, precision, budget)

    def _cheapest(self, pairs: Sequence[Pair], budget: int) -> int:
        if is_quantised(self.task.model):  # It may scale its activations by the whole batch.
            return 1
        tokens = sum(len(example.sequences) for example in self.examples) * max(map(len, self.examples))
        sizes = [len(places) for places in _by_layers(pairs).values()]

        def cost(copies: int) -> float:
            return (1 + sum(-(-size // copies) for size in sizes)) * (copies * tokens + _OVERHEAD * budget)

        return min(range(1, max(1, budget // tokens) + 1), key=cost)

    def _ablated(self, pairs: Sequence[Pair], precision: str, budget: int) -> Iterator[tuple[list[int], Scores]]:
        count = len(self.examples)
        for places in _by_layers(pairs).values():
            # In the order into which the stack sorts them.
            names = sorted(places)
            for chosen in (names[start : start + self.copies] for start in range(0, len(names), self.copies)):
                conditions = [pairs[places[name][0]].condition for name in chosen]
                conditions += conditions[-1:] * (self.copies - len(chosen))
                rows = [Pair(row, conditions[row // count]) for row in range(self.copies * count)]
                wanted = {
                    place: copy * count + pairs[place].example
                    for copy, name in enumerate(chosen)
                    for place in places[name]
                }
                yield list(wanted), self._stack.scores(rows, precision, sys.maxsize).take(list(wanted.values()))


def _by_layers(pairs: Sequence[Pair]) -> dict[frozenset[Layer], dict[str, list[int]]]:
    """The ablated pairs' places, by the layers and the name of their condition."""
    places: dict[frozenset[Layer], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, pair in enumerate(pairs):
        if pair.condition.heads:
            places[frozenset(pair.condition.heads)][pair.condition.name].append(place)
    return places
