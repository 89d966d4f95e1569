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
from ablation_hooks.errors import UserError
from ablation_hooks.harness.folders import read_files, split_files
from ablation_hooks.harness.languages import split_of


@contextmanager
def only_used_splits(num_fewshot: int | None) -> Iterator[None]:
    """The harness would download every split, and refuse a copy of a data set that lacks its first subset."""
    usual, repository, read_once = ConfigurableTask.download, cache(Repository), cache(read_files)

    def download(task: Any, dataset_kwargs: dict[str, Any] | None = None, **options: Any) -> None:
        path, subset, evaluated = str(task.DATASET_PATH), task.DATASET_NAME, split_of(task)
        is_plain = type(task) is ConfigurableTask and not dataset_kwargs and not task.config.custom_dataset
        splits = repository(path).splits(subset) if is_plain and ("/" in path or Path(path).is_dir()) else {}
        own = task.config.num_fewshot
        has_shots = own != 0 and (own if num_fewshot is None else num_fewshot)
        if evaluated not in splits:
            named = _named_splits(task.config)
            is_laid_out = subset and Path(path).is_dir() and not task.config.custom_dataset
            is_laid_out = (
                is_laid_out and not repository(path).has_subsets and "data_files" not in (dataset_kwargs or {})
            )
            if not is_laid_out:
                return usual(task, dataset_kwargs, **options)
            if not (files := split_files(Path(path), subset, named if has_shots else {evaluated}, evaluated)):
                raise UserError(
                    f"{path} has no folder or file for {subset}. Add it, or choose others with --languages."
                )
            read = {split: read_once(tuple(paths)) for split, paths in files.items()}
            shots = task.config.fewshot_config.split or task.config.training_split or task.config.validation_split
            if has_shots and shots and shots not in read and not task.config.fewshot_config.samples:
                raise UserError(
                    f"{path} lacks the {shots} split of {subset}, for shots. Add it, or give --num-fewshot 0."
                )
            task.dataset = datasets.DatasetDict(dict.fromkeys(named, read[evaluated]) | read)
            return None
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


def _named_splits(config: Any) -> set[str]:
    usual = config.test_split, config.validation_split, config.training_split, config.fewshot_split
    return set(filter(None, [*usual, config.fewshot_config.split]))
