"""A classifier without large sets of heads: the fused layers, in which those heads are not computed at all."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby, pairwise

import torch
from torch import Tensor

from ablation_hooks.conditions import Condition
from ablation_hooks.engine.examples import Batch, Example
from ablation_hooks.engine.executor import Pair, Pass, Scores, forward
from ablation_hooks.engine.fused.executor import Fused, first_positions_of
from ablation_hooks.engine.fused.fork import Fork, batches
from ablation_hooks.engine.fused.workers import side_by_side
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.linear import Matmul

# In the gap between the two best logits; docs/pruning.md has bf16's measured error.
_CLOSE = 0.03


class Pruned(Fused):
    """For the hook `zero`. No baseline is near such a model, so bf16 rounds whole products."""

    name = "pruned"
    precisions = ("fp32", "bf16")

    def begin(self, examples: Sequence[Example], intervention: Intervention, precision: str) -> Pass:  # type: ignore[override]
        return _PrunedPass(self, examples, intervention)


class _PrunedPass(Pass):
    trial_slack = 8

    def __init__(self, executor: Pruned, examples: Sequence[Example], intervention: Intervention) -> None:
        super().__init__(executor.task, examples, intervention)
        self._executor = executor

    @torch.no_grad()
    def scores(self, pairs: Sequence[Pair], precision: str, budget: int) -> Scores:
        by_set: dict[str, list[int]] = {}
        for place, pair in enumerate(pairs):
            by_set.setdefault(pair.condition.name, []).append(place)
        parts = []
        for examples, sets in groupby(by_set.values(), lambda places: [pairs[place].example for place in places]):
            conditions = [pairs[places[0]].condition for places in sets]
            parts += self._in_turn([self.examples[place] for place in examples], conditions, precision, budget)
        order = torch.tensor([place for places in by_set.values() for place in places]).argsort()
        return Scores.joined(parts).cpu().take(order)

    def rounding_bound(self, pairs: Sequence[Pair], scores: Scores, precision: str) -> Tensor:
        # The closest call is always taken again, or large errors could go unseen.
        gaps = self.task.decision_gap([self.examples[pair.example] for pair in pairs], scores)
        return torch.full_like(gaps, max(_CLOSE, float(gaps.min())))

    def _in_turn(self, examples: list[Example], sets: list[Condition], precision: str, budget: int) -> list[Scores]:
        """Each set starts at the lowest layer in which it differs from the one before."""
        executor, model, whole = self._executor, self.task.model, self.intervention.layout
        layouts = [
            {layer: tuple(head for head in whole[layer] if head not in own.heads.get(layer, ())) for layer in whole}
            for own in sets
        ]
        differs = ([a[layer] != b[layer] for layer in whole][:-1] for a, b in pairwise(layouts))
        starts = [0] + [[*own, True].index(True) for own in differs]
        groups = batches(range(len(examples)), [len(example) for example in examples], budget)
        embedded = [executor.embedded(Batch.of([examples[place] for place in group], model)) for group in groups]
        states = [(tokens, {0: torch.cat(tokens)}) for tokens in embedded]
        multiply, head = Matmul.rounded if precision == "bf16" else Matmul.exact, Batch.of(examples, model)
        fork, parts = executor.fork, []
        for index, layout in enumerate(layouts):
            fork = executor.fork.keeping(layout, reusing=fork)
            compute = partial(Fork.from_layer, fork, starts[index], set(starts[index + 1 :]), multiply)
            with executor.ending_in(torch.cat(side_by_side(compute, states, model))[:, None]):
                outputs = forward(model, first_positions_of(head))
            parts.append(self.task.scores(outputs, head))
        return parts
