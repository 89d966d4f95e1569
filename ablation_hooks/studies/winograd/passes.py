"""What the model computes for the study: attention between pronoun and candidates, and masked-LM scores."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablation_hooks.engine.readout import Readout
from ablation_hooks.runs.store import Arrays
from ablation_hooks.studies.masked_lm import batches
from ablation_hooks.studies.winograd.locating import Filled, Located

Tokens = tuple[int, ...]

# The authors add 1e-10 to each probability.
_FLOOR = math.log(1e-10)


class _Query(NamedTuple):
    """The log-probabilities of `truth`'s tokens at `positions`, when the model is shown `shown`."""

    shown: Tokens
    truth: Tokens
    positions: Sequence[int]


def attention_features(model: PreTrainedModel, rows: Sequence[Located]) -> Arrays:
    """Both `[row, candidate, head]`: the mean from pronoun to candidate, and the maximum in the other direction."""
    forward, backward = {}, {}
    for places, batch in batches(model, [row.tokens for row in rows]):
        for place, weights in zip(places, attention_maps(model, batch), strict=True):
            row = rows[place]
            forward[place] = [weights[:, row.pronoun][:, :, each].mean((1, 2)) for each in row.candidates]
            backward[place] = [weights[:, each][:, :, row.pronoun].max((1, 2)) for each in row.candidates]
    return {
        name: np.array([values[place] for place in range(len(rows))])
        for name, values in (("to_candidate", forward), ("to_pronoun", backward))
    }


@torch.no_grad()
def attention_maps(model: PreTrainedModel, batch: Mapping[str, Tensor]) -> np.ndarray:
    """`[sentence, head, query, key]`, with the heads of all layers in a row."""
    return torch.cat(model.base_model(**batch, output_attentions=True).attentions, dim=1).cpu().numpy()


def masked_scores(model: PreTrainedModel, rows: Sequence[Located], mask: int, *, whole: bool) -> Arrays:
    """With the candidate masked, `[row, candidate]`: its mean log-probability and, if `whole`, the sentence's sum."""
    filled = [each for row in rows for each in row.filled]
    queries = [
        _Query(_hidden(each, each.candidate, mask), each.tokens, each.scored if whole else each.candidate)
        for each in filled
    ]
    logprobs = _logprobs(model, queries)
    parts = zip(logprobs, queries, filled, strict=True)
    scores = {"candidate": [values[np.isin(query.positions, each.candidate)].mean() for values, query, each in parts]}
    if whole:
        scores["masked"] = [values.sum() for values in logprobs]
    return {name: np.reshape(values, (-1, 2)) for name, values in scores.items()}


def likelihoods(model: PreTrainedModel, rows: Sequence[Located], mask: int) -> Arrays:
    """The sentence's sum, `[row, candidate]`: with nothing masked, and with each position masked in turn."""
    filled = [each for row in rows for each in row.filled]
    unmasked = [_Query(each.tokens, each.tokens, each.scored) for each in filled]
    in_turn = [_Query(_hidden(each, [at], mask), each.tokens, [at]) for each in filled for at in each.scored]
    singles = iter(np.concatenate(_logprobs(model, in_turn)))
    scores = {
        "unmasked": [values.sum() for values in _logprobs(model, unmasked)],
        "pll": [sum(next(singles) for _ in each.scored) for each in filled],
    }
    return {name: np.reshape(values, (-1, 2)) for name, values in scores.items()}


def _hidden(filled: Filled, positions: Sequence[int], mask: int) -> Tokens:
    return tuple(mask if position in positions else token for position, token in enumerate(filled.tokens))


@torch.no_grad()
def _logprobs(model: PreTrainedModel, queries: Sequence[_Query]) -> list[np.ndarray]:
    """Candidates of one length are masked alike, so each input is computed once."""
    asked: dict[Tokens, list[tuple[int, int]]] = defaultdict(list)
    spans = []
    for shown, truth, positions in queries:
        spans.append(slice(len(asked[shown]), len(asked[shown]) + len(positions)))
        asked[shown] += [(at, truth[at]) for at in positions]
    readout, inputs, found = Readout(model), list(asked), dict[Tokens, np.ndarray]()
    for places, batch in batches(model, inputs, list(asked.values())):
        floored = np.logaddexp(readout.outputs(batch).logprobs.cpu().numpy(), _FLOOR)
        found.update(zip([inputs[place] for place in places], floored, strict=True))
    return [found[query.shown][span] for query, span in zip(queries, spans, strict=True)]
