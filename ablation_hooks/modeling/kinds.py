"""What a checkpoint was trained to do. transformers loads one kind's weights into another if their shapes fit."""

from collections.abc import Iterable
from typing import Any

SEQUENCE_CLASSIFIER = "a sequence classifier"
# By the end of a class's name, or by the `task_type` of an adapter.
_KINDS = {
    "ForSequenceClassification": SEQUENCE_CLASSIFIER,
    "SEQ_CLS": SEQUENCE_CLASSIFIER,
    "ForTokenClassification": "a token classifier",
    "TOKEN_CLS": "a token classifier",
    "ForQuestionAnswering": "an extractive question-answering model",
    "QUESTION_ANS": "an extractive question-answering model",
    "ForMultipleChoice": "a multiple-choice model",
}


def head_kind(names: Iterable[str | None] | None) -> str | None:
    """From class names or task types. None for a language model, a bare encoder, and where they do not say."""
    return next((kind for name in names or () for end, kind in _KINDS.items() if name and name.endswith(end)), None)


def adapter_kind(config: Any) -> str | None:
    """From a PEFT config, which names the model's class where it has no task type."""
    return head_kind([config.task_type, (config.auto_mapping or {}).get("base_model_class")])


def problem_kind(config: Any) -> str | None:
    """None if a sequence classifier's outputs are a choice of one label."""
    problem = getattr(config, "problem_type", None)
    if problem == "multi_label_classification":
        return f"a multi-label classifier (its config's problem_type is {problem})"
    if problem == "regression":
        return f"a regression model (its config's problem_type is {problem})"
    return "a regression model or a scorer, with one output" if config.num_labels == 1 else None
