"""From `--task lm-eval:NAME,...` to the harness's task objects, with their requests built as it would build them."""

import io
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

import lm_eval.utils
import numpy as np
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import Entry, Kind

from ablation_hooks.data.harness_names import Pool, place_of, pools, unpooled
from ablation_hooks.data.language_names import parsed
from ablation_hooks.engine.settings import Settings
from ablation_hooks.errors import UserError, one_line, unknown
from ablation_hooks.harness.downloading import only_used_splits

_PLAIN_GROUP = {"group", "group_alias", "task", "aggregate_metric_list", "metadata"}
_ALL = "the sweep's tasks"


class Selection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        with as_the_harness():
            manager, names = _indexed(settings)
            # Where the members are known beforehand, only the chosen languages' data is read.
            members = _members(names, manager.task_index) if settings.languages else None
            tasks = _load(manager, _chosen(members, settings.languages) if members else names, settings)
            self._members = members or list(tasks)
            self.tasks: dict[str, Any] = {name: tasks[name] for name in _chosen(self._members, settings.languages)}
            self._states = random.getstate(), np.random.get_state()
        for name, task in self.tasks.items():
            _refuse_unusable(name, task, settings)

    def pools(self, is_pooled: bool) -> dict[str, Pool]:
        """By their keys in the run, which do not depend on `--languages`."""
        every, found = (pools if is_pooled else unpooled)(self._members), {}
        asked = {*self.settings.harness_tasks, *self.settings.languages}
        for key, pool in every.items():
            own = {name: place for name, place in pool.tasks.items() if name in self.tasks}
            # A tag such as afrixnli holds each language, and its translation into English.
            is_aside = any(each.is_translate_test and each.code in every.keys() - {key} for each in own.values())
            if own and not (is_pooled and is_aside and asked.isdisjoint([key, *own])):
                found[key] = replace(pool, tasks=own)
        order = list(self.tasks)
        return dict(sorted(found.items(), key=lambda each: min(map(order.index, each[1].tasks))))

    @contextmanager
    def with_requests(self, chat_template: Callable[..., str] | None) -> Iterator[None]:
        """Builds them, with the global generators as loading the tasks left them."""
        with as_the_harness():
            random.setstate(self._states[0])
            np.random.set_state(self._states[1])
            for name, task in self.tasks.items():
                _build_requests(name, task, self.settings, chat_template)
            yield


def _indexed(settings: Settings) -> tuple[TaskManager, list[str]]:
    """Also the names to load. A benchmark that has no group of its own, as global_mmlu, stands for its tasks."""
    names, folder = settings.harness_tasks, settings.include_path
    if folder and not Path(folder).is_dir():
        raise UserError(
            f"The folder {folder} does not exist. Correct --include-path, the folder of your tasks' YAML files."
        )
    # Indexing the harness's own ten thousand files takes seconds, which local tasks are spared.
    manager = TaskManager(include_path=folder, include_defaults=False)
    if _members(names, manager.task_index) is None:
        manager = TaskManager(include_path=folder)
    found = []
    for name in names:
        alike = [] if name in manager.task_index else [each for each in manager.all_subtasks if each.startswith(name)]
        if not (members := [each for each in alike if place_of(each).benchmark == name]):
            _refuse_unknown(name, manager.all_tasks)
        found += members or [name]
    return manager, found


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


def _chosen(names: Sequence[str], languages: Sequence[str]) -> list[str]:
    """A language is given by its key, by any other code or name of it, or by a task's name."""
    if not languages:
        return list(names)
    every, chosen = pools(names), []
    for language in languages:
        asked = parsed(language)
        keys = [key for key in every if key.lower() == language.lower()] or [
            key
            for key, pool in every.items()
            if asked and pool.is_language and (own := parsed(key)) and own.code == asked.code
            if not own.tags or set(asked.tags) <= set(own.tags)
        ]
        tasks = [name for key in keys for name in names if name in every[key].tasks]
        if not (tasks := tasks or [name for name in names if name.lower() == language.lower()]):
            raise unknown("language", language, every)
        chosen += tasks
    return list(dict.fromkeys(chosen))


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


def _refuse_unusable(name: str, task: Any, settings: Settings) -> None:
    if getattr(task, "MULTIMODAL", False) or getattr(task, "UNSAFE_CODE", False):
        raise UserError(f"{name} needs images, sound or unsafe code, which a sweep lacks. Use `ablate lm-eval`.")
    if task.config.filter_list and task.OUTPUT_TYPE == "multiple_choice":
        raise UserError(f"{name} filters its choices' likelihoods, which a sweep does not. Use `ablate lm-eval`.")
    if settings.data and task.config.custom_dataset:
        raise UserError(f"{name} reads its data by a function of its own, so --data cannot move it. Leave --data out.")


def _build_requests(name: str, task: Any, settings: Settings, chat_template: Callable[..., str] | None) -> None:
    # As in `simple_evaluate`, a task that says 0 keeps it.
    own = task.config.num_fewshot
    task.set_config("num_fewshot", (own or 0) if own == 0 or settings.num_fewshot is None else settings.num_fewshot)
    task.set_fewshot_seed(DEFAULT_OTHER_SEED)
    try:
        # For all documents, whatever --limit: each one's shots depend on the draws for those before it.
        task.build_all_requests(
            system_instruction=settings.system_instruction,
            apply_chat_template=settings.apply_chat_template,
            fewshot_as_multiturn=settings.apply_chat_template,
            chat_template=chat_template,
        )
    except Exception as error:
        raise UserError(
            f"The harness cannot write the prompts of {name}: {one_line(error).rstrip('.')}. "
            "Check the task's YAML and --num-fewshot."
        ) from error
    usual = "loglikelihood" if task.OUTPUT_TYPE == "multiple_choice" else task.OUTPUT_TYPE
    if other := {instance.request_type for instance in task.instances} - {usual}:
        raise UserError(f"{name} makes {min(other)} requests too, and a sweep serves one kind. Use `ablate lm-eval`.")
