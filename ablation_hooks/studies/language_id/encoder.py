"""Running the encoder on batches of like length, and only through the layers that have something new to compute."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ablation_hooks.runtime.devices import token_budget
from ablation_hooks.studies.language_id.push import blocks_of, editing_output
from ablation_hooks.studies.language_id.subwords import Ids

Inputs = Mapping[str, Tensor]


def batches(sequences: Sequence[Ids], padding: int, device: torch.device) -> Iterator[tuple[list[int], Inputs]]:
    """Each with its sequences' places."""
    order = sorted(range(len(sequences)), key=lambda place: -len(sequences[place]))
    while order:
        longest = len(sequences[order[0]])
        size = max(1, token_budget(device) // longest)
        places, order = order[:size], order[size:]
        ids = [[*sequences[place], *[padding] * (longest - len(sequences[place]))] for place in places]
        mask = torch.arange(longest) < torch.tensor([len(sequences[place]) for place in places])[:, None]
        yield places, {"input_ids": torch.tensor(ids, device=device), "attention_mask": mask.long().to(device)}


class Halves:
    """A batch that has been through the model up to the output of `layer`, and can go on from there many times."""

    def __init__(self, model: Any, inputs: Inputs, layer: int) -> None:
        self._model, self._inputs = model, inputs
        blocks = blocks_of(model)
        self._lower, upper = blocks[: layer + 1], blocks[layer + 1 :]
        self._output: Any = None
        keep = self._lower[-1].register_forward_hook(lambda module, args, output: setattr(self, "_output", output))
        with keep, self._skipping(upper):
            model.base_model(**inputs)

    @property
    def state(self) -> Tensor:
        """`[batch, position, width]`"""
        return self._output if isinstance(self._output, Tensor) else self._output[0]

    def finish(self, edit: Callable[[Tensor], Tensor]) -> Tensor:
        """The last hidden state, had the layer put out `edit(state)`."""
        with self._skipping(self._lower), editing_output(self._lower[-1], edit):
            return self._model.base_model(**self._inputs).last_hidden_state

    @contextmanager
    def _skipping(self, blocks: Sequence[nn.Module]) -> Iterator[None]:
        """The model's own code still runs around them, with its masks, rotations and final norm."""
        try:
            for block in blocks:
                block.forward = lambda *args, **kwargs: self._output
            yield
        finally:
            for block in blocks:
                vars(block).pop("forward", None)
