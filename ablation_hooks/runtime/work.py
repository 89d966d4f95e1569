"""Long work in a command's folder: locked, resumed, shared among Accelerate's processes, and with progress."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rich.console import Console

from ablation_hooks.errors import UserError
from ablation_hooks.runs.identity import library_versions
from ablation_hooks.runs.out_folder import OutFolder
from ablation_hooks.runs.store import Arrays, Store
from ablation_hooks.runtime.devices import full_precision
from ablation_hooks.runtime.processes import Processes
from ablation_hooks.runtime.progress import console_for, metering, say
from ablation_hooks.runtime.quiet import silence_loading

Value = TypeVar("Value")


class Piece(NamedTuple):
    """What a kill can cost: best under a minute. `cost` is in any unit, and paces the progress bar."""

    compute: Callable[[], Arrays]
    cost: int = 1


class Session:
    """One command's folder, processes and console. Only the main process prints."""

    def __init__(self, out: OutFolder, processes: Processes, console: Console) -> None:
        self.out, self.processes = out, processes
        self.console = console if processes.is_main else Console(quiet=True)
        self._stages = count()

    def key(self) -> str:
        """A new one for each call, and the same in all processes."""
        return f"stage {next(self._stages)}"

    def warn(self, messages: Iterable[str]) -> None:
        for message in messages if self.processes.is_main else ():
            warnings.warn(message, stacklevel=4)

    def share(self, costs: Sequence[int], compute: Callable[[int], None]) -> None:
        """Calls `compute` for each index, in whichever process is free, with progress. Returns when all are done."""
        key, processes = self.key(), self.processes
        with metering(self.console, sum(costs)) as meter:
            for index in processes.share(f"{key} next", len(costs)):
                compute(index)
                meter.show(processes.add(f"{key} done", costs[index]))
            processes.barrier(f"{key} end", lambda: meter.show(processes.add(f"{key} done", 0)))
            meter.show(sum(costs))


@contextmanager
def starting(folder: str | PathLike[str], command: str, progress: bool | Console) -> Iterator[Session]:
    """Checks the folder and joins the processes. Inside the block, fp32 is exact and loading prints nothing."""
    out = OutFolder(Path(folder).expanduser(), command)
    out.check()
    processes = Processes()
    with full_precision(processes.device), silence_loading():
        yield Session(out, processes, console_for(progress))


@contextmanager
def claiming(session: Session, resume: Callable[[], Value]) -> Iterator[Value]:
    """Checks and locks the folder for the block. All processes get the JSON value of the main one's `resume`."""

    def begin() -> Value:
        lock.enter_context(session.out.claimed())
        return resume()

    with ExitStack() as lock:
        yield session.processes.broadcast("manifest", begin)
        session.processes.finish()


class Work:
    """A study's pieces, kept in its store."""

    def __init__(self, store: Store, session: Session) -> None:
        self.store, self._session = store, session
        self.out, self.processes, self.console = session.out, session.processes, session.console

    def compute(self, title: str, pieces: Mapping[str, Piece], precision: str | None = None) -> dict[str, Arrays]:
        """Every piece's arrays, by its name in the store. All processes must call it, with the same pieces.

        `precision` goes into the manifest if anything is left to compute.
        """

        def begin() -> list[str]:
            missing = [name for name in pieces if self.store.get(name) is None]
            if missing and precision:
                self.store.note_precision(precision)
            return missing

        if missing := self.processes.broadcast(self._session.key(), begin):
            kept = len(pieces) - len(missing)
            say(self.console, title + f" ({kept:,} of {len(pieces):,} pieces are kept)" * bool(kept))
            costs = [max(1, pieces[name].cost) for name in missing]
            self._session.share(costs, lambda index: self.store.put(missing[index], pieces[missing[index]].compute()))
        return {name: self._kept(name) for name in pieces}

    def _kept(self, name: str) -> Arrays:
        arrays = self.store.get(name)
        if arrays is None:
            raise UserError(f"{self.store.folder} lacks {name}. All processes must see one --out, on a shared disk.")
        return arrays


@contextmanager
def working_in(session: Session, identity: Mapping[str, Any], notes: Mapping[str, Any]) -> Iterator[Work]:
    """`claiming`, for a study. `Store` describes `identity` and `notes`."""
    out, notes = session.out, {**notes, "versions": library_versions()}
    with claiming(session, lambda: Store.open(out.path, out.command, identity, notes).manifest) as manifest:
        yield Work(Store(out.path, manifest), session)
