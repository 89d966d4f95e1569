"""The task of `sweep(data={...}, score=function)`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ablation_hooks.engine.examples import Batch
from ablation_hooks.engine.settings import Settings
from ablation_hooks.runs.metrics import Metric
from ablation_hooks.tasks.custom import Task
from ablation_hooks.tasks.registry import ScoreFunction


class FunctionTask(Task):
    def __init__(
        self, settings: Settings, code: ScoreFunction, data: Mapping[str, Any], clusters: Any, metrics: Sequence[Metric]
    ) -> None:
        """`clusters` is one list for all languages, or a list for each."""
        self._code, self._data, self._clusters = code, data, clusters
        self.metrics = [metrics] if isinstance(metrics, Metric) else list(metrics)
        super().__init__(settings, code)

    def examples(self) -> Mapping[str, Sequence[Any]]:
        return self._data

    def clusters(self, language: str) -> Sequence[Any] | None:
        if self._clusters is None:
            return super().clusters(language)
        return self._clusters.get(language, ()) if isinstance(self._clusters, Mapping) else self._clusters

    def encode(self, example: Any) -> Any:
        return (self._code.encode or super().encode)(example)

    def score(self, outputs: Any, batch: Batch) -> Any:
        return self._code.function(outputs, batch)
