"""The stages of pruning: score, choose on the validation split, and then measure on the test split."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ablation_hooks.pruning.measuring import Measurer
from ablation_hooks.pruning.orders import random_order
from ablation_hooks.pruning.passes import Removed
from ablation_hooks.pruning.samples import LabelledExamples, Samples
from ablation_hooks.pruning.scoring import Guide, HeadScorer, ScoreRequest
from ablation_hooks.pruning.settings import PruneSettings, count_to_remove


@dataclass(frozen=True)
class Study:
    """Orders hold places in the model's list of heads, first to go first."""

    samples: Samples
    counts: list[int]
    """The heads that are gone at each step, from none to all."""
    count: int
    """Those that the exported model lacks."""
    matrix_count: int
    chosen: list[int]
    random: list[list[int]]
    compared: dict[Guide, list[int]]
    """Each method's order by one language, tested in that language."""
    guides: dict[str, list[int]]
    """The order that each language would choose alone."""
    measured: Mapping[tuple[LabelledExamples, Removed], np.ndarray]

    def correct(self, items: LabelledExamples, order: Sequence[int], count: int) -> np.ndarray:
        return self.measured[items, first(order, count)]


def first(order: Sequence[int], count: int) -> Removed:
    return tuple(sorted(order[:count]))


def most_within(tolerance: float, counts: Sequence[int], accuracies: Iterable[Sequence[float]]) -> int:
    """The largest count at which no curve has lost more. Each has an accuracy for every count, the first being 0."""
    curves = np.array(list(accuracies))
    return int(np.array(counts)[(curves[:, :1] - curves <= tolerance + 1e-9).all(axis=0)].max())


def run_study(settings: PruneSettings, samples: Samples, measurer: Measurer, scoring: HeadScorer) -> Study:
    total = len(measurer.passes.heads)
    counts = sorted({step * total // settings.steps for step in range(settings.steps + 1)})
    asked = None if settings.keep is None else count_to_remove(settings.keep, total)

    def curve(items: LabelledExamples, order: Sequence[int]) -> list[tuple[LabelledExamples, list[Removed]]]:
        """All orders have the same two ends, which therefore are a piece of their own."""
        return [(items, [(), tuple(range(total))]), (items, [first(order, count) for count in counts])]

    guide = Guide(settings.method, tuple(sorted(samples.stopping)))
    chosen = scoring.orders([guide], counts, max(counts[-2], asked or 0))[guide]
    wanted = [part for items in samples.stopping.values() for part in curve(items, chosen)]
    measurer.evaluate("Measuring the curves on the validation split", wanted)
    accuracies = (
        [measurer.correct[items, first(chosen, count)].mean() for count in counts]
        for items in samples.stopping.values()
    )
    count = most_within(settings.tolerance, counts, accuracies) if asked is None else asked

    random = [random_order(range(total), settings.seed, "random", number) for number in range(settings.random_orders)]
    tests = [(items, order) for order in [chosen, *random] for items in samples.test.values()]
    measurer.evaluate("Measuring the curves on the test split", [part for each in tests for part in curve(*each)])
    tests += [(items, chosen) for items in samples.stopping.values()]
    measurer.evaluate("Measuring the chosen size", [(items, [first(order, count)]) for items, order in tests])

    matrix_count = count if settings.matrix_keep is None else count_to_remove(settings.matrix_keep, total)
    matrix_count *= matrix_count < total and len({*samples.test, *samples.stopping}) > 1
    sources = [Guide(settings.method, (code,)) for code in samples.stopping if matrix_count]
    guides = {each.languages[0]: order for each, order in scoring.orders(sources, counts, matrix_count).items()}
    cuts = [first(order, matrix_count) for order in [chosen, *guides.values()]]
    measurer.evaluate(
        "Testing each language's choice on the others",
        [(items, [removed]) for removed in cuts for items in samples.test.values()],
    )

    methods = list(dict.fromkeys([settings.method, *settings.compare]))
    scoring.score(
        "Scoring the heads by exact ablation and the other methods",
        [ScoreRequest(method, code) for method in [*methods, "ablation", "random"] for code in samples.comparing],
    )
    rivals = [Guide(method, (code,)) for method in methods for code in samples.comparing if settings.compare]
    compared = scoring.orders(rivals, counts, counts[-2])
    measurer.evaluate(
        "Measuring the curves of each method",
        [part for each, order in compared.items() for part in curve(samples.test[each.languages[0]], order)],
    )
    return Study(samples, counts, count, matrix_count, chosen, random, compared, guides, measurer.correct)
