"""Size and speed before and after, by the models' own forward pass in fp32, as a user of either would run it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from ablation_hooks.analysis.estimates import mean_of
from ablation_hooks.engine.examples import Batch, Example

BATCH_SIZE, _SINGLES = 32, 8


def speed_rows(
    whole: PreTrainedModel, pruned: PreTrainedModel, tokenizer: Any, examples: Sequence[Example], rounds: int
) -> list[dict]:
    """`change` is relative. The two models take turns, so that a drift in the machine's speed meets both."""
    models = (whole, pruned)
    rows = [
        _row("parameters", *(model.num_parameters() for model in models)),
        _row("parameters outside the embeddings", *(model.num_parameters(exclude_embeddings=True) for model in models)),
    ]
    if not rounds:
        return rows
    middle = sorted(examples, key=len)[max(0, (len(examples) - BATCH_SIZE) // 2) :][:BATCH_SIZE]
    lists = [{name: value.tolist() for name, value in example.sequences[0].inputs.items()} for example in middle]
    batch = tokenizer.pad(lists, padding_side="right", return_tensors="pt").to(whole.device)
    singles = [Batch.of([example], whole) for example in middle[:: max(1, len(middle) // _SINGLES)]]
    for name, size, inputs in (("latency", 1, singles), ("throughput", len(middle), [batch])):
        # The first round only warms up.
        seconds = np.array([_turn(models, inputs, number) for number in range(1 + rounds)])[1:]
        values = seconds if name == "latency" else size / seconds
        ratio = mean_of(np.log(values[:, 1] / values[:, 0]))
        ends = {"change_low": float(np.expm1(ratio.low)), "change_high": float(np.expm1(ratio.high))}
        tokens = float(np.mean([each["input_ids"].shape[1] for each in inputs]))
        rows.append(_row(name, *np.exp(np.log(values).mean(axis=0))) | ends | {"batch_size": size, "tokens": tokens})
    return rows


def _row(name: str, before: float, after: float) -> dict[str, Any]:
    unknown = dict.fromkeys(("change_low", "change_high", "batch_size", "tokens"), np.nan)
    return {"quantity": name, "before": float(before), "after": float(after), "change": after / before - 1} | unknown


@torch.no_grad()
def _turn(models: Sequence[PreTrainedModel], inputs: Sequence[Mapping[str, Any]], number: int) -> np.ndarray:
    """Each model's seconds a call. Which goes first alternates."""
    seconds = np.zeros(len(models))
    for each in inputs:
        for index in np.roll(range(len(models)), number):
            start = time.perf_counter()
            models[index](**each).logits.cpu()  # Waits for the device.
            seconds[index] += time.perf_counter() - start
    return seconds / len(inputs)
