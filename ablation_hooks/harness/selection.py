"""From `--task lm-eval:NAME,...` to the harness's task objects, with their requests built as it would build them."""

import io
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

import lm_eval.utils
import numpy as np
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import Entry, Kind

from ablation_hooks.data.harness_tasks import ALIASES, language_keys
from ablation_hooks.engine.settings import Settings
from ablation_hooks.errors import UserError, one_line, unknown
from ablation_hooks.harness.downloading import only_used_splits

_PLAIN_GROUP = {"group", "group_alias", "task", "aggregate_metric_list", "metadata"}
_ALL = "the sweep's tasks"


def selected_tasks(settings: Settings) -> dict[str, Any]:
    """By their keys in the run. Call it under `as_the_harness`."""
    names, folder = settings.harness_tasks, settings.include_path
    if folder and not Path(folder).is_dir():
        raise UserError(
            f"The folder {folder} does not exist. Correct --include-path, the folder of your tasks' YAML files."
        )
    # Indexing the harness's own ten thousand files takes seconds, which local tasks are spared.
    manager = TaskManager(include_path=folder, include_defaults=False)
    if _members(names, manager.task_index) is None:
        manager = TaskManager(include_path=folder)
    for name in names:
        _refuse_unknown(name, manager.all_tasks)
    # Where the members are known beforehand, only the chosen languages' data is read.
    members = _members(names, manager.task_index) if settings.languages else None
    keys = _chosen(members, settings.languages) if members else None
    tasks = _load(manager, list(keys or names), settings)
    keys = keys or _chosen(list(tasks), settings.languages)
    for name in keys:
        _build_requests(name, tasks[name], settings)
    return {key: tasks[name] for name, key in keys.items()}


@contextmanager
def quietly() -> Iterator[None]:
    """The harness draws progress bars and logs advice for its own command line."""
    with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
        yield


@contextmanager
def as_the_harness() -> Iterator[None]:
    """Some tasks shuffle their choices with the global generators, so those get the harness's seeds for a while."""
    states, templates = (random.getstate(), np.random.get_state()), lm_eval.utils.env
    random.seed(DEFAULT_RANDOM_SEED)
    np.random.seed(DEFAULT_OTHER_SEED)
    # It would compile each template again for every document, which is most of the time that prompts take.
    templates.from_string = lru_cache(templates.from_string)
    try:
        with quietly():
            yield
    finally:
        del templates.from_string
        random.setstate(states[0])
        np.random.set_state(states[1])


def _members(names: Sequence[Any], index: Mapping[str, Entry]) -> list[str] | None:
    """The tasks behind these names; None if one is unknown, or if a group changes its members' settings."""
    found = []
    for name in names:
        entry = index.get(name) if isinstance(name, str) else None
        if entry is None or (entry.kind == Kind.GROUP and entry.cfg.keys() - _PLAIN_GROUP):
            return None
        if entry.kind == Kind.GROUP:
            inner = _members(entry.cfg.get("task") or [], index)
        else:
            inner = sorted(entry.tags) if entry.kind == Kind.TAG else [name]
        if not inner:
            return None
        found += inner
    return list(dict.fromkeys(found))


def _refuse_unknown(name: str, known: Sequence[str]) -> None:
    if name.startswith("xnli_classifier"):
        raise UserError(f"{name} is for `ablate lm-eval`. To sweep a classifier on the same data, use --task xnli.")
    if name not in known:
        guess = "".join(f" Did you mean {nearest!r}?" for nearest in get_close_matches(name, known, n=1))
        raise UserError(
            f"The harness has no task {name!r}.{guess} `ablate lm-eval ls tasks` lists them; "
            "your own come in by --include-path."
        )


def _chosen(names: Sequence[str], languages: Sequence[str]) -> dict[str, str]:
    keys = language_keys(names)
    if not languages:
        return keys
    by_key = {key.lower(): name for name, key in keys.items()}
    wanted = [ALIASES.get(language.lower(), language.lower()) for language in languages]
    for language in wanted:
        if language not in by_key:
            raise unknown("language", language, keys.values())
    return {by_key[language]: keys[by_key[language]] for language in wanted}


def _load(manager: TaskManager, names: list[str], settings: Settings) -> dict[str, Any]:
    # A group hands its other keys down to its members, which is the harness's way to override a task's YAML.
    # Only where needed: loading a group draws from the global generator, which moves a shuffling task's draws.
    given = {"dataset_path": settings.data, "test_split": settings.split}
    if overrides := {key: value for key, value in given.items() if value}:
        group = {"group": _ALL, "task": names} | overrides
        manager.task_index[_ALL], names = Entry(_ALL, Kind.GROUP, yaml_path=None, cfg=group), [_ALL]
    if settings.data and not Path(settings.data).is_dir():
        raise UserError(f"The data folder {settings.data} does not exist. Correct the path: the harness reads folders.")
    try:
        with only_used_splits(settings.num_fewshot):
            return manager.load(names)["tasks"]
    except UserError:
        raise
    except Exception as error:
        missing = "it finds no split or column " if isinstance(error, KeyError) else ""
        cure = (
            f" and that {settings.data} holds all its files"
            if settings.data
            else " and the network, or give --data a copy"
        )
        raise UserError(
            f"The harness cannot load {settings.task}: {missing}{one_line(error).rstrip('.')}. "
            f"Check the task's YAML, --split{cure}."
        ) from error


def _build_requests(name: str, task: Any, settings: Settings) -> None:
    if task.OUTPUT_TYPE != "multiple_choice":
        raise UserError(
            f"{name} is a {task.OUTPUT_TYPE} task, and only multiple_choice tasks can be swept. "
            "Evaluate chosen heads on it with `ablate lm-eval --model ablated`."
        )
    if task.config.filter_list or getattr(task, "MULTIMODAL", False) or getattr(task, "UNSAFE_CODE", False):
        raise UserError(f"{name} needs filters, images or unsafe code, which a sweep lacks. Use `ablate lm-eval`.")
    if settings.data and task.config.custom_dataset:
        raise UserError(f"{name} reads its data by a function of its own, so --data cannot move it. Leave --data out.")
    # As in `simple_evaluate`, a task that says 0 keeps it.
    own = task.config.num_fewshot
    task.set_config("num_fewshot", (own or 0) if own == 0 or settings.num_fewshot is None else settings.num_fewshot)
    task.set_fewshot_seed(DEFAULT_OTHER_SEED)
    try:
        # For all documents, whatever --limit: each one's shots depend on the draws for those before it.
        task.build_all_requests()
    except Exception as error:
        raise UserError(
            f"The harness cannot write the prompts of {name}: {one_line(error).rstrip('.')}. "
            "Check the task's YAML and --num-fewshot."
        ) from error
