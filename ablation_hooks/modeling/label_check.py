"""Testing a classifier's label order on the data, since the names in a config may be stale."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc

from ablation_hooks.data.registry import TaskConfig
from ablation_hooks.data.splits import Split
from ablation_hooks.digests import seed_of
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.labels import checkpoint_order, label_order
from ablation_hooks.modeling.loading import Loaded, usable_length
from ablation_hooks.modeling.sites import evaluating
from ablation_hooks.runtime.devices import device_of

Labelled = tuple[tuple[str, ...], int]
"""An example's texts, and its label's place among the task's."""

# Examples for each label. The check takes more only while the answer is open.
_LOOKS = (10, 40, 120, 360)
_MOST_EXAMPLES = 4096
_CERTAIN, _CLEAR, _SUSPECT, _NO_SIGN = 1e-4, 1e-3, 0.05, 0.15
# Cohen's kappa. On adversarial data a model can score below chance, and so a little above it in another order.
_LEAST_KAPPA = 0.25


@dataclass(frozen=True)
class _Evidence:
    """For the order that scores highest, against the order in use."""

    best: list[int]
    """Each output's label."""
    count: int
    accuracy: float
    best_accuracy: float
    kappa: float
    p_gain: float
    """Of a sign test between the two orders."""
    p_chance: float
    """Of the best order's accuracy, if outputs and labels were independent."""
    rivals: int
    """A bound on the orders that the best was picked from, for Bonferroni's correction."""

    @property
    def is_conclusive(self) -> bool:
        return self.is_better(_CERTAIN) and self.kappa >= _LEAST_KAPPA

    def is_better(self, level: float) -> bool:
        p = max(self.p_gain, self.p_chance)
        return p == 0 or math.log(p) + math.log(self.rivals) < math.log(level)


def checked_order(
    loaded: Loaded, task: TaskConfig, given: Sequence[str], splits: Mapping[str, Split], max_length: int
) -> tuple[list[str], str | None]:
    """The task's labels in the order of the model's outputs, and perhaps a warning. Refuses an order that is wrong."""
    order = label_order(loaded.model.config, task, given)
    mixed = chain.from_iterable(zip_longest(*(_shuffled(code, split) for code, split in splits.items())))
    numbered = any(split.numbered for split in splits.values())
    return order, order_warning(loaded, task, given, filter(None, mixed), max_length, numbered)


def order_warning(
    loaded: Loaded,
    task: TaskConfig,
    given: Sequence[str],
    examples: Iterable[Labelled],
    max_length: int,
    numbered: bool = False,
) -> str | None:
    """As `checked_order`, on examples in a random order. `numbered` is whether the data has numbers for labels."""
    order, named = label_order(loaded.model.config, task, given), checkpoint_order(loaded.model.config, task)
    used = [task.labels.index(label) for label in order]
    found = _gathered(_predictions(loaded, examples, usable_length(loaded.model, max_length)), used)
    best = ",".join(task.labels[label] for label in found.best)
    if found.best != used and found.is_better(_SUSPECT):
        scores = (
            f"on {found.count:,} examples, {','.join(order)} scores {found.accuracy:.0%} "
            f"and --label-order {best} scores {found.best_accuracy:.0%}."
        )
        or_data = " Or the data numbers its labels in another order than the task: then write them as names." * numbered
        # Where the user and the checkpoint agree, the data may be made to fool the model.
        if found.is_conclusive and not (given and order == named):
            fooled = f" If the data is made to fool models, keep the order by --label-order {','.join(order)}."
            cure = f"Give that order.{or_data}{fooled * (order == named)}"
            raise UserError(f"The label order is wrong: {scores} {cure}")
        warning = f"The label order may be wrong: {scores}{or_data}"
    else:
        warning = None
    is_confirmed = found.best == used and found.p_chance < _CLEAR
    if loaded.inherited_labels and not given and order != list(task.labels) and not is_confirmed:
        raise UserError(
            f"{loaded.name} has an adapter with its own classifier, but only the base model names its labels, and "
            f"{found.count:,} examples do not confirm them. Give the adapter's order: --label-order {','.join(order)} "
            f"if it kept the base's, or {','.join(task.labels)} if it took the task's."
        )
    return warning


def _shuffled(language: str, split: Split) -> Iterator[Labelled]:
    for item in np.random.default_rng(seed_of("labels", language)).permutation(len(split.labels))[:_MOST_EXAMPLES]:
        yield tuple(column[0] for column in split.columns([int(item)])), int(split.labels[item])


def _predictions(loaded: Loaded, examples: Iterable[Labelled], max_length: int) -> Iterator[tuple[int, int]]:
    """Each example's highest output and its label. A repeated example is no new evidence."""
    seen = set()
    for texts, label in examples:
        if texts not in seen:
            seen.add(texts)
            inputs = loaded.tokenizer(*([text] for text in texts), truncation=True, max_length=max_length)
            with torch.no_grad(), evaluating(loaded.model):
                logits = loaded.model(**inputs.convert_to_tensors("pt").to(device_of(loaded.model))).logits
            yield int(logits.argmax()), label


def _gathered(predictions: Iterator[tuple[int, int]], used: list[int]) -> _Evidence:
    confusion = np.zeros((len(used), len(used)), int)
    for look in _LOOKS:
        for output, label in islice(predictions, min(look * len(used), _MOST_EXAMPLES) - confusion.sum()):
            confusion[output, label] += 1
        found = _evidence(confusion, used)
        if found.best == used and found.p_chance < _CLEAR:
            break
        if found.is_conclusive or (look > _LOOKS[0] and max(found.p_gain, found.p_chance) > _NO_SIGN):
            break
    return found


def _evidence(confusion: np.ndarray, used: list[int]) -> _Evidence:
    """`confusion` is `[output, label]`."""
    size, count = len(used), int(confusion.sum())
    # Among orders that score alike, the nearest to the one in use.
    outputs, best = linear_sum_assignment(confusion + np.eye(size)[used] / (size + 1), maximize=True)
    moved = best != used
    right, best_right = confusion[outputs, used], confusion[outputs, best]
    gained, lost = best_right[moved].sum(), right[moved].sum()
    total = max(count, 1)
    chance = min(float(confusion.sum(axis=1) @ confusion.sum(axis=0)[best]) / total**2, 1 - 1e-9)
    return _Evidence(
        best=best.tolist(),
        count=count,
        accuracy=right.sum() / total,
        best_accuracy=best_right.sum() / total,
        kappa=(best_right.sum() / total - chance) / (1 - chance),
        p_gain=float(bdtrc(gained - 1, gained + lost, 0.5)),
        p_chance=float(bdtrc(best_right.sum() - 1, count, chance)),
        rivals=min(math.factorial(size), size * math.perm(size, int(moved.sum()))),
    )
