"""What the report's tests share: running the command, and reading what it leaves."""

import argparse
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from ablation_hooks.cli import report

SCRIPT = "<script>"
PERCENT = "a_b%"
MARKUP = "[red]$x$&amp;"
FORMULA = "=1+1"
MODEL = "</script><script>window.broken=1</script> a_b% [bold]"

NOT_A_NUMBER = re.compile(r"\b(nan|NaN|inf|Infinity|None|NaT|undefined)\b|<NA>")


@dataclass(frozen=True)
class Reported:
    folder: Path
    terminal: str

    @property
    def numbers(self) -> dict:
        return json.loads((self.folder / "report.json").read_text("utf-8"), parse_constant=_refuse)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text("utf-8")


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def log_console(**options) -> Console:
    return Console(file=io.StringIO(), **{"width": 80, "force_terminal": False, "color_system": None} | options)


def run_report(*arguments) -> str:
    parser = argparse.ArgumentParser()
    report.add_arguments(parser)
    console = log_console()
    report.main(parser.parse_args([str(argument) for argument in arguments]), console)
    return console.file.getvalue()


def short_report(run, **options) -> str:
    console = log_console(**options)
    report.print_short(run, console)
    return console.file.getvalue()


def flowing(text: str) -> str:
    """Without the line breaks that wrapping made."""
    return " ".join(text.split())


def table_rows(terminal: str, title: str) -> list[list[str]]:
    """The words of each line under the first rule that follows `title`, up to a blank line."""
    body = re.split(r"\n─+\n", terminal[terminal.index(title) :], maxsplit=1)[1]
    return [line.split() for line in body.partition("\n\n")[0].splitlines()]
