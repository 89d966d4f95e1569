"""A task's documents, each with the requests that the harness made of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd
from lm_eval.api.task import ConfigurableTask

from ablation_hooks.data.gold import plain
from ablation_hooks.data.keeping import check_names, kept
from ablation_hooks.data.text import column_key
from ablation_hooks.digests import code_digest
from ablation_hooks.errors import unknown


@dataclass(frozen=True)
class Document:
    task: Any
    instances: Sequence[Any]
    gold: Sequence[int]
    """The right choices, if it has choices."""

    @property
    def fields(self) -> dict[str, Any]:
        return self.instances[0].doc

    @property
    def texts(self) -> list[str]:
        return [text for each in self.instances for text in each.args if isinstance(text, str)]

    def __str__(self) -> str:
        return f"item {self.instances[0].doc_id} of {self.task.config.task}"


def documents_of(task: Any) -> list[Document]:
    """In their order. The task's requests have been built."""
    return [Document(task, list(own), ()) for _, own in groupby(task.instances, key=lambda each: each.doc_id)]


def scores_itself(task: Any) -> bool:
    return callable(task.config.process_results) or type(task).process_results is not ConfigurableTask.process_results


def scoring_digest(task: Any) -> str | None:
    if not scores_itself(task):
        return None
    own = task.config.process_results
    # As format 1 recorded it, so that such a run resumes.
    return code_digest(own if callable(own) else type(task).process_results, portable=False)


def kept_fields(documents: Sequence[Document], names: Sequence[str]) -> pd.DataFrame | None:
    """The fields that `--keep` names."""
    if not names:
        return None
    check_names(names, texts=())
    fields = {column_key(name): name for name in documents[0].fields}
    for name in names:
        if column_key(name) not in fields:
            raise unknown("column", name, fields.values())
    columns = {name: [plain(each.fields.get(fields[column_key(name)])) for each in documents] for name in names}
    return pd.DataFrame(kept(columns, [" ".join(each.texts) for each in documents]))
