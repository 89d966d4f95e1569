"""The CPU time and peak memory of `ablate report` on simulated runs, and how they grow with heads and items.

    python benchmarks/full_report.py [CASE ...] [--screened] [--folder DIR]

Each report runs in a process of its own, as a user's would. The exit status is 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from simulated_runs import LABELS, LANGUAGES, Simulation

from ablation_hooks.conditions import BASELINE
from ablation_hooks.runs.manifest import FILE_NAME, FORMAT, write_manifest
from ablation_hooks.runs.run import GROUPINGS
from ablation_hooks.runs.units import unit_path, write_unit

MOST_BYTES = 4e9
MOST_GROWTH = 12
MOST_XNLI_SECONDS = 120

_BASE = Simulation(tuple(LANGUAGES)[:12], 200, 16, 32, ("single",), branch=0.003, language=0.002)
_DIALECTS = {f"{code}-{number}": about for code, about in LANGUAGES.items() for number in range(8)}
CASES = {
    "base": _BASE,
    "heads": replace(_BASE, layers=80, heads=64),
    "items": replace(_BASE, items=2000),
    "grids": replace(_BASE, items=100, layers=80, heads=64, grids=Simulation.grids, universal=0.006),
    "languages": replace(_BASE, languages=tuple(_DIALECTS), layers=12, heads=12),
    "xnli": Simulation(items=5010, layers=12, heads=12, branch=0.003, language=0.002),
}

# Linux hands a parent's peak memory on to its child in `getrusage`, so the child reads its own from /proc.
_REPORT = """
import argparse, json, re, sys, time
from pathlib import Path
from rich.console import Console
from ablation_hooks.cli import report
parser = argparse.ArgumentParser()
report.add_arguments(parser)
report.main(parser.parse_args(sys.argv[1:]), Console(width=80))
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
print(json.dumps({"seconds": time.process_time(), "peak": peak, "torch": "torch" in sys.modules}))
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


def measure(simulation: Simulation, folder: Path, *, screened: bool) -> dict[str, float]:
    if not (folder / FILE_NAME).exists():
        write_run(simulation, folder, screened=screened, unit_size=100)
    output = subprocess.run([sys.executable, "-c", _REPORT, folder], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1]) | {"page": (folder / "report.html").stat().st_size}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--screened", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the runs and reports here, and use the runs that are there")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no case is named {min(unknown)}")
    LANGUAGES.update(_DIALECTS)
    results, misses = {}, []
    print("case       languages  conditions  items  CPU s  peak GB  page MB")
    for name in dict.fromkeys(arguments.cases or CASES):
        case = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            used = results[name] = measure(case, Path(arguments.folder or scratch) / name, screened=arguments.screened)
        print(
            f"{name:9} {len(case.languages):10} {len(case.conditions):11,} {case.items:6,} {used['seconds']:6.0f} "
            f"{used['peak'] / 1e9:8.2f} {used['page'] / 1e6:8.1f}",
            flush=True,
        )
        misses += [f"{name} took over {MOST_BYTES / 1e9:.0f} GB"] * (used["peak"] > MOST_BYTES)
        misses += [f"{name} imported torch"] * bool(used["torch"])
        misses += [f"{name} took over {MOST_XNLI_SECONDS} s"] * (name == "xnli" and used["seconds"] > MOST_XNLI_SECONDS)
    for name in ("heads", "items"):
        if {"base", name} <= results.keys():
            time, memory = (results[name][key] / results["base"][key] for key in ("seconds", "peak"))
            print(f"10x the {name}: {time:.1f}x the time, {memory:.1f}x the memory (target {MOST_GROWTH}x)")
            misses += [f"10x the {name} cost over {MOST_GROWTH}x"] * (max(time, memory) > MOST_GROWTH)
    for miss in misses:
        print(f"Missed: {miss}")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
