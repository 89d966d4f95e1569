"""What lm-evaluation-harness writes with `--log_samples`, for a baseline and some ablations, as one table of scores."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from posixpath import normpath
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from ablation_hooks.analysis.settings import MEASURES
from ablation_hooks.conditions import BASELINE
from ablation_hooks.data.harness_names import place_of, pools
from ablation_hooks.data.harness_tasks import ID_FIELDS, PASSAGE_FIELDS, PER_UNIT, are_translations, cluster_size, id_of
from ablation_hooks.data.text import open_text
from ablation_hooks.digests import digest
from ablation_hooks.errors import UserError, one_line
from ablation_hooks.runs.manifest import FILE_NAME
from ablation_hooks.runs.metrics import Metric

_DATED = re.compile(r"(?P<name>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl?")
_HF = ("hf", "hf-auto", "huggingface", "ablated")
_FREE_ARGUMENTS = {"heads", "hook", "plugins", "device", "batch_size", "max_batch_size", "trust_remote_code"}
"""Those of `--model_args` in which the runs may differ."""
_OF_THE_MODEL = ("model_dtype", "model_revision", "model_sha", "peft_sha", "fingerprints", "label_order", "max_length")
_OF_A_TASK = ("output_type", "generation_kwargs", "filter_list", "repeats")


def gathered(sources: list[Any]) -> list[Any]:
    """The harness's folders and files among the sources become one, in the place of the first."""
    found = [_dated_files(source) if isinstance(source, str | PathLike) else [] for source in sources]
    if not any(found):
        return sources
    first = next(place for place, files in enumerate(found) if files)
    files = list(dict.fromkeys(path.resolve() for own in found for path in own))
    named = [Path(source).expanduser().resolve() for source, own in zip(sources, found, strict=True) if own]
    logs = HarnessLogs(named[0].name if len(named) == 1 and named[0].is_dir() else "lm-eval", files)
    return [
        logs if place == first else source for place, source in enumerate(sources) if place == first or not found[place]
    ]


def _dated_files(source: str | PathLike[str]) -> list[Path]:
    path = Path(source).expanduser()
    if not path.is_dir():
        return [path] * bool(path.is_file() and _DATED.fullmatch(path.name) and _results_of(path))
    files = [] if (path / FILE_NAME).exists() else sorted(path.rglob("*.json*"))
    return [own for own in files if _DATED.fullmatch(own.name) and _results_of(own)]


def _results_of(path: Path) -> Path | None:
    """The results file that a dated file is, or belongs to. None for a file of some other kind."""
    date = _DATED.fullmatch(path.name)["date"]  # type: ignore[index]
    if path.suffix == ".json":
        with open_text(path) as file:
            return path if re.match(r'\s*{\s*"results"\s*:\s*{', file.read(100)) else None
    if not path.name.startswith("samples_"):
        return None
    if results := next(path.parent.glob(f"*_{date}.json"), None):
        return results
    raise UserError(f"{path} lacks its results_{date}.json, which says what was ablated. Put that beside it.")


@dataclass(frozen=True)
class _Log:
    """One task under one condition."""

    path: Path
    task: str
    results: dict[str, Any]

    @property
    def ablation(self) -> dict[str, Any]:
        return self.results["config"].get("ablation") or {"condition": BASELINE}

    @property
    def config(self) -> dict[str, Any]:
        return self.results["configs"][self.task] | {"task": self.task}

    def model(self) -> dict[str, Any]:
        config = self.results["config"]
        arguments = config.get("model_args") or {}
        if isinstance(arguments, str):
            arguments = dict(part.strip().partition("=")[::2] for part in arguments.split(",") if part)
        kept = {key: normpath(str(value)) for key, value in arguments.items() if key not in _FREE_ARGUMENTS}
        # What the model reports of itself decides, however it was asked for.
        kept = {key: value for key, value in kept.items() if f"model_{key}" not in config}
        kind = "hf" if config.get("model") in _HF else config.get("model")
        return {"--model": kind} | kept | {key: config.get(key) for key in _OF_THE_MODEL}

    def rows(self) -> pd.DataFrame:
        """Indexed by the documents' numbers. A metric's column is named as in the results: `acc,none`."""
        if not self.path.is_file():
            raise UserError(f"{self.path} does not exist. Run the harness again with --log_samples.")
        rows: dict[int, dict[str, Any]] = {}
        passage = PASSAGE_FIELDS.get(place_of(self.task).benchmark)
        for sample in _parsed(self.path):
            requests = [list(request.values()) for request in sample["arguments"].values()]
            row = rows.setdefault(sample["doc_id"], {field: id_of(sample["doc"], field) for field in ID_FIELDS})
            row["passage"] = digest(sample["doc"][passage]) if passage in sample["doc"] else ""
            row |= {f"{name},{sample['filter']}": sample[name] for name in sample["metrics"]}
            row["prompt"] = digest(requests, sample["target"])
            if self.config.get("output_type") == "multiple_choice":
                row |= _choices(sample, requests)
        if len(rows) != (count := self.results["n-samples"][self.task]["effective"]):
            raise UserError(f"{self.path} holds {len(rows):,} of its {count:,} documents. Run the harness again.")
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("item")


def _choices(sample: dict[str, Any], requests: list[list[Any]]) -> dict[str, Any]:
    """The log keeps the target as text, so it may be a choice's place or its words. Both readings are returned."""
    count = len(requests) // (2 if "acc_mutual_info" in sample else 1)
    logprobs = log_softmax([float(answer[0]) for answer in sample["filtered_resps"][:count]])
    target = sample["target"].strip()
    named = [place for place, request in enumerate(requests[:count]) if str(request[1]).strip() == target]
    return {f"logprob_{place}": value for place, value in enumerate(logprobs)} | {
        "prediction": int(logprobs.argmax()),
        "by_place": int(target) if target.isdecimal() and int(target) < count else -1,
        "by_words": named[0] if len(named) == 1 else -1,
    }


@dataclass(frozen=True)
class HarnessLogs:
    name: str
    files: Sequence[Path]

    def read(self, measure: str | Metric | None, notes: list[str]) -> tuple[pd.DataFrame, list[Metric], dict[str, Any]]:
        """The table, its metrics (none if it is read as a classifier's), and what a run's manifest would say."""
        logs = list({log.path: log for path in self.files for log in _logs(path)}.values())
        ablations = [log for log in logs if log.ablation["condition"] != BASELINE]
        _check_alike(logs, _Log.model)
        _check_alike(ablations, lambda log: {key: log.ablation.get(key) for key in ("hook", "hook_fingerprint")})
        tasks = {task: [log for log in logs if log.task == task] for task in sorted({log.task for log in logs})}
        tables = {task: _task_rows(own) for task, own in tasks.items()}
        languages, configs = pools(list(tasks)), {task: own[0].config for task, own in tasks.items()}
        translated = are_translations(list(configs.values()))
        ids = (key for key in ID_FIELDS if all(_identifies(rows, key) for rows in tables.values()))
        field = next(ids, None) if len(languages) > 1 and translated else None
        sizes = {task: own[0].results["n-samples"][task]["original"] for task, own in tasks.items()}
        shapes = {
            tuple((place.subject, sizes[task]) for task, place in pool.tasks.items()) for pool in languages.values()
        }
        parallel = translated and (field is not None or len(shapes) == 1)
        is_pooled = any(len(pool.tasks) > 1 for pool in languages.values())
        for key, pool in languages.items():
            groups = {name: value for name, value in pool.groups.items() if name != "name"}
            for task, place in pool.tasks.items():
                rows = tables[task]
                item, cluster = rows[field or "item"], rows["item"] // cluster_size(configs[task])
                if (rows["passage"] != "").all():
                    cluster = (
                        rows["passage"] if field == "link" else pd.Series(pd.factorize(rows["passage"])[0], rows.index)
                    )
                if is_pooled:
                    item, cluster = f"{place.part}/" + item.astype(str), f"{place.subject}/" + cluster.astype(str)
                tables[task] = rows.assign(language=key, cluster=cluster, item=item, **groups)

        gold = [_gold(rows) for rows in tables.values()]
        table = pd.concat(tables.values(), ignore_index=True).assign(parallel=parallel)
        manifest: dict[str, Any] = {
            "model": {"name": logs[0].results.get("model_name")},
            "settings": {
                "task": "lm-eval:" + ",".join(tasks),
                "hook": ablations[0].ablation["hook"] if ablations else "none",
            },
            "harness": logs[0].results.get("lm_eval_version"),
            "labels": [],
        }
        if (measure is None or measure in MEASURES) and all(own is not None for own in gold):
            label: np.ndarray = np.concatenate(gold)  # type: ignore[arg-type]
            logprobs = table.filter(regex=r"^logprob_\d+$")
            table = table.assign(label=label, logprob=logprobs.to_numpy()[np.arange(len(label)), label])
            return table, [], manifest | {"labels": list(logprobs)}
        return *_with_metrics(table, logs, measure, notes), manifest


def _parsed(path: Path) -> Iterator[dict[str, Any]]:
    try:
        with open_text(path) as file:
            yield from map(json.loads, file if path.suffix == ".jsonl" else [file.read()])
    except ValueError as error:
        raise UserError(f"Cannot read {path}: {one_line(error)}. Run the harness again.") from error


def _logs(path: Path) -> Iterator[_Log]:
    source = _results_of(path)
    assert source is not None
    (results,) = _parsed(source)
    for task in results["configs"]:
        samples = source.with_name(f"samples_{task}_{source.stem.rpartition('_')[2]}.jsonl")
        if path in (source, samples):
            yield _Log(samples, task, results)


def _check_alike(logs: Sequence[_Log], facts: Callable[[_Log], dict[str, Any]]) -> None:
    for log in logs[1:]:
        first, other = facts(logs[0]), facts(log)
        if key := next((key for key in first | other if first.get(key) != other.get(key)), None):
            raise UserError(
                f"{logs[0].path} and {log.path} differ in {key} ({first.get(key)} and {other.get(key)}), so their "
                "scores cannot be paired. Give only runs that differ in `heads`."
            )


def _task_rows(logs: list[_Log]) -> pd.DataFrame:
    """Of one task. A column `NAME is a mean` marks each metric that is no score of the whole corpus."""
    _check_alike(logs, lambda log: {key: log.config.get(key) for key in _OF_A_TASK})
    parts = [log.rows().assign(condition=log.ablation["condition"], file=str(log.path)) for log in logs]
    rows, task = pd.concat(parts).reset_index(), logs[0].task
    if not (rows["condition"] == BASELINE).any():
        raise UserError(f"The task {task} has no baseline. Add the output of a run of --model hf, or without `heads`.")
    scores = rows.drop(columns="file").astype(str)
    for keys, differing, fault in (
        (["item"], rows[["item", "prompt"]], "have different prompts or targets"),
        (["item", "condition"], scores, "are of one condition, and have different scores"),
    ):
        distinct = rows[~differing.duplicated()]
        if (twice := distinct.duplicated(keys)).any():
            row = distinct[twice].iloc[0]
            first = distinct.loc[(distinct[keys] == row[keys]).all(axis=1), "file"].iloc[0]
            raise UserError(f"{first} and {row['file']} {fault} for document {row['item']}. Leave one of them out.")
    means = {
        log.path: [name for name in part if _is_mean(part[name], log.results["results"][task].get(name))]
        for log, part in zip(logs, parts, strict=True)
    }
    rows = rows[~scores.duplicated()]
    return rows.assign(**{f"{name} is a mean": True for name in set.intersection(*map(set, means.values()))})


def _is_mean(values: pd.Series, reported: object) -> bool:
    """Whether the harness's own figure is the mean of these."""
    numeric = pd.api.types.is_numeric_dtype(values) and isinstance(reported, int | float)
    return bool(numeric and np.isclose(values.mean(), reported, rtol=1e-6, atol=0))  # type: ignore[call-overload]


def _identifies(rows: pd.DataFrame, field: str) -> bool:
    return bool((rows[field] != "").all() and rows[field].nunique() == rows["item"].nunique())


def _gold(rows: pd.DataFrame) -> np.ndarray | None:
    """The right choices' places, if one reading of the targets, and no other, gives every row's `acc`."""
    if "prediction" not in rows or "acc,none" not in rows:
        return None
    readings = {
        tuple(rows[name])
        for name in ("by_place", "by_words")
        if (rows[name] >= 0).all() and ((rows[name] == rows["prediction"]) == rows["acc,none"]).all()
    }
    return np.array(readings.pop()) if len(readings) == 1 else None


def _with_metrics(
    table: pd.DataFrame, logs: list[_Log], measure: str | Metric | None, notes: list[str]
) -> tuple[pd.DataFrame, list[Metric]]:
    """The metrics that every task has for each item."""
    logged = [column for column in table if "," in column and not column.endswith(" is a mean")]
    shared = [column for column in logged if table[column].notna().all()]
    metrics, of_corpus, asked = [], [], getattr(measure, "name", measure)
    for column in shared:
        base = column.partition(",")[0]
        name = base if sum(other.startswith(f"{base},") for other in logged) == 1 else column
        if f"{column} is a mean" in table and table[f"{column} is a mean"].notna().all():
            higher = logs[0].results.get("higher_is_better", {}).get(logs[0].task, {}).get(base)
            table[name] = table[column]
            metrics.append(Metric(name, higher is not False))
            if higher is None and not (isinstance(measure, Metric) and asked == name):
                notes.append(
                    f"The task gives `{name}` no direction, so higher is taken to be better. If it is not, give "
                    f"--measure {name} --lower-is-better."
                )
            continue
        if base in PER_UNIT:
            own, unit, divisor = PER_UNIT[base]
            likelihood, count = np.array([each if isinstance(each, list) else [each, 1] for each in table[column]]).T
            weight = {"perplexity": None, "word_perplexity": "words"}.get(base, "bytes")
            table = table.assign(**{own: -likelihood / divisor}, **({weight: count} if weight else {}))
            metrics.append(Metric(own, False, unit, weight=weight, summed=weight is not None))
        of_corpus += [name] * (name != "bits_per_byte")
    others = f"Choose from: {', '.join(metric.name for metric in metrics)}." if metrics else ""
    if asked in of_corpus or (of_corpus and not metrics):
        raise UserError(
            f"Cannot measure {asked if asked in of_corpus else ', '.join(of_corpus)}: the harness computes it over the "
            f"whole corpus, so no item has an effect on it. {others or 'Put a score for each item into a table.'}"
        )
    if not metrics:
        raise UserError(
            f"The tasks {', '.join(sorted({log.task for log in logs}))} share no metric. Report each alone."
        )
    if of_corpus:
        notes.append(f"Left out, as the harness computes them over the whole corpus: {', '.join(of_corpus)}.")
    return table, metrics
