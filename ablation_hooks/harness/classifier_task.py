"""The harness's tasks `xnli_classifier_*`, filled in from the registry's definition of XNLI."""

from collections.abc import Sequence
from typing import Any

import datasets
import numpy as np
from lm_eval.api.task import ConfigurableTask

from ablation_hooks.data.registry import get_task
from ablation_hooks.data.sources import locate
from ablation_hooks.data.splits import read_split
from ablation_hooks.errors import UserError

TASK = get_task("xnli")
MARK = "classifier_task"
"""The column by which `ablated-classifier` knows its documents from those of the harness's own `xnli`."""


def outcome(document: dict[str, Any], results: Sequence[tuple[float, bool]]) -> dict[str, Any]:
    logprobs = [logprob for logprob, _ in results]
    # Any model can answer the requests, but only a classifier's answers add up to one.
    if not np.isclose(np.exp(logprobs).sum(), 1):
        raise UserError("xnli_classifier needs --model ablated-classifier. For a language model, use --tasks xnli.")
    gold, predicted = document[TASK.label], int(np.argmax(logprobs))
    return {"acc": float(gold == predicted), "macro_f1": (gold, predicted)}


def macro_f1(pairs: Sequence[tuple[int, int]]) -> float:
    """The mean F1 of the labels that occur as gold or as prediction, as in a run's summary."""
    gold, predicted = np.array(pairs).T
    by_label = [(gold == label, predicted == label) for label in np.union1d(gold, predicted)]
    return float(np.mean([2 * (true & said).sum() / (true.sum() + said.sum()) for true, said in by_label]))


class ClassifierTask(ConfigurableTask):
    """Reads the hub's data, or the folder that the metadata names as `data`."""

    def __init__(self, config: dict[str, Any]) -> None:
        defaults = {
            "dataset_path": TASK.data,
            "test_split": TASK.splits[0],
            "output_type": "multiple_choice",
            "num_fewshot": 0,
            # The model reads the document. The prompt serves the logs, and as the key of `--use_cache`.
            "doc_to_text": "\n".join(f"{name}: {{{{{name}}}}}" for name in TASK.texts) + f"\n{TASK.label}:",
            "doc_to_choice": TASK.labels,
            "doc_to_target": TASK.label,
            "process_results": outcome,
            "metric_list": [
                {"metric": "acc", "aggregation": "mean", "higher_is_better": True},
                {"metric": "macro_f1", "aggregation": macro_f1, "higher_is_better": True},
            ],
        }
        super().__init__(config=defaults | {key: value for key, value in config.items() if key != "class"})

    def download(self, *_: Any, **__: Any) -> None:
        config = self.config
        data = str((config.metadata or {}).get("data", config.dataset_path))
        try:
            ((language, files),) = locate(TASK, data, config.test_split, [config.dataset_name]).items()
            split = read_split(TASK, config.test_split, language, files)
        except UserError as error:
            raise UserError(str(error).replace("--data", "--metadata data=DIR")) from error
        columns = split.texts.to_dict() | {TASK.label: split.labels, MARK: [TASK.task] * len(split.labels)}
        self.dataset = {config.test_split: datasets.Dataset.from_dict(columns)}
