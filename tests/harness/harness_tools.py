"""Local tasks for the real harness, and its `hf` model as the oracle."""

import json
import warnings

import lm_eval
import numpy as np
import pytest
import yaml
from architectures.tiny_models import tokenizer
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from scipy.special import log_softmax
from tiny import demo_rows

from ablation_hooks import sweep

ACC = [{"metric": "acc"}]
WORDS = ["Yes", "Also", "No"]
# The shape of the harness's XNLI prompt: no context, and choices that part in the middle.
CLOZE = {
    "doc_to_text": "",
    "doc_to_choice": "{{[" + ",".join(f'premise+", right? {word}, "+hypothesis' for word in WORDS) + "]}}",
}
QUESTION = {"doc_to_text": "{{premise}}\n{{hypothesis}}?\nAnswer:", "doc_to_choice": ["true", "maybe so", "false"]}


def short_rows(language="en", count=6):
    """Few words: the tiny vocabulary spends a token on every second letter."""
    return [
        row | {name: " ".join(row[name].split()[-3:]) for name in ("premise", "hypothesis")}
        for row in demo_rows(language)[:count]
    ]


def write_task(folder, name, rows=None, extra="", **config):
    """`extra` is YAML, for what `yaml.dump` cannot write, such as `!function`."""
    files = {}
    for split, split_rows in {"test": rows or short_rows(), "train": short_rows(count=18)[9:]}.items():
        files[split] = str(folder / f"{name}-{split}.jsonl")
        rows_with_numbers = [row | {"label": _number(row["label"])} for row in split_rows]
        (folder / f"{name}-{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows_with_numbers))
    usual = {"task": name, "dataset_path": "json", "dataset_kwargs": {"data_files": files}, "test_split": "test"}
    usual |= {"fewshot_split": "train", "output_type": "multiple_choice", "doc_to_target": "label", "metric_list": ACC}
    chosen = {key: value for key, value in (usual | config).items() if value is not None}
    (folder / f"{name}.yaml").write_text(yaml.dump(chosen) + extra)
    return name


def _number(label):
    return {"entailment": 0, "neutral": 1, "contradiction": 2}.get(label, label) if isinstance(label, str) else label


def hf(model, **options):
    return HFLM(model, tokenizer=options.pop("tokenizer", None) or tokenizer(), **options)


def evaluate(model, folder, tasks, metadata=None, **options):
    manager = TaskManager(include_path=folder, include_defaults=False, metadata=metadata)
    return lm_eval.simple_evaluate(model, tasks=list(tasks), task_manager=manager, bootstrap_iters=0, **options)


def responses(results, task):
    """For each document, the answer to each of its requests."""
    return [sample["filtered_resps"] for sample in sorted(results["samples"][task], key=lambda each: each["doc_id"])]


def swept(model, folder, task, out, heads=(), **options):
    """Any warning fails the test: a fork that falls back to the loop would give the right numbers too."""
    options = {"dtype": "fp32", "grid": "none", "heads": list(heads)} | options
    tolerated, encode = options.pop("tolerated", None), options.pop("tokenizer", None) or tokenizer()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        if tolerated:
            warnings.filterwarnings("ignore", f".*{tolerated}")
        return sweep(model, encode, task=f"lm-eval:{task}", include_path=folder, out=out, **options)


def assert_equals_harness(run, condition, results, task, metric="acc", language=None, tolerance=2e-4):
    """Item by item: the log-probability of every choice, and the score."""
    rows = run.examples(language).query("condition == @condition")
    samples = {sample["doc_id"]: sample for sample in results["samples"][task]}
    assert len(rows)
    for _, row in rows.iterrows():
        sample, logprobs = samples[row["item"]], row.filter(like="logprob_").dropna().astype(float)
        likelihoods = [likelihood for likelihood, _ in sample["filtered_resps"]]
        assert len(likelihoods) == len(logprobs) * (2 if "acc_mutual_info" in sample else 1)
        np.testing.assert_allclose(logprobs, log_softmax(likelihoods[: len(logprobs)]), atol=tolerance)
        assert row["score"] == pytest.approx(float(sample[metric]), abs=tolerance)
