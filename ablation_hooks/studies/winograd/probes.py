"""Logistic regression on attention, under the paper's protocol and the strict one, and the choice of common heads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

FOLDS = 5
FEWEST_TO_TRAIN = 10
_RANKED = 32


class Fold(NamedTuple):
    """By language, the rows to train on; and the rows that a probe of that language is tested on."""

    train: Mapping[str, np.ndarray]
    test: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class ProbeProtocol:
    differences: np.ndarray
    """`[row, head]`: the attention to the correct candidate minus that to the wrong one."""
    languages: np.ndarray
    folds: Sequence[Fold]
    strict: bool

    @property
    def name(self) -> str:
        return "strict" if self.strict else "paper"

    @cached_property
    def points(self) -> dict[str, np.ndarray]:
        """What each language gives each head, from its probes of all folds."""
        return {
            language: points_from(np.sum([weights[language] for weights in self._weights if language in weights], 0))
            for language in dict.fromkeys(language for weights in self._weights for language in weights)
        }

    def ranking(self, fold: int = 0, tested: str | None = None) -> np.ndarray | None:
        """The heads, best first. The strict one knows neither the tested language nor any row of the tested fold."""
        if not self.strict:
            return _ranked(self.points.values(), [each for fold in self._weights for each in fold.values()])
        weights = [each for language, each in self._weights[fold].items() if language != tested]
        return _ranked(map(points_from, weights), weights) if weights else None

    def marks(self, source: str, heads: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`[fold, row]`: 1 where the probe of `source` on these heads is right, 0 where wrong, NaN where not tested."""
        marks = np.full((len(self.folds), len(self.languages)), np.nan)
        for number, fold in enumerate(self.folds):
            if source in fold.train:
                marks[number, fold.test[source]] = self._tested(fold, source, heads)
        return marks

    def top_marks(self, source: str, count: int) -> np.ndarray:
        """As `marks`, with the best `count` heads."""
        if not self.strict:
            return self.marks(source, np.asarray(self.ranking())[:count])
        marks = np.full((len(self.folds), len(self.languages)), np.nan)
        for number, rows, ranking in self.rankings():
            if source in (fold := self.folds[number]).train:
                marks[number, rows] = self._tested(fold, source, ranking[:count])[np.isin(fold.test[source], rows)]
        return marks

    def rankings(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For the strict protocol: a fold, the rows that it tests in one language, and the ranking for them."""
        for number, fold in enumerate(self.folds):
            for tested in list(fold.test.values())[:1]:
                for language in np.unique(self.languages[tested]):
                    if (ranking := self.ranking(number, language)) is not None:
                        yield number, tested[self.languages[tested] == language], ranking

    def _tested(self, fold: Fold, source: str, heads: np.ndarray | slice) -> np.ndarray:
        features = self.differences[:, heads]
        probe = LogisticRegression().fit(*alternated(features[fold.train[source]]))
        inputs, labels = alternated(features[fold.test[source]])
        return probe.predict(inputs) == labels

    @cached_property
    def _weights(self) -> list[dict[str, np.ndarray]]:
        return [
            {
                language: LogisticRegression().fit(*alternated(self.differences[rows])).coef_[0]
                for language, rows in fold.train.items()
            }
            for fold in self.folds
        ]


def paper_protocol(differences: np.ndarray, languages: np.ndarray, seed: int) -> ProbeProtocol:
    """A tenth of each language is its test set. Each fold leaves out as many again, which the paper validates on."""
    trains: list[dict[str, np.ndarray]] = [{} for _ in range(FOLDS)]
    tests = {}
    for language in trainable(languages):
        rest, held_out = train_test_split(np.flatnonzero(languages == language), train_size=0.9, random_state=seed)
        tests[language] = np.r_[held_out, np.flatnonzero(languages != language)]
        for number, train in enumerate(trains):
            train[language] = train_test_split(rest, test_size=len(held_out), random_state=seed + number)[0]
    return ProbeProtocol(differences, languages, [Fold(train, tests) for train in trains], strict=False)


def strict_protocol(differences: np.ndarray, languages: np.ndarray, groups: np.ndarray, seed: int) -> ProbeProtocol:
    """Cross-validation over groups of twins and their translations, so that every row is tested once."""
    generator = np.random.default_rng(seed)
    fold_of = generator.permutation(groups.max() + 1)[groups] % FOLDS
    order, folds = generator.permutation(len(groups)), []
    for number in range(FOLDS):
        tested, rest = np.flatnonzero(fold_of == number), order[fold_of[order] != number]
        rows = {language: rest[languages[rest] == language] for language in trainable(languages)}
        train = {language: each for language, each in rows.items() if len(each) > 1 and len(tested)}
        folds.append(Fold(train, dict.fromkeys(train, tested)))
    return ProbeProtocol(differences, languages, folds, strict=True)


def trainable(languages: np.ndarray) -> list[str]:
    """Those with enough rows to be split, the largest first."""
    codes, counts = np.unique(languages, return_counts=True)
    return [str(codes[index]) for index in np.argsort(-counts, kind="stable") if counts[index] >= FEWEST_TO_TRAIN]


def alternated(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and labels: odd rows are correct minus wrong, with label 1, and even rows the reverse."""
    labels = np.arange(len(differences)) % 2
    return differences * (2 * labels - 1)[:, None], labels


def points_from(weights: np.ndarray) -> np.ndarray:
    """31 for the largest weight, 30 for the next, and so on."""
    points = np.zeros(len(weights), int)
    best = np.argsort(-np.abs(weights), kind="stable")[:_RANKED]
    points[best] = np.arange(_RANKED)[::-1][: len(best)]
    return points


def _ranked(points: Iterable[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
    """Equal points are ordered by the size of the summed weights."""
    return np.lexsort((-np.abs(np.sum(weights, axis=0)), -np.sum(list(points), axis=0)))
