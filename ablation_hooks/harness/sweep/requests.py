"""The harness's requests as tokens, and a question's requests as trees that share their prefixes."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from lm_eval.models.huggingface import HFLM
from torch import Tensor

from ablation_hooks.errors import UserError
from ablation_hooks.harness.kinds import refuse_no_prefix
from ablation_hooks.harness.sweep.selection import quietly
from ablation_hooks.modeling.sites import evaluating

Sharing = Literal["branches", "chains", "nothing"]
"""What requests may share a pass: any with a common start; one that begins another; or none."""


class Request(NamedTuple):
    """`targets` are scored at the last positions of `inputs`; in an encoder-decoder, by the decoder."""

    inputs: tuple[int, ...]
    targets: tuple[int, ...]


class _Tokenizing(HFLM):
    def _loglikelihood_tokens(self, requests: Any, **_: Any) -> Any:
        return [(context, continuation) for _, context, continuation in requests]


class Reader:
    """Has the harness tokenize, since its rules for spaces, empty contexts and the first token decide the scores."""

    def __init__(self, model: Any, tokenizer: Any, max_length: int) -> None:
        # It would put the model in eval mode, and give the tokenizer a padding token.
        with quietly(), evaluating(model):
            self._harness = _Tokenizing(model, tokenizer=copy.deepcopy(tokenizer))
        self.max_length: int = min(max_length, self._harness.max_length)

    def requests(self, instances: Sequence[Any]) -> list[Request]:
        if not all(instance.args[0] for instance in instances):
            refuse_no_prefix(self._harness.prefix_token_id, "Give it one, or give the task a doc_to_text.")
        requests = []
        for context, continuation in self._harness.loglikelihood(instances, disable_tqdm=True):
            if not context or not 0 < len(continuation) <= self.max_length:
                can_raise = self.max_length < len(continuation) <= self._harness.max_length
                raise UserError(
                    f"Item {instances[0].doc_id} of {instances[0].task_name} has a choice of {len(continuation)} "
                    f"tokens after a context of {len(context)}; the harness needs 1 to {self.max_length} after at "
                    f"least 1. Mend the task's prompt{', or raise --max-length' * can_raise}."
                )
            inputs = context if self._harness.backend == "seq2seq" else (context + continuation)[:-1]
            if len(inputs) > self.max_length:
                warnings.warn(f"Some prompts lose their start: the limit is {self.max_length} tokens.", stacklevel=1)
            requests.append(Request(tuple(inputs[-self.max_length :]), tuple(continuation)))
        return requests


@dataclass
class Tree:
    """Requests laid out as one sequence, in which each shared token stands once and after its ancestors."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)
    scored: dict[tuple[int, int], list[int]] = field(default_factory=dict)
    """For a node and a token that is scored there, the requests that count it."""
    _children: dict[tuple[int, int], int] = field(default_factory=dict)

    @property
    def has_branches(self) -> bool:
        return len(self.tokens) > max(self.positions) + 1

    def add(self, number: int, request: Request) -> None:
        path = [-1]
        for position, token in enumerate(request.inputs):
            path.append(self._children.setdefault((path[-1], token), len(self.tokens)))
            if path[-1] == len(self.tokens):
                self.tokens.append(token)
                self.positions.append(position)
        self.paths.append(path[1:])
        for pair in zip(path[-len(request.targets) :], request.targets, strict=True):
            self.scored.setdefault(pair, []).append(number)

    def mask(self) -> Tensor:
        """`[1, 1, query, key]`, to be added to the attention scores: a token sees itself and its ancestors."""
        on_path = torch.zeros(len(self.paths), len(self.tokens))
        for row, path in zip(on_path, self.paths, strict=True):
            row[path] = 1
        hidden = (on_path.T @ on_path).tril() == 0
        return (hidden * torch.finfo(torch.float32).min)[None, None]


def trees(requests: Sequence[Request], sharing: Sharing, only_differences: bool) -> list[Tree]:
    """With `only_differences`, tokens that every request counts are not scored: they cancel."""
    by_length = sorted((request.inputs for request in requests), key=len, reverse=True)
    found: dict[tuple[int, ...], Tree] = {}
    for number, request in enumerate(requests):
        key = request.inputs[:1] if sharing == "branches" else request.inputs
        if sharing == "chains":
            key = next(inputs for inputs in by_length if inputs[: len(key)] == key)
        found.setdefault(key, Tree()).add(number, request)
    for tree in found.values() if only_differences else ():
        tree.scored = {pair: who for pair, who in tree.scored.items() if len(who) < len(requests)}
    return [tree for tree in found.values() if tree.scored]
