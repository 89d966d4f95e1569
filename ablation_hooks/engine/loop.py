"""The reference executor: the model's own forward pass, once for each example and condition."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ablation_hooks.conditions import NO_HEADS, Condition, Layer
from ablation_hooks.engine.examples import Batch, Example
from ablation_hooks.engine.executor import Executor, Pair, Pass, Scores, forward
from ablation_hooks.engine.intervention import Intervention, surely_editing
from ablation_hooks.engine.readout import token_scores


class Loop(Executor):
    name = "loop"

    def begin(self, examples: Sequence[Example], intervention: Intervention, precision: str) -> Pass:
        return _LoopPass(self.task, examples, intervention)


class _LoopPass(Pass):
    @cached_property
    def baseline(self) -> Scores:  # type: ignore[override]
        return Scores.joined(self._scores(example, NO_HEADS) for example in self.examples).cpu()

    def _ablated(self, pairs: Sequence[Pair], precision: str, budget: int) -> Iterator[tuple[list[int], Scores]]:
        for place, pair in enumerate(pairs):
            yield [place], self._scores(self.examples[pair.example], pair.condition)

    @torch.no_grad()
    def _scores(self, example: Example, condition: Condition) -> Scores:
        def edit(z: Tensor, layer: Layer) -> Tensor:
            rows, heads = zip(z, example.sequences, strict=True), condition.heads[layer]
            return torch.stack([self.intervention.apply(row, layer, example, each, heads) for row, each in rows])

        model = self.task.model
        batch = Batch.of([example], model)
        with surely_editing(model, condition.heads, edit):
            outputs = forward(model, batch)
        if batch.targets:
            outputs = token_scores(outputs.logits.take_along_dim(batch.targets.positions[..., None], 1), batch.targets)
        return self.task.scores(outputs, batch)
