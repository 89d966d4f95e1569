"""Long work on a study's folder: in pieces that are kept, shared among Accelerate's processes, with progress."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

from ablation_hooks.errors import UserError
from ablation_hooks.runs.identity import library_versions
from ablation_hooks.runs.out_folder import OutFolder
from ablation_hooks.runs.store import Arrays, Store
from ablation_hooks.runtime.processes import Processes
from ablation_hooks.runtime.progress import metering, say


class Piece(NamedTuple):
    """What a kill can cost: best under a minute. `cost` is in any unit, and paces the progress bar."""

    compute: Callable[[], Arrays]
    cost: int = 1


class Work:
    def __init__(self, store: Store, processes: Processes, console: Console) -> None:
        self.store, self.processes, self.console = store, processes, console
        self.out = OutFolder(store.folder, store.manifest["command"])
        self._stages = 0

    def compute(self, title: str, pieces: Mapping[str, Piece], precision: str | None = None) -> dict[str, Arrays]:
        """Every piece's arrays, by its name in the store. All processes must call it, with the same pieces.

        `precision` goes into the manifest if anything is left to compute.
        """
        self._stages += 1
        key, processes = f"stage {self._stages}", self.processes

        def begin() -> list[str]:
            missing = [name for name in pieces if self.store.get(name) is None]
            if missing and precision:
                self.store.note_precision(precision)
            return missing

        missing = processes.broadcast(key, begin)
        if missing:
            kept = len(pieces) - len(missing)
            say(self.console, title + f" ({kept:,} of {len(pieces):,} pieces are kept)" * bool(kept))
            costs = [max(1, pieces[name].cost) for name in missing]
            with metering(self.console, sum(costs)) as meter:
                for index in processes.share(f"{key} next", len(missing)):
                    self.store.put(missing[index], pieces[missing[index]].compute())
                    meter.show(processes.add(f"{key} done", costs[index]))
                processes.barrier(f"{key} end", lambda: meter.show(processes.add(f"{key} done", 0)))
                meter.show(sum(costs))
        return {name: self._kept(name) for name in pieces}

    def _kept(self, name: str) -> Arrays:
        arrays = self.store.get(name)
        if arrays is None:
            raise UserError(f"{self.store.folder} lacks {name}. All processes must see one --out, on a shared disk.")
        return arrays


@contextmanager
def working_in(
    folder: Path,
    command: str,
    identity: Mapping[str, Any],
    notes: Mapping[str, Any],
    processes: Processes,
    progress: Console,
) -> Iterator[Work]:
    """Checks and locks the folder for the block. `Store` describes `command`, `identity` and `notes`."""

    def begin() -> dict[str, Any]:
        lock.enter_context(OutFolder(folder, command).claimed())
        return Store.open(folder, command, identity, {**notes, "versions": library_versions()}).manifest

    with ExitStack() as lock:
        store = Store(folder, processes.broadcast("manifest", begin))
        yield Work(store, processes, progress if processes.is_main else Console(quiet=True))
        processes.finish()
