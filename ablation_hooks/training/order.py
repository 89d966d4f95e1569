"""The order of the examples over a whole training.

Trainer's own grouping by length draws from torch's global generator, so that a resumed epoch would repeat some examples
and miss others.
"""

import math

import numpy as np

_BATCHES_SORTED_TOGETHER = 50


def training_order(lengths: np.ndarray, batch_size: int, epochs: float, seed: int) -> np.ndarray:
    """Whole batches, each of like lengths, one after the other."""
    random = np.random.default_rng(seed)
    total = batch_size * math.ceil(epochs * len(lengths) / batch_size)
    order = np.concatenate([random.permutation(len(lengths)) for _ in range(math.ceil(total / len(lengths)))])[:total]
    # Sorting a small data set whole would give every epoch the same batches.
    size = batch_size * max(1, min(_BATCHES_SORTED_TOGETHER, len(lengths) // (4 * batch_size)))
    for start in range(0, total, size):
        pool = order[start : start + size]
        batches = pool[np.argsort(lengths[pool], kind="stable")].reshape(-1, batch_size)
        pool[:] = random.permutation(batches).ravel()
    return order
