"""Giving the harness's tasks only the splits that they use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import cache
from pathlib import Path
from typing import Any

import datasets
from lm_eval.api.task import ConfigurableTask

from ablation_hooks.data.hub import Repository
from ablation_hooks.harness.languages import split_of


@contextmanager
def only_used_splits(num_fewshot: int | None) -> Iterator[None]:
    """The harness would download every split, and refuse a copy of a data set that lacks its first subset."""
    usual, repository = ConfigurableTask.download, cache(Repository)

    def download(task: Any, dataset_kwargs: dict[str, Any] | None = None, **options: Any) -> None:
        path, subset, evaluated = str(task.DATASET_PATH), task.DATASET_NAME, split_of(task)
        is_plain = type(task) is ConfigurableTask and not dataset_kwargs and not task.config.custom_dataset
        splits = repository(path).splits(subset) if is_plain and ("/" in path or Path(path).is_dir()) else {}
        if evaluated not in splits:
            return usual(task, dataset_kwargs, **options)
        own = task.config.num_fewshot
        has_shots = own != 0 and (own if num_fewshot is None else num_fewshot)
        with redirect_stderr(sys.__stderr__):  # The harness's bars are silenced, but a download's must show.
            read = {split: repository(path).read(subset, split) for split in (splits if has_shots else [evaluated])}
        # A task opens the split of its shots even if it takes none, so the evaluated one stands in.
        task.dataset = datasets.DatasetDict(dict.fromkeys(splits, read[evaluated]) | read)
        return None

    ConfigurableTask.download = download
    try:
        yield
    finally:
        ConfigurableTask.download = usual
