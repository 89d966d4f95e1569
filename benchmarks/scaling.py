"""Whole commands: how time and memory grow with the examples, two processes against one, and the demo.

    python benchmarks/scaling.py [--data DIR] [--limit 6]

It runs on the CPU, with two cores. "Sweep" is the command's own clock, without loading the model and reporting.
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from rich.console import Console
from rich.table import Table

ABLATE = str(Path(__file__).resolve().parents[1] / "ablate.py")


def two_processes() -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2 --num_machines 1"
    return f"{launch} --main_process_ip 127.0.0.1 --main_process_port {port}".split()


def measured(words: list[str]) -> list[str]:
    """The command's seconds, its sweep's, and the most memory that any one of its processes held."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        command = psutil.Popen(
            [sys.executable, *words], cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT
        )
        while command.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().rss for each in [command, *command.children(recursive=True)]))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if command.returncode:
        raise SystemExit(output)
    clocks = re.findall(r"100% done in (\d+):(\d+):(\d+)", output)
    swept = sum(int(part) * unit for part, unit in zip(clocks[-1], (3600, 60, 1), strict=True)) if clocks else ""
    return [f"{seconds:.1f}", str(swept), f"{peak / 1e9:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="XNLI's folder (default: from the hub)")
    parser.add_argument("--limit", type=int, default=6, help="examples a language in the smaller run")
    arguments = parser.parse_args()
    run = [ABLATE, "--languages=en,de,ru,sw,zh", "--grid=single", "--mode=screened"]
    run += [f"--data={arguments.data.resolve()}"] if arguments.data else []
    small, large = arguments.limit, 10 * arguments.limit
    table = Table("Command", "Seconds", "Sweep", "GB a process")
    for name, words in {
        "ablate --help": [ABLATE, "--help"],
        "ablate demo": [ABLATE, "demo", "--threads=2"],
        f"{5 * small} examples, 1 process × 2 threads": [*run, f"--limit={small}", "--threads=2"],
        f"{5 * large} examples, 1 process × 2 threads": [*run, f"--limit={large}", "--threads=2"],
        f"{5 * large} examples, 2 processes × 1 thread": [*two_processes(), *run, f"--limit={large}", "--threads=1"],
    }.items():
        print(f"Running {name}.", file=sys.stderr)
        table.add_row(name, *measured(words))
    Console().print(table)


if __name__ == "__main__":
    main()
