"""Two batches at a time on a CPU, each on half the threads: threads that share a small batch wait for each other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from transformers import PreTrainedModel

Batch = TypeVar("Batch")
Result = TypeVar("Result")

# With fewer, one worker idles for much of the time.
_FEWEST_BATCHES = 4
# A narrower model spends its time in Python, where threads take turns.
_NARROWEST = 256


def side_by_side(
    compute: Callable[[Batch], Result], batches: Sequence[Batch], model: PreTrainedModel, *, calls_hook: bool = False
) -> list[Result]:
    """Without gradients, and in the order of `batches`. A user's hook need not be thread-safe."""
    threads, compute = torch.get_num_threads(), torch.no_grad()(compute)
    can_split = model.device.type == "cpu" and threads % 2 == 0 and torch.backends.openmp.is_available()
    pays = len(batches) >= _FEWEST_BATCHES and model.config.hidden_size >= _NARROWEST
    if calls_hook or not (can_split and pays):
        return [compute(batch) for batch in batches]
    try:
        with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(threads // 2,)) as pool:
            return list(pool.map(compute, batches))
    finally:
        torch.set_num_threads(threads)  # A worker's setting is also the default for the program's later threads.
