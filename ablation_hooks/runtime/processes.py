"""The processes that `accelerate launch` started, and the little that they tell each other.

They share counters in torch's key-value store instead of meeting at barriers, which time out when one unit is slow.
"""

import itertools
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

from ablation_hooks.errors import UserError
from ablation_hooks.runtime.devices import default_device
from ablation_hooks.runtime.heartbeat import Heartbeat, heartbeat_of

Value = TypeVar("Value")

_POLL_SECONDS = 0.05
_sweeps = itertools.count()


class Processes:
    def __init__(self) -> None:
        self.device, self.rank, self.count = default_device(), 0, int(os.environ.get("WORLD_SIZE", 1))
        self._heartbeat: Heartbeat | None = None
        self._store: Any = distributed.HashStore() if self.count == 1 else self._join()

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast(self, key: str, compute: Callable[[], Value]) -> Value:
        """The main process computes a JSON value, and all return it."""
        if self.is_main:
            self._store.set(key, json.dumps(compute()))
        while not self._store.check([key]):
            self._pause()
        return json.loads(self._store.get(key))

    def share(self, key: str, jobs: int) -> Iterator[int]:
        """This process's jobs: the one of its rank, then whichever is next when it is free."""
        job = self.rank
        while job < jobs:
            yield job
            job = self.count + self.add(key, 1) - 1

    def add(self, key: str, amount: int) -> int:
        """Adds to a counter that all processes see, and returns its value."""
        return self._store.add(key, amount)

    def barrier(self, key: str, meanwhile: Callable[[], object] = lambda: None) -> None:
        self.add(key, 1)
        while self.add(key, 0) < self.count:
            meanwhile()
            self._pause()

    def finish(self) -> None:
        """The store may live in the main process, which therefore must not end while another still asks it."""
        self.barrier("finish")
        if self.count > 1:
            distributed.barrier()

    def _pause(self) -> None:
        time.sleep(_POLL_SECONDS)
        if self._heartbeat:
            self._heartbeat.check()

    def _join(self) -> Any:
        from accelerate import PartialState

        if int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)) and not distributed.is_initialized():
            _connect_afresh("nccl" if self.device.type == "cuda" else "gloo")
        # Without `cpu=True`, each CPU process believes that it is alone.
        state = PartialState(cpu=self.device.type == "cpu")
        if state.num_processes != self.count:
            raise UserError(
                f"WORLD_SIZE is {self.count}, but Accelerate joined {state.num_processes} process(es), so each would "
                "do all the work. Start the run with `accelerate launch`, or unset WORLD_SIZE."
            )
        self.rank = state.process_index
        if self.device.type == "cuda":
            self.device = torch.device("cuda", torch.cuda.current_device())
        world: Any = distributed.group.WORLD
        self._heartbeat = heartbeat_of(world)
        return distributed.PrefixStore(f"ablation-hooks/{_attempt(world)}/{next(_sweeps)}", world.get_group_store())


def _connect_afresh(backend: str) -> None:
    """Under `--max_restarts` the launcher's store outlives an attempt, and the backend would dial the old addresses.

    So the processes first agree on a new prefix. Each node counts its own restarts, so that number will not do.
    """
    store, rank, count = next(distributed.rendezvous("env://"))
    prefix = own = uuid.uuid4().hex
    store.set(f"ablation-hooks/rank {rank}", own)
    if rank:
        prefix = store.get(f"ablation-hooks/for {own}").decode()
        store.add(prefix, 1)
    while not rank and store.add(prefix, 0) < count - 1:
        for other in range(1, count):
            store.set(f"ablation-hooks/for {store.get(f'ablation-hooks/rank {other}').decode()}", prefix)
        time.sleep(_POLL_SECONDS)
    distributed.init_process_group(backend, store=distributed.PrefixStore(prefix, store), rank=rank, world_size=count)


@cache
def _attempt(group: Any) -> str:
    """A new name for each start of the processes, also where the caller has connected them to an old store.

    As the first collective, it also has NCCL connect now, while the device's memory is free and no work is at stake.
    """
    names = [uuid.uuid4().hex]
    distributed.broadcast_object_list(names, src=0, group=group)
    return names[0]
