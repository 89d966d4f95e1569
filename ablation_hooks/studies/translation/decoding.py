"""Translating with beam search, and timing the shapes against each other."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.progress import metering, say
from ablation_hooks.runtime.work import Piece, Work
from ablation_hooks.tasks.teacher_forcing import Encoding, Tokens

BEAMS = 4
_BATCHES_IN_A_PIECE = 4
_SPARE_TOKENS = 10


def batches_of(tokens: Tokens, rows: np.ndarray, size: int) -> list[np.ndarray]:
    """By the lengths of the sources alone: a translator does not know those of the references."""
    ordered = rows[np.argsort(tokens.lengths()[0, rows], kind="stable")]
    return np.split(ordered, range(size, len(ordered), size))


@torch.no_grad()
def translate(model: Any, encoding: Encoding, tokens: Tokens, rows: np.ndarray) -> list[list[int]]:
    """By transformers' own `generate`, in fp32. A translation ends after twice its batch's longest source, plus 10."""
    inputs = encoding.batch(tokens, rows, model.device).inputs
    sources, mask = inputs["input_ids"], inputs["attention_mask"]
    longest = min(2 * sources.shape[1] + _SPARE_TOKENS, 2 * encoding.max_length - 1)
    outputs = model.generate(
        input_ids=sources, attention_mask=mask, num_beams=BEAMS, do_sample=False, use_cache=True, max_new_tokens=longest
    )
    end = encoding.tokenizer.eos_token_id
    return [ids[: ids.index(end)] if end in ids else ids for ids in outputs[:, 1:].tolist()]


def translations(
    work: Work, title: str, name: str, model: Any, encoding: Encoding, tokens: Tokens, size: int
) -> list[str]:
    """One for each pair, in their order."""

    def piece(batches: Sequence[np.ndarray]) -> Arrays:
        outputs = [ids for rows in batches for ids in translate(model, encoding, tokens, rows)]
        return {
            "rows": np.concatenate(batches),
            "ends": np.cumsum([len(ids) for ids in outputs]),
            "tokens": np.array([token for ids in outputs for token in ids], np.int32),
        }

    batches, pieces = batches_of(tokens, np.arange(len(tokens)), size), {}
    for start in range(0, len(batches), _BATCHES_IN_A_PIECE):
        part = batches[start : start + _BATCHES_IN_A_PIECE]
        pieces[f"{name}/{start}"] = Piece(
            partial(piece, part), sum(len(tokens.sources[row]) for rows in part for row in rows)
        )
    texts = [""] * len(tokens)
    for kept in work.compute(title, pieces).values():
        for row, ids in zip(kept["rows"], np.split(kept["tokens"], kept["ends"][:-1]), strict=True):
            # A model that writes bytes can write a line's end.
            texts[row] = " ".join(encoding.tokenizer.decode(ids.tolist(), skip_special_tokens=True).split())
    return texts


def timed(
    work: Work, translators: Mapping[str, Callable[[np.ndarray], list[list[int]]]], batches: Sequence[np.ndarray]
) -> dict[str, list[tuple[float, int]]]:
    """Each shape's seconds and tokens for each batch. Never kept: only times from one run can be compared.

    The shapes take turns on every batch, in changing order, so that other load on the machine falls on all alike.
    """
    names = list(translators)
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in names}
    say(work.console, f"Timing {', '.join(names)} on {sum(map(len, batches)):,} sentences")
    for name in names:
        translators[name](batches[0])  # The first call pays for loading kernels.
    with metering(work.console, len(batches)) as meter:
        for number, rows in enumerate(batches):
            for name in np.roll(names, number).tolist():
                start = time.perf_counter()
                outputs = translators[name](rows)
                results[name].append((time.perf_counter() - start, sum(map(len, outputs))))
            meter.show(number + 1)
    return results
