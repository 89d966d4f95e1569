"""Noticing that another process has died. A launcher ends the others on its own machine only."""

import atexit
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Any

import torch.distributed as distributed

from ablation_hooks.errors import UserError

_BEAT_SECONDS = 1.0
# Counted, not timed: a job that the scheduler suspends as a whole has missed none.
_MISSED_BEATS = 120


class Heartbeat:
    """Each process raises a counter of its own from a thread, however long its work takes."""

    def __init__(self, group: Any) -> None:
        self._store = distributed.PrefixStore("ablation-hooks/heartbeat", group.get_group_store())
        self._rank, self._count = group.rank(), group.size()
        self._seen, self._missed = Counter[int](), Counter[int]()
        self._checked = time.monotonic()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()
        atexit.register(self._stop)

    def check(self) -> None:
        """To be called while waiting for the others."""
        if time.monotonic() - self._checked < _BEAT_SECONDS:
            return
        self._checked = time.monotonic()
        for rank in range(self._count):
            beats = self._store.add(str(rank), 0)
            self._missed[rank] = self._missed[rank] + 1 if beats == self._seen[rank] and rank != self._rank else 0
            self._seen[rank] = beats
            if self._missed[rank] >= _MISSED_BEATS:
                raise UserError(
                    f"Process {rank} of {self._count} has died or cannot be reached; see its own output. Finished "
                    "work is kept, and the same command goes on from there."
                )

    def _beat(self) -> None:
        # If the store is gone, the main thread will find that out too.
        with suppress(distributed.DistError):
            while not self._ending.wait(_BEAT_SECONDS):
                self._store.add(str(self._rank), 1)

    def _stop(self) -> None:
        """Python aborts if it ends while a thread is inside torch."""
        self._ending.set()
        self._thread.join(_BEAT_SECONDS)


@cache
def heartbeat_of(group: Any) -> Heartbeat:
    return Heartbeat(group)
