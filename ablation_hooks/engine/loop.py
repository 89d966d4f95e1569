"""The reference executor: the model's own forward pass, once for each example and condition."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablation_hooks.conditions import NO_HEADS, Condition, Layer
from ablation_hooks.engine.examples import Batch, Example
from ablation_hooks.engine.executor import Executor, Pair, Pass, Scores, forward
from ablation_hooks.engine.generating import ablating_generation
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

    def _scores(self, example: Example, condition: Condition) -> Scores:
        model = self.task.model
        if self.task.generates:
            ablated = partial(ablating_generation, model, example, condition, self.intervention)
            return self.task.generated(example, ablated)
        batch = Batch.of([example], model)
        with torch.no_grad(), ablating(model, batch, condition, self.intervention):
            outputs = forward(model, batch)
        if batch.targets:
            positions = batch.targets.positions[..., None].to(outputs.logits.device)
            outputs = token_scores(outputs.logits.take_along_dim(positions, 1), batch.targets)
        with torch.no_grad():
            return self.task.scores(outputs, batch)


def ablating(
    model: PreTrainedModel, batch: Batch, condition: Condition, intervention: Intervention
) -> AbstractContextManager[None]:
    """Around a forward pass of `batch`."""

    def edit(z: Tensor, layer: Layer) -> Tensor:
        rows, heads = zip(z, batch.sequences, strict=True), condition.heads[layer]
        return torch.stack([intervention.apply(own, layer, *row, heads) for own, row in rows])

    return surely_editing(model, condition.heads, edit)
