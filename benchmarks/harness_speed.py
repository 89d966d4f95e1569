"""A sweep of every single head on the harness's XNLI prompt, against one `simple_evaluate` for each head.

    python benchmarks/harness_speed.py --data XNLI_FOLDER

Both sides start with the model loaded, and see the same examples. The harness also starts with its task loaded, at the
best of several batch sizes, and without bootstrap or its description of the machine. The sweep is timed whole: tasks,
fingerprints, self-check and writing included. The sides take turns, a layer of the harness's heads at a time.
"""

import argparse
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import datasets
import lm_eval.tasks
import numpy as np
import pandas as pd
import torch
import yaml
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from scipy.special import log_softmax
from transformers import AutoModelForCausalLM, AutoTokenizer

from ablation_hooks import sweep
from ablation_hooks.engine import linear
from ablation_hooks.harness.language_model import AblatedLM
from ablation_hooks.harness.selection import quietly
from ablation_hooks.modeling.sites import layout_of
from ablation_hooks.runtime.devices import default_device


class Side(NamedTuple):
    dtype: str
    target: float
    onednn: bool = True
    """Without it, the sweep multiplies as the harness does, and what is left is the gain in work."""


SWEEPS = [Side("fp32", 2.3), Side("auto", 4.0)]
if linear._FP32_BY_ONEDNN:
    SWEEPS.append(Side("fp32", 2.3, onednn=False))
TASK = "xnli_sample"
seconds: dict[Any, float] = defaultdict(float)


@contextmanager
def timing(name: Any) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] += time.perf_counter() - start


class TimedLM(AblatedLM):
    """Shows how much of an evaluation is a fixed cost, which a small sample would hold against the harness."""

    def loglikelihood(self, *args: Any, **kwargs: Any) -> Any:
        with timing("requests"):
            return super().loglikelihood(*args, **kwargs)


def write_task(folder: Path, data: str, language: str, examples: int) -> None:
    """The harness's own YAML, on a seeded sample of its split."""
    rows = datasets.load_dataset(data, language, split="validation")
    rows.select(np.random.default_rng(0).choice(len(rows), examples, replace=False)).to_parquet(folder / "rows.parquet")
    task = {
        "include": str(Path(lm_eval.tasks.__file__).parent / "xnli" / f"xnli_{language}.yaml"),
        "task": TASK,
        "dataset_path": "parquet",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"validation": str(folder / "rows.parquet")}},
        "training_split": None,
    }
    (folder / "task.yaml").write_text(yaml.dump(task))


class Harness:
    def __init__(self, model: Any, tokenizer: Any, folder: Path) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._manager = TaskManager(include_path=folder, include_defaults=False)
        self._task = self._manager.load([TASK])["tasks"][TASK]

    def rows(self, head: str, batch_size: int) -> list[dict[str, Any]]:
        with quietly(), patch("lm_eval.evaluator.add_env_info"), patch("lm_eval.models.huggingface.HfApi", None):
            model = TimedLM(self._model, tokenizer=self._tokenizer, heads=head, batch_size=batch_size)
            results = simple_evaluate(model, tasks=[self._task], task_manager=self._manager, bootstrap_iters=0)
        return [
            {
                "item": sample["doc_id"],
                "condition": head,
                "score": sample["acc"],
                "logprob": log_softmax([each[0] for each in sample["filtered_resps"]])[sample["target"]],
            }
            for sample in results["samples"][TASK]
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="facebook/xnli", help="XNLI, on the hub or as a folder")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--language", default="en")
    parser.add_argument("--examples", type=int, default=6)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    datasets.disable_progress_bars()
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model, tokenizer = model.to(default_device()), AutoTokenizer.from_pretrained(arguments.model)
    layers = [[f"{layer}H{head}" for head in heads] for layer, heads in layout_of(model).items()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_task(folder, arguments.data, arguments.language, arguments.examples)
        harness, sizes = Harness(model, tokenizer, folder), [1, 2, 4, 8, 16, 32]
        harness.rows(layers[0][0], 4)
        for size in sizes * 2:
            with timing(size):
                harness.rows(layers[0][0], size)
        best = min(sizes, key=seconds.__getitem__)
        print("Seconds for one head, by batch size:", ", ".join(f"{each}: {seconds[each] / 2:.2f}" for each in sizes))
        rows, swept, seconds["requests"] = [], {}, 0.0
        turns = {len(layers) * (number + 1) // (len(SWEEPS) + 1): each for number, each in enumerate(SWEEPS)}
        for number, heads in enumerate(layers):
            with timing("harness"):
                rows += [row for head in heads for row in harness.rows(head, best)]
            if side := turns.get(number):
                options: Any = {
                    "include_path": folder,
                    "grid": "single",
                    "dtype": side.dtype,
                    "out": folder / str(number),
                }
                with patch.object(linear, "_FP32_BY_ONEDNN", linear._FP32_BY_ONEDNN and side.onednn), timing(side):
                    run = sweep(model, tokenizer, task=f"lm-eval:{TASK}", **options)
                swept[side] = run.manifest["precision"], run.examples().astype({"condition": "str"})
    print(
        f"{arguments.model}, {sum(map(len, layers))} heads, {arguments.examples} examples, {model.device}, "
        f"{torch.get_num_threads()} thread(s). The harness, at batch size {best}: {seconds['harness']:.1f} s, "
        f"of which {seconds['requests']:.1f} s in serving requests"
    )
    for side, (precision, examples) in swept.items():
        both = pd.DataFrame(rows).merge(examples, on=["item", "condition"], validate="1:1")
        ratio, errors = seconds["harness"] / seconds[side], (both["logprob_x"] - both["logprob_y"]).abs()
        print(
            f"--dtype {side.dtype} ({precision}{'' if side.onednn else ', without oneDNN'}): {seconds[side]:.1f} s, "
            f"{ratio:.2f}× ({'meets' if ratio >= side.target else 'MISSES'} {side.target}×), "
            f"{seconds['requests'] / seconds[side]:.2f}× the requests alone; "
            f"{(both['score_x'] != both['score_y']).sum()} of {len(both):,} scores differ, "
            f"log-probabilities by {errors.median():.1g} (median) and {errors.max():.1g} (most)"
        )


if __name__ == "__main__":
    main()
