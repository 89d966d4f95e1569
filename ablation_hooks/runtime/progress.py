"""Telling the user how long work is going: a bar in a terminal, and a line now and then in a log file."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 30


class Meter:
    def __init__(self, console: Console, bar: Progress, total: int, kept: int) -> None:
        self._console, self._bar, self._total, self._kept = console, bar, total, kept
        self._task = bar.add_task("timing the first examples", total=total, completed=kept)
        self._start = time.monotonic()
        self._done = kept
        self._last_line: float | None = None

    def show(self, done: int) -> None:
        if done == self._done:
            return
        self._done, now = done, time.monotonic()
        elapsed = now - self._start
        left = elapsed * (self._total - done) / (done - self._kept)
        status = f"{done / self._total:.0%} done in {_clock(elapsed)}, about {_clock(left)} left"
        self._bar.update(self._task, completed=done, description=status)
        is_due = self._last_line is None or now - self._last_line >= _SECONDS_BETWEEN_LINES
        if self._bar.disable and (is_due or done == self._total):
            self._console.print(status, highlight=False)
            self._last_line = now


def console_for(progress: bool | Console) -> Console:
    """From the `progress` argument of a public function."""
    return progress if isinstance(progress, Console) else Console(stderr=True, quiet=not progress)


def say(console: Console, text: str) -> None:
    """The text may hold a user's paths and names, which rich would take for markup."""
    console.print(text, markup=False, highlight=False, emoji=False)


@contextmanager
def metering(console: Console, total: int, kept: int = 0) -> Iterator[Meter]:
    """`kept` is the part of `total` that was done before: it counts in the share, and not in the pace."""
    live = console.is_interactive and not console.quiet
    bar = Progress(BarColumn(30), TextColumn("{task.description}"), console=console, disable=not live)
    if not live:
        yield Meter(console, bar, total, kept)
        return
    with bar:
        yield Meter(console, bar, total, kept)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
