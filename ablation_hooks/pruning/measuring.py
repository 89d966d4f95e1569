"""What pruning computes, cut into pieces that are kept and shared among processes. The names are the stored format:

correct/LANGUAGE/DIGEST    correct [set, example]
gradient/LANGUAGE/DIGEST   total [remaining head, 1]: absolute gradients, summed over the examples
ablation/LANGUAGE/DIGEST   correct, logprob [1 + remaining head, example]
shapley/LANGUAGE/DIGEST    correct, logprob [1 + step of one order, example]
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ablation_hooks.pruning.passes import PrunedPasses, Removed
from ablation_hooks.pruning.samples import LabelledExamples
from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.work import Piece, Work

# Under a minute on two cores. Not by device, so that a folder can move between machines.
_PASSES_IN_A_PIECE = 2400


class Measurement(NamedTuple):
    """`compute` is called with a chunk of the items and `argument`, and takes about `passes` for each example."""

    kind: str
    items: LabelledExamples
    argument: Any
    passes: int
    compute: Callable[[LabelledExamples, Any], Arrays]


class Measurer:
    def __init__(self, passes: PrunedPasses, work: Work) -> None:
        self.passes, self._work = passes, work
        self.correct: dict[tuple[LabelledExamples, Removed], np.ndarray] = {}
        """Whether each example is predicted right, for all that `evaluate` was asked."""

    def evaluate(self, title: str, wanted: Iterable[tuple[LabelledExamples, Sequence[Removed]]]) -> None:
        """Sets that are asked for together share their layers and a piece."""
        jobs, planned = [], set(self.correct)
        for items, sets in wanted:
            if new := [removed for removed in dict.fromkeys(sets) if (items, removed) not in planned]:
                planned.update((items, removed) for removed in new)
                jobs.append(Measurement("correct", items, new, len(new), self._correct))
        for job, arrays in zip(jobs, self.done(title, jobs), strict=True):
            keys = [(job.items, removed) for removed in job.argument]
            self.correct.update(zip(keys, arrays["correct"], strict=True))

    def gradient(self, items: LabelledExamples, removed: Removed) -> Measurement:
        return Measurement("gradient", items, removed, 4, self._gradient)

    def ablation(self, items: LabelledExamples, removed: Removed) -> Measurement:
        return Measurement("ablation", items, removed, 1 + len(self.passes.heads) - len(removed), self._ablation)

    def shapley(self, items: LabelledExamples, removed: Removed, order: Sequence[int]) -> Measurement:
        sets = [tuple(sorted([*removed, *order[:count]])) for count in range(len(order) + 1)]
        return Measurement("shapley", items, sets, len(sets), self._shapley)

    def done(self, title: str, jobs: Sequence[Measurement]) -> list[Arrays]:
        """Each job's arrays, with its chunks joined along the last axis."""
        pieces, names = {}, []
        for job in jobs:
            chunks = list(job.items.chunks(max(1, _PASSES_IN_A_PIECE // job.passes)))
            names.append([chunk.piece_name(job.kind, job.argument) for chunk in chunks])
            for name, chunk in zip(names[-1], chunks, strict=True):
                pieces[name] = Piece(partial(job.compute, chunk, job.argument), chunk.tokens * job.passes)
        kept = self._work.compute(title, pieces, self.passes.precision)
        return [
            {key: np.concatenate([kept[name][key] for name in own], axis=-1) for key in kept[own[0]]} for own in names
        ]

    def _correct(self, items: LabelledExamples, sets: Sequence[Removed]) -> Arrays:
        return {"correct": self.passes.logits(items.examples, sets).argmax(dim=2).numpy() == items.gold}

    def _gradient(self, items: LabelledExamples, removed: Removed) -> Arrays:
        gradients = self.passes.gate_gradients(items.examples, torch.from_numpy(items.gold), removed)
        return {"total": gradients.abs().sum(dim=0)[:, None].numpy()}

    def _ablation(self, items: LabelledExamples, removed: Removed) -> Arrays:
        return _outcomes(self.passes.single_ablations(items.examples, removed), items.gold)

    def _shapley(self, items: LabelledExamples, sets: Sequence[Removed]) -> Arrays:
        return _outcomes(self.passes.logits(items.examples, sets), items.gold)


def _outcomes(logits: Tensor, gold: np.ndarray) -> Arrays:
    logprobs = logits.log_softmax(dim=2).numpy()
    return {"correct": logprobs.argmax(axis=2) == gold, "logprob": logprobs[:, np.arange(len(gold)), gold]}
