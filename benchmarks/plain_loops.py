"""What the sweep is measured against: one forward pass for each condition, on length-sorted batches in fp32."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ablation_hooks import ablate
from ablation_hooks.conditions import Condition
from ablation_hooks.engine.examples import Example
from ablation_hooks.engine.linear import fast_linears

Batch = dict[str, Tensor]
Loop = Callable[[Sequence[Batch], Condition], Tensor]
"""The logits of all batches under one condition."""
ROUNDED_LOOP = "Plain loop, bf16"
"""What many would write for a GPU. It is the one loop that is not exact."""


def sorted_batches(examples: Sequence[Example], size: int, model: Any) -> list[Batch]:
    """`examples` are sorted by length."""
    return [
        {
            name: pad_sequence(
                [example.sequences[0].inputs[name] for example in examples[start : start + size]],
                batch_first=True,
                padding_value=model.config.pad_token_id if name == "input_ids" else 0,
            ).to(model.device)
            for name in examples[0].sequences[0].inputs
        }
        for start in range(0, len(examples), size)
    ]


def loops(model: Any) -> dict[str, Loop]:
    @torch.inference_mode()
    def plain(batches: Sequence[Batch], condition: Condition) -> Tensor:
        with ablate(model, condition.name):
            return torch.cat([model(**batch).logits for batch in batches]).cpu()

    def rounded(batches: Sequence[Batch], condition: Condition) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return plain(batches, condition).float()

    def same_kernel(batches: Sequence[Batch], condition: Condition) -> Tensor:
        with fast_linears(model, "fp32"):
            return plain(batches, condition)

    found: dict[str, Loop] = {"Plain loop": plain, "The loop, with the sweep's matrix kernel": same_kernel}
    found |= {ROUNDED_LOOP: rounded} if model.device.type == "cuda" else {}
    has_peer = find_spec("nnsight") and hasattr(model.base_model, "encoder")
    return found | ({"nnsight": _with_nnsight(model)} if has_peer else {})


def _with_nnsight(model: Any) -> Loop:
    from copy import deepcopy

    from nnsight import NNsight

    # A copy, because nnsight's hooks stay on a model and would slow the other paths.
    wrapped = NNsight(deepcopy(model))
    layers = getattr(wrapped, model.base_model_prefix).encoder.layer
    width = model.config.hidden_size // model.config.num_attention_heads

    @torch.no_grad()
    def traced(batches: Sequence[Batch], condition: Condition) -> Tensor:
        ((layer, (head,)),) = condition.heads.items()
        outputs = []
        for batch in batches:
            with wrapped.trace(**batch):
                layers[layer.number].attention.self.output[0][..., head * width : (head + 1) * width] = 0
                logits = wrapped.output.logits.save()
            outputs.append(logits)
        return torch.cat(outputs).cpu()

    return traced
