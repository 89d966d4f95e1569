"""The classifier's and the harness's sweeps, timed beside those of an earlier commit.

    python benchmarks/beside_release.py --data XNLI_FOLDER [--commit 5036a52]

Each version runs in a process of its own, with its model loaded, and the two take turns. A classifier is not charged
for reading and fingerprinting, which a long run pays once; the harness's sweep is timed whole, as in harness_speed.py.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness_speed import TASK, write_task

ROOT = Path(__file__).resolve().parents[1]
WORKER = """
import json, sys, time, warnings
from functools import cache

from ablation_hooks.cli import process

process.set_up(None)
warnings.simplefilter("ignore")
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ablation_hooks import sweep


@cache
def loaded(name):
    if name != "gpt2":
        return (name,)
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)


for line in sys.stdin:
    options = json.loads(line)
    model, start = loaded(options.pop("model")), time.perf_counter()
    run = sweep(*model, **options)
    print(json.dumps([time.perf_counter() - start, run.examples()["logprob"].tolist()]), flush=True)
"""


class Version:
    def __init__(self, tree: Path, out: Path) -> None:
        self._out, environment = out, os.environ | {"PYTHONPATH": str(tree)}
        pipes: dict = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-c", WORKER], cwd=tree, env=environment, **pipes)

    def sweep(self, name: str, options: dict) -> tuple[float, list[float]]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(options | {"out": str(self._out / name)}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, type=Path, help="XNLI's folder")
    parser.add_argument("--commit", default="5036a52")
    parser.add_argument("--examples", type=int, default=6, help="in each of two languages, and for the harness")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), str(arguments.data.resolve())
        for part in ("tree", "task"):
            (folder / part).mkdir()
        paths = ["ablation_hooks", "models", "plugins", "tasks"]
        archive = subprocess.check_output(["git", "archive", arguments.commit, *paths], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder / "tree", check=True)
        write_task(folder / "task", data, "en", arguments.examples)
        classifier = {"model": "mbert-nli-en", "data": data, "languages": "en,zh", "limit": arguments.examples}
        harness = {"model": "gpt2", "task": f"lm-eval:{TASK}", "include_path": str(folder / "task")}
        rows = {
            "mBERT, --dtype fp32": classifier | {"dtype": "fp32"},
            "mBERT, --dtype auto": classifier,
            "mBERT, --mode screened": classifier | {"mode": "screened", "limit": 3 * arguments.examples},
            "gpt2, --dtype fp32": harness | {"dtype": "fp32"},
            "gpt2, --dtype auto": harness,
        }
        versions = [Version(folder / "tree", folder / "then"), Version(ROOT, folder / "now")]
        for version in versions:
            for options in (classifier, harness):
                version.sweep(f"warm-{options['model']}", options | {"grid": "none"})
        for number, (title, options) in enumerate(rows.items()):
            results = []
            for version in versions:
                seconds, logprobs = version.sweep(str(number), options | {"grid": "single"})
                # The same call again has nothing left to compute.
                fixed = version.sweep(str(number), options | {"grid": "single"})[0] if "data" in options else 0
                results.append((seconds - fixed, logprobs))
            (then, expected), (now, logprobs) = results
            worst = max(abs(a - b) for a, b in zip(expected, logprobs, strict=True))
            print(f"{title}: {then:.1f} s then, {now:.1f} s now ({now / then - 1:+.1%}); logprob within {worst:.1g}")
        for version in versions:
            version.process.communicate()


if __name__ == "__main__":
    main()
