"""`ablate lm-eval`."""

import argparse

from rich.console import Console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Every word is the harness's, `--help` too: with no prefix that can be typed, none is read as a flag of ours.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER)


def main(arguments: argparse.Namespace, console: Console) -> None:
    from ablation_hooks.harness.command import run

    try:
        run(arguments.words)
    except KeyboardInterrupt:
        # Unlike a sweep, an evaluation cannot go on from where it stopped.
        raise SystemExit("Stopped.") from None
