"""The tables of accuracy: curves, the chosen size, how far each language could go, and the cross-language matrix.

A change is pruned minus whole, on the same examples. `all` pools the languages' examples; translations of a premise
count as one cluster.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.analysis.estimates import Estimate, change_of, mean_of, share_of
from ablation_hooks.pruning.results import ALL, CHOSEN, EVERY, RANDOM, alone
from ablation_hooks.pruning.samples import LabelledExamples
from ablation_hooks.pruning.study import Study, first, most_within


def curves(study: Study) -> pd.DataFrame:
    """`order` is `chosen`, `random` (their mean), `random-1` and so on, or a method by that row's language alone.

    Such a method's `against_chosen` is its accuracy less the chosen order's, wherever they remove different heads.
    """
    rows = []
    for language, parts in _groups(study.samples.test):
        orders = {CHOSEN: [study.chosen]} | ({RANDOM: study.random} if study.random else {})
        orders |= {f"{RANDOM}-{number}": [order] for number, order in enumerate(study.random, 1)}
        rivals = {alone(guide.method): order for guide, order in study.compared.items() if language in guide.languages}
        orders |= {name: [order] for name, order in rivals.items()}
        for name, own in orders.items():
            against = [] if name == RANDOM or name.startswith(f"{RANDOM}-") else study.random
            rows += [
                {"order": name, "language": language}
                | _point(study, parts, own, count, against)
                | _columns("against_chosen", _against_chosen(study, parts, rivals.get(name, study.chosen), count))
                for count in study.counts
            ]
    return pd.DataFrame(rows)


def choice(study: Study) -> pd.DataFrame:
    """The exported model on the test split, and on the examples that chose its size."""
    validation = _validation_changes(study, study.count)
    return pd.DataFrame(
        {"language": language, "whole": _correct(study, parts, [study.chosen], 0).mean()}
        | _point(study, parts, [study.chosen], study.count, study.random)
        | {"validation_change": validation.get(language, np.nan)}
        for language, parts in _groups(study.samples.test)
    )


def limits(study: Study, tolerance: float) -> pd.DataFrame:
    """How far the chosen order goes within the tolerance on the validation split, and what that costs on test.

    `all` holds the pooled languages to it. `every` holds each of them to it at once, and gives the worst one's changes.
    """
    changes = {count: _validation_changes(study, count) for count in study.counts}
    choosing, rows = list(study.samples.stopping), []
    for name in [*changes[0], *[EVERY] * (len(choosing) > 1)]:
        held = choosing if name == EVERY else [name]
        count = most_within(tolerance, study.counts, ([each[code] for each in changes.values()] for code in held))
        parts = [study.samples.test[code] for code in (choosing if name == ALL else held) if code in study.samples.test]
        groups = [[items] for items in parts] if name == EVERY else [parts] * bool(parts)
        tested = [_difference(study, each, study.chosen, [study.chosen], count, 0) for each in groups if count]
        rows.append(
            {"language": name, "removed": count, "share": count / study.counts[-1]}
            | {"validation_change": min(changes[count][code] for code in held)}
            | _columns("change", min(tested, default=None))
        )
    return pd.DataFrame(rows)


def matrix(study: Study) -> pd.DataFrame:
    """Heads chosen by `source` (or by all choosing languages at once), tested in `language`."""
    return pd.DataFrame(
        {"source": source, "language": language} | _point(study, [items], [order], study.matrix_count, [])
        for source, order in _sources(study).items()
        for language, items in study.samples.test.items()
    )


def guides(study: Study) -> pd.DataFrame:
    """How each source serves the other languages: against the whole model, their own choices, and the joint one."""
    rows, count = [], study.matrix_count
    for source, order in _sources(study).items():
        others = {code: items for code, items in study.samples.test.items() if code != source}
        changes = {code: _difference(study, [items], order, [order], count, 0) for code, items in others.items()}
        if not changes:
            continue
        worst = min(changes, key=lambda code: changes[code].value)
        parts, choosing = list(others.values()), [items for code, items in others.items() if code in study.guides]
        own = [
            study.correct(items, order, count) * 1.0 - study.correct(items, study.guides[items.language], count)
            for items in choosing
        ]
        is_alone = source != ALL and len(study.guides) > 1
        rows.append(
            {"source": source, "worst_language": worst}
            | _columns("change", _difference(study, parts, order, [order], count, 0))
            | _columns("worst", changes[worst])
            | _columns("against_own", change_of(np.concatenate(own), _clusters(choosing)) if own else None)
            | _columns(
                "against_all", _difference(study, parts, order, [study.chosen], count, count) if is_alone else None
            )
        )
    return pd.DataFrame(rows)


def at_chance(study: Study) -> list[str]:
    """The languages in which the whole model is not clearly better than always giving the commonest label."""
    return [
        code
        for code, items in study.samples.test.items()
        if not share_of(study.correct(items, [], 0), items.clusters).low
        > np.bincount(items.gold).max() / len(items.gold)
    ]


def _point(
    study: Study,
    parts: Sequence[LabelledExamples],
    orders: Sequence[list[int]],
    count: int,
    random: Sequence[list[int]],
) -> dict[str, Any]:
    """`lead` is over the mean of the `random` orders, of which `beaten` are worse."""
    correct, clusters = _correct(study, parts, orders, count), _clusters(parts)
    change = (change_of if len(orders) == 1 else mean_of)(correct - _correct(study, parts, orders, 0), clusters)
    accuracy = share_of(correct, clusters)
    differs = random and 0 < count < study.counts[-1]
    lead = _difference(study, parts, orders[0], random, count, count) if differs else None
    beaten = sum(accuracy.value > _correct(study, parts, [order], count).mean() + 1e-12 for order in random)
    return (
        {"removed": count, "share": count / study.counts[-1], "n": accuracy.n}
        | {"accuracy": accuracy.value, "low": accuracy.low, "high": accuracy.high}
        | _columns("change", change if count else change._replace(low=np.nan, high=np.nan))
        | _columns("lead", lead)
        | {"beaten": beaten if differs else np.nan}
    )


def _against_chosen(study: Study, parts: Sequence[LabelledExamples], order: list[int], count: int) -> Estimate | None:
    if first(order, count) == first(study.chosen, count):
        return None
    return _difference(study, parts, order, [study.chosen], count, count)


def _difference(
    study: Study,
    parts: Sequence[LabelledExamples],
    order: list[int],
    others: Sequence[list[int]],
    count: int,
    their_count: int,
) -> Estimate:
    values = _correct(study, parts, [order], count) - _correct(study, parts, others, their_count)
    return (change_of if len(others) == 1 else mean_of)(values, _clusters(parts))


def _validation_changes(study: Study, count: int) -> dict[str, float]:
    return {
        language: float(np.mean(_correct(study, parts, [study.chosen], count) - _correct(study, parts, [[]], 0)))
        for language, parts in _groups(study.samples.stopping)
    }


def _sources(study: Study) -> dict[str, list[int]]:
    return study.guides | ({ALL: study.chosen} if len(study.guides) > 1 else {})


def _groups(samples: dict[str, LabelledExamples]) -> Iterator[tuple[str, list[LabelledExamples]]]:
    yield from ((code, [items]) for code, items in samples.items())
    if len(samples) > 1:
        yield ALL, list(samples.values())


def _correct(study: Study, parts: Sequence[LabelledExamples], orders: Sequence[list[int]], count: int) -> np.ndarray:
    return np.concatenate([np.mean([study.correct(each, order, count) for order in orders], axis=0) for each in parts])


def _clusters(parts: Sequence[LabelledExamples]) -> np.ndarray:
    return np.concatenate([items.clusters for items in parts])


def _columns(name: str, estimate: Estimate | None) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate[:3] if estimate else [np.nan] * 3, strict=True))
