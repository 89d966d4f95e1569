"""A question's choices as one sequence, in which the tokens that they share stand once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch

from ablation_hooks.engine.examples import Tokenized

Sharing = Literal["branches", "chains", "nothing"]
"""Which sequences may be merged: any with a common start; one that begins another; or none."""


def merged(sequences: Sequence[Tokenized], sharing: Sharing, only_differences: bool) -> list[Tokenized]:
    """Each `note` is `[scored token, sequence]`: 1 where one of the given sequences counts that token.

    With `only_differences`, tokens that every sequence counts are not scored: they cancel.
    """
    rows = [tuple(zip(*(each.tolist() for each in own.tokens("")), strict=True)) for own in sequences]  # type: ignore[union-attr]
    by_length = sorted(rows, key=len, reverse=True)
    found: dict[tuple[tuple[int, int], ...], _Tree] = {}
    for number, row in enumerate(rows):
        key = row[:1] if sharing == "branches" else row
        if sharing == "chains":
            key = next(other for other in by_length if other[: len(row)] == row)
        found.setdefault(key, _Tree()).add(number, row, sequences[number].scored)
    for tree in found.values() if only_differences else ():
        tree.scored = {pair: who for pair, who in tree.scored.items() if len(who) < len(sequences)}
    trees = [tree for tree in found.values() if tree.scored]
    has_branches = any(len(tree.nodes) > max(tree.positions) + 1 for tree in trees)
    return [tree.tokenized(len(sequences), has_branches) for tree in trees]


@dataclass
class _Tree:
    nodes: list[tuple[int, int]] = field(default_factory=list)
    """A token and its text id, each after its ancestors."""
    positions: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)
    scored: dict[tuple[int, int], list[int]] = field(default_factory=dict)
    """For a node and a token that is scored there, the sequences that count it."""
    _children: dict[tuple[int, tuple[int, int]], int] = field(default_factory=dict)

    def add(self, number: int, row: Sequence[tuple[int, int]], scored: Sequence[tuple[int, int]]) -> None:
        path = [-1]
        for position, node in enumerate(row):
            path.append(self._children.setdefault((path[-1], node), len(self.nodes)))
            if path[-1] == len(self.nodes):
                self.nodes.append(node)
                self.positions.append(position)
        self.paths.append(path[1:])
        for position, token in scored:
            self.scored.setdefault((path[1 + position], token), []).append(number)

    def tokenized(self, count: int, with_mask: bool) -> Tokenized:
        tokens, text_ids = torch.tensor(self.nodes).T
        inputs = {"input_ids": tokens}
        if with_mask:
            on_path = torch.zeros(len(self.paths), len(tokens))
            for row, path in zip(on_path, self.paths, strict=True):
                row[path] = 1
            # A token sees itself and its ancestors.
            inputs |= {"position_ids": torch.tensor(self.positions), "attention_mask": (on_path.T @ on_path).tril() > 0}
        counted = [[number in who for number in range(count)] for who in self.scored.values()]
        return Tokenized(inputs, text_ids, list(self.scored), torch.tensor(counted, dtype=torch.float64))
