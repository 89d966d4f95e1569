"""One task's documents as questions, and their scores by the task's own metric."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from ablation_hooks.errors import UserError, unknown
from ablation_hooks.harness.documents import Document, documents_of, scores_itself

# The harness's metrics that only ask which choice comes out best.
_ACCURACIES = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")


def shared_metrics(tasks: Iterable[Any], asked: str | None) -> list[str]:
    """The metrics that all the tasks have and that are means over documents, the chosen one first."""
    shared: list[str] | None = None
    for task in tasks:
        means = [name for name, function in task.aggregation().items() if getattr(function, "__name__", "") == "mean"]
        if asked in task.aggregation().keys() - means:
            raise UserError(
                f"Cannot sweep {asked}: the harness computes it over the whole corpus, so no document has a score. "
                "Choose an accuracy, or use `ablate lm-eval`."
            )
        usable = [name for name in means if scores_itself(task) or name in _ACCURACIES]
        shared = usable if shared is None else [name for name in shared if name in usable]
        if not shared:
            raise UserError(
                f"{task.config.task} has no accuracy{' in common with the other tasks' if usable else ''}, and a sweep "
                f"needs a score for each document; it has {', '.join(task.aggregation())}. "
                "Add `acc` to its metric_list, in a YAML file that includes it."
            )
    if asked and asked not in (shared or []):
        raise unknown("metric", asked, shared or [])
    return sorted(shared or [], key=lambda name: name != asked)


@dataclass(frozen=True)
class Question(Document):
    """It has a request for each choice, and for `acc_mutual_info` one more for each, without context."""

    metric: str
    choices: Sequence[str]

    @property
    def only_differences_count(self) -> bool:
        """Then tokens that all the choices share need no logits."""
        return self.metric == "acc" and not scores_itself(self.task)

    def normalized(self, likelihoods: np.ndarray) -> np.ndarray:
        """`[row, request]` to `[row, choice]`: the normalised log-likelihoods, of which the highest wins."""
        own, unconditional = np.split(likelihoods, [len(self.choices)], axis=1)
        return own - unconditional if self.metric == "acc_mutual_info" else own / self._lengths()

    def gaps(self, likelihoods: np.ndarray) -> np.ndarray:
        """For each row, the error in nats between two choices that could change the prediction."""
        ranked = np.sort(self.normalized(likelihoods), axis=1)[:, -2:]
        return (ranked[:, -1] - ranked[:, 0]) * self._lengths().min()

    def columns(self, likelihoods: np.ndarray, greedy: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
        """A unit's columns, for one row of each condition."""
        logprobs = log_softmax(likelihoods[:, : len(self.choices)], axis=1)
        predictions = self.normalized(likelihoods).argmax(axis=1)
        # Rows that predict the same score the same, and asking the harness costs a millisecond.
        kinds = np.arange(len(predictions)) if scores_itself(self.task) else predictions
        _, firsts, places = np.unique(kinds, return_index=True, return_inverse=True)
        scores = np.array([self._score(likelihoods[row], greedy[row]) for row in firsts])
        return {
            "label": labels[self.gold[0]] if len(self.gold) == 1 else None,
            "prediction": np.array(labels)[predictions],
            "score": scores[places],
            "logprob": logsumexp(logprobs[:, self.gold], axis=1),
            **{
                f"logprob_{label}": logprobs[:, index] if index < len(self.choices) else np.nan
                for index, label in enumerate(labels)
            },
        }

    def _lengths(self) -> np.ndarray:
        if self.metric not in ("acc_norm", "acc_bytes"):
            return np.ones(1)
        return np.array([len(choice.encode() if self.metric == "acc_bytes" else choice) for choice in self.choices])

    def _score(self, likelihoods: np.ndarray, greedy: np.ndarray) -> float:
        if not np.isfinite(likelihoods).all():
            return np.nan  # The driver says whether the hook or the model is at fault.
        results = list(zip(likelihoods.tolist(), greedy.tolist(), strict=True))
        score = self.task.process_results(self.fields, results).get(self.metric)
        if not isinstance(score, Real | np.bool_) or not 0 <= float(score) <= 1 + 1e-9:
            raise UserError(
                f"{self.task.config.task} gives {score!r} as {self.metric} on item {self.instances[0].doc_id}, and a "
                "sweep needs a number from 0 to 1. Choose another --metric, or use `ablate lm-eval`."
            )
        return min(float(score), 1.0)


def questions_of(task: Any, metric: str) -> list[Question]:
    """In the order of the task's documents, whose requests have been built."""
    questions = []
    for instances in (each.instances for each in documents_of(task)):
        item, document = instances[0].doc_id, instances[0].doc
        choices = task.doc_to_choice(document)
        # Where the choices are contexts, as in XWinograd, `doc_to_text` names the right one.
        target = task.doc_to_text(document) if task.multiple_input else task.doc_to_target(document)
        gold = [choices.index(each) if each in choices else each for each in _listed(target)]
        if not gold or not all(isinstance(each, int) and 0 <= each < len(choices) for each in gold):
            raise UserError(
                f"Item {item} of {task.config.task} has the answer {target!r}, which is none of its {len(choices)} "
                "choices. Choose a labelled --split, or drop such rows in the task's process_docs."
            )
        questions.append(Question(task, instances, sorted(set(map(int, gold))), metric, choices))
    return questions


def _listed(target: Any) -> list[Any]:
    return target if isinstance(target, list) else [target]
