"""Packed tokens: rows of any length, end to end, with no padding."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

Shapes = Sequence[tuple[int, int]]
"""How packed tokens divide: for each example, its number of rows (copies) and its length."""


def unpack(tokens: Tensor, shapes: Shapes) -> Iterator[Tensor]:
    """Views, `[row, position, ...]`, one for each example."""
    for part, shape in zip(tokens.split([rows * length for rows, length in shapes]), shapes, strict=True):
        yield part.unflatten(0, shape)


def first_positions(tokens: Tensor, shapes: Shapes) -> Tensor:
    return joined([rows[:, 0] for rows in unpack(tokens, shapes)])


def joined(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, without the copy of a single part."""
    return torch.cat(list(parts)) if len(parts) > 1 else parts[0]
