"""Scoring heads by each method, on a model that may have lost some already, and ordering them by the scores."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ablation_hooks.digests import seed_of
from ablation_hooks.pruning import estimates
from ablation_hooks.pruning.estimates import HeadScores, Losses, measured
from ablation_hooks.pruning.measuring import Measurement, Measurer
from ablation_hooks.pruning.orders import fairest_order, shapley_orders
from ablation_hooks.pruning.passes import Removed
from ablation_hooks.pruning.samples import LabelledExamples
from ablation_hooks.pruning.settings import PruneSettings
from ablation_hooks.runs.store import Arrays


class ScoreRequest(NamedTuple):
    method: str
    language: str
    removed: Removed = ()


class Guide(NamedTuple):
    """What an order is chosen by."""

    method: str
    languages: tuple[str, ...]


class HeadScorer:
    def __init__(
        self,
        measurer: Measurer,
        items: Mapping[str, LabelledExamples],
        settings: PruneSettings,
        from_run: Mapping[str, Losses],
    ) -> None:
        self._measurer, self._items, self._settings, self._from_run = measurer, items, settings, from_run
        self._layers = np.array([layer.number for layer, _ in measurer.passes.heads])
        self.scores: dict[ScoreRequest, HeadScores] = {}
        self.losses: dict[str, Losses] = {}
        """Exact ablation of the whole model, by language."""

    def score(self, title: str, requests: Iterable[ScoreRequest]) -> None:
        jobs = {request: self._jobs(request) for request in requests if request not in self.scores}
        done = iter(self._measurer.done(title, [job for own in jobs.values() for job in own]))
        for request, own in jobs.items():
            self.scores[request] = self._estimate(request, [next(done) for _ in own])

    def orders(self, guides: Sequence[Guide], counts: Sequence[int], until: int) -> dict[Guide, list[int]]:
        """Each is good for its first `until` heads. With `rescore`, they are taken anew at each of `counts`."""
        orders: dict[Guide, list[int]] = {guide: [] for guide in guides}
        for count in [0, *(count for count in counts if self._settings.rescore and 0 < count < until)]:
            removed = {guide: tuple(sorted(order[:count])) for guide, order in orders.items()}
            requests = {
                guide: [ScoreRequest(guide.method, code, removed[guide]) for code in guide.languages]
                for guide in orders
            }
            title = f"Scoring the heads again, with {count} gone" if count else "Scoring the heads"
            self.score(title, [request for own in requests.values() for request in own])
            for guide, own in requests.items():
                costs = np.stack([self.scores[request].value for request in own])
                orders[guide][count:] = fairest_order(costs, self._remaining(removed[guide]), self._settings.seed)
        return orders

    def _jobs(self, request: ScoreRequest) -> list[Measurement]:
        method, language, removed = request
        items = self._items[language]
        if method == "gradient":
            return [self._measurer.gradient(items, removed)]
        if method == "shapley":
            return [self._measurer.shapley(items, removed, order) for order in self._shapley_orders(request)]
        if method == "ablation" and (removed or language not in self._from_run):
            return [self._measurer.ablation(items, removed)]
        return []

    def _estimate(self, request: ScoreRequest, done: list[Arrays]) -> HeadScores:
        method, language, removed = request
        heads, measure, clusters = self._remaining(removed), self._settings.measure, self._items[language].clusters
        if method == "gradient":
            return estimates.gradient_scores(done[0]["total"].sum(axis=1), self._layers[heads])
        if method == "random":
            return HeadScores.plain(np.array([seed_of(self._settings.seed, language, head) / 2**63 for head in heads]))
        values = [measured(arrays, measure) for arrays in done]
        if method == "shapley":
            return estimates.shapley_scores(heads, self._shapley_orders(request), values, clusters)
        losses = Losses((values[0][0] - values[0][1:]).T, clusters) if values else self._from_run[language]
        if not removed:
            self.losses[language] = losses
        return estimates.ablation_scores(losses, measure)

    def _shapley_orders(self, request: ScoreRequest) -> list[list[int]]:
        """Each language has its own: shared orders would add the same noise to all, a spurious correlation."""
        settings, heads = self._settings, self._remaining(request.removed)
        return shapley_orders(heads, settings.shapley_orders, settings.truncation, settings.seed, request.language)

    def _remaining(self, removed: Removed) -> list[int]:
        return sorted(set(range(len(self._layers))) - set(removed))
