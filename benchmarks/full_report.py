"""The time and memory of `ablate report` on a simulated run of XNLI's full size.

    python benchmarks/full_report.py [--items 5010] [--screened] [--folder DIR]

The report runs in a process of its own, as a user's would. The exit status is 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ablation_hooks.analysis.simulate import LABELS, LANGUAGES, Simulation
from ablation_hooks.hooks.conditions import BASELINE
from ablation_hooks.runs.manifest import FILE_NAME, FORMAT, write_manifest
from ablation_hooks.runs.run import GROUPINGS
from ablation_hooks.runs.units import unit_path, write_unit

MOST_SECONDS = 120
MOST_BYTES = 4e9

# Linux hands a parent's peak memory on to its child in `getrusage`, so the child reads its own from /proc.
_REPORT = """
import argparse, json, re, sys
from pathlib import Path
from rich.console import Console
from ablation_hooks.cli import report
parser = argparse.ArgumentParser()
report.add_arguments(parser)
report.main(parser.parse_args(sys.argv[1:]), Console(width=80))
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
print(json.dumps({"peak": peak, "torch": "torch" in sys.modules}))
"""


def write_run(
    simulation: Simulation, folder: Path, *, screened: bool = False, model: str = "simulated", unit_size: int = 12
) -> None:
    """A run folder, as a sweep of the simulated model would leave it."""
    for language, table in zip(simulation.languages, simulation.tables(screened=screened), strict=True):
        table = table.drop(columns=["parallel", *GROUPINGS])
        for number, (_, rows) in enumerate(table.groupby(table["item"] // unit_size)):
            write_unit(unit_path(folder, language, number), rows)
    mode = "screened" if screened else "exact"
    languages = {
        code: {"name": code, "examples": 5010, **dict(zip(GROUPINGS, LANGUAGES[code][1:], strict=True))}
        for code in simulation.languages
    }
    manifest = {
        "format": FORMAT,
        "settings": {"model": model, "task": "xnli", "split": "test", "seed": 0, "hook": "zero", "mode": mode},
        "model": {"name": model, "base": "simulated", "architecture": "bert"},
        "precision": "fp32",
        "labels": LABELS,
        "label_order": LABELS,
        "parallel": simulation.parallel,
        "heads": {f"L{layer}": list(range(simulation.heads)) for layer in range(simulation.layers)},
        "languages": languages,
        "plan": {
            "examples": dict.fromkeys(languages, simulation.items),
            "conditions": [BASELINE, *simulation.conditions],
        },
        "unit_size": unit_size,
        "fingerprints": {"weights": str(simulation.seed), "data": dict.fromkeys(languages, "simulated")},
        "versions": {},
    }
    write_manifest(folder, manifest)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=5010, help="per language")
    parser.add_argument("--screened", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the run and its report here, and use a run that is there")
    arguments = parser.parse_args()
    simulation = Simulation(items=arguments.items, layers=12, heads=12, branch=0.003, language=0.002)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        if not (folder / FILE_NAME).exists():
            write_run(simulation, folder, screened=arguments.screened)
        start = time.perf_counter()
        output = subprocess.run([sys.executable, "-c", _REPORT, folder], check=True, stdout=subprocess.PIPE).stdout
        seconds = time.perf_counter() - start
        report = json.loads((folder / "report.json").read_bytes())
        page_size = (folder / "report.html").stat().st_size
    used = json.loads(output.splitlines()[-1])
    print(f"{report['progress']['done']:,} rows, {len(report['files']) + 1} files, a page of {page_size / 1e6:.1f} MB")
    print(f"time    {seconds:.0f} s (target {MOST_SECONDS} s)")
    print(f"memory  {used['peak'] / 1e9:.2f} GB (target {MOST_BYTES / 1e9:.0f} GB)")
    print(f"torch   {'imported' if used['torch'] else 'not imported'}")
    return int(seconds > MOST_SECONDS or used["peak"] > MOST_BYTES or used["torch"])


if __name__ == "__main__":
    sys.exit(main())
