"""A sentence pair's scores under each condition: the plain loop, and the same in batches that skip the lower layers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.loop import ablating_rows, warn_of_loop
from ablation_hooks.engine.passes import trial_conditions
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.conditions import Condition
from ablation_hooks.modeling.sites import places_of
from ablation_hooks.runtime.devices import token_budget

_TOLERANCE = 1e-3
# A token's logits are many times the size of its states.
_LOGITS_PER_TOKEN = 8192


class Pair(NamedTuple):
    """`example` holds the source and the decoder's input. `labels` are the last positions' tokens, which are scored."""

    example: Example
    labels: Tensor


class Loop:
    """The reference: the model's own forward pass, once for each condition."""

    def __init__(self, model: Any) -> None:
        self._model = model

    @torch.no_grad()
    def scores(self, pair: Pair, conditions: Sequence[Condition], intervention: Intervention) -> np.ndarray:
        """`[condition, 2]`: the share of tokens that are the likeliest, and their mean log-probability."""
        return np.concatenate([self._rows(pair, [condition], intervention) for condition in conditions])

    def _rows(self, pair: Pair, conditions: Sequence[Condition], intervention: Intervention) -> np.ndarray:
        device, rows = self._model.device, len(conditions)
        inputs = {name: ids.repeat(rows, 1) for name, ids in pair.example.on(device).items()}
        with ablating_rows(self._model, conditions, pair.example, intervention):
            logits = self._model(**inputs, use_cache=False).logits[:, -len(pair.labels) :]
        labels = pair.labels.to(device).expand(rows, -1)
        logprobs = logits.log_softmax(dim=2).gather(2, labels[..., None])[..., 0]
        return torch.stack([logits.argmax(dim=2) == labels, logprobs], dim=1).double().mean(dim=2).cpu().numpy()


class Fork(Loop):
    """Conditions that start in one layer make a batch. Below that layer, the baseline's outputs are handed on."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._places = places_of(model)
        # The encoder's layers, then the decoder's.
        self._blocks = list(dict.fromkeys(place.block for place in self._places.values()))
        vocabulary = model.get_output_embeddings().weight.shape[0]
        budget = token_budget(model.device)
        self._budget = budget if model.device.type == "cpu" else budget // max(1, vocabulary // _LOGITS_PER_TOKEN)

    @torch.no_grad()
    def scores(self, pair: Pair, conditions: Sequence[Condition], intervention: Intervention) -> np.ndarray:
        outputs: dict[nn.Module, Any] = {}
        with ExitStack() as handles:
            for block in self._blocks:
                handles.enter_context(block.register_forward_hook(lambda own, _, out: outputs.update({own: out})))
            results = self._rows(pair, [Condition("", {})], intervention).repeat(len(conditions), axis=0)
        starts = {row: self._start(condition) for row, condition in enumerate(conditions) if condition.heads}
        length = max(ids.shape[1] for ids in pair.example.inputs.values())
        for start, group in groupby(sorted(starts, key=starts.__getitem__), starts.__getitem__):
            left = list(group)
            while left:
                rows = left[: max(1, self._budget // length)]
                try:
                    with _replaying(self._blocks[:start], outputs, len(rows)):
                        results[rows] = self._rows(pair, [conditions[row] for row in rows], intervention)
                    del left[: len(rows)]
                except torch.OutOfMemoryError as error:
                    if len(rows) == 1:
                        raise UserError("One pair does not fit the device's memory. Lower --max-length.") from error
                    self._budget = len(rows) // 2 * length
        return results

    def _start(self, condition: Condition) -> int:
        return min(self._blocks.index(self._places[layer].block) for layer in condition.heads)


def checked_passes(model: Any, pair: Pair, conditions: Sequence[Condition], intervention: Intervention) -> Loop:
    """Tries the fork on one pair, and gives it up aloud if it fails."""
    loop, tried = Loop(model), trial_conditions(conditions)
    expected = loop.scores(pair, tried, intervention)[:, 1]
    if not np.isfinite(expected).all():
        return loop  # The first unit says whether the hook or the model is at fault.
    try:
        fork = Fork(model)
        if not (worst := np.abs(fork.scores(pair, tried, intervention)[:, 1] - expected).max()) <= _TOLERANCE:
            raise ArithmeticError(f"its log-probabilities differ from the model's own by {worst:.2g}")
    except Exception as failure:
        warn_of_loop(failure)
        return loop
    return fork


@contextmanager
def _replaying(blocks: Iterable[nn.Module], outputs: dict[nn.Module, Any], rows: int) -> Iterator[None]:
    def replay(output: Any, *_: Any, **__: Any) -> Any:
        # T5's layers also hand on their position biases, which hold for any number of rows.
        if isinstance(output, tuple):
            return replay(output[0]), *output[1:]
        return output.expand(rows, -1, -1)

    with ExitStack() as restore:
        for block in blocks:
            # Accelerate's device maps put a `forward` of their own on a layer.
            if own := vars(block).get("forward"):
                restore.callback(setattr, block, "forward", own)
            else:
                restore.callback(delattr, block, "forward")
            block.forward = partial(replay, outputs[block])
        yield
