"""A model's accuracy on every tenth premise of XNLI test, in each language.

python benchmarks/accuracy.py [--data DIR] [--model NAME]
"""

import argparse
import tempfile
from pathlib import Path

import datasets

from ablation_hooks import sweep
from ablation_hooks.cli import process
from ablation_hooks.data.registry import get_task
from ablation_hooks.engine.settings import DEFAULT_MODEL


def main() -> None:
    task = get_task("xnli")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--data", default=task.data, help="XNLI's folder (default: from the hub)")
    parser.add_argument("--out", default="runs/accuracy")
    arguments = parser.parse_args()
    process.set_up(None)
    with tempfile.TemporaryDirectory() as folder:
        for language in task.languages:
            rows = datasets.load_dataset(arguments.data, language, split="test")
            Path(folder, language).mkdir()
            tenth = rows.select([item for item in range(len(rows)) if item // 3 % 10 == 0])
            tenth.to_parquet(Path(folder, language, "test.parquet"))
        run = sweep(arguments.model, data=folder, grid="none", out=arguments.out, progress=True)
    print((100 * run.summary().set_index("language")["accuracy"]).round(1).to_string())


if __name__ == "__main__":
    main()
