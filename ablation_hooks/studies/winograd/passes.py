"""What the model computes for the study: attention between pronoun and candidates, and masked-LM scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.devices import token_budget
from ablation_hooks.studies.masked_lm import vocabulary_logits
from ablation_hooks.studies.winograd.locating import Filled, Located

Tokens = tuple[int, ...]

# The authors add 1e-10 to each probability.
_FLOOR = math.log(1e-10)
# As a share of the token budget: a position's logits are hundreds of times as large as its state.
_HEAD_SHARE = 8
# In nats below the likeliest token.
_LIKELY = 3


class _Query(NamedTuple):
    """The log-probabilities of `truth`'s tokens at `positions`, when the model is shown `shown`."""

    shown: Tokens
    truth: Tokens
    positions: Sequence[int]


def attention_features(model: Any, rows: Sequence[Located]) -> Arrays:
    """Both `[row, candidate, head]`: the mean from pronoun to candidate, and the maximum in the other direction."""
    forward, backward = {}, {}
    for batch in _batches([row.tokens for row in rows], model.device):
        maps = dict(zip(batch, attention_maps(model, batch), strict=True))
        for index, row in enumerate(rows):
            if (weights := maps.get(row.tokens)) is not None:
                forward[index] = [weights[:, row.pronoun][:, :, each].mean((1, 2)) for each in row.candidates]
                backward[index] = [weights[:, each][:, :, row.pronoun].max((1, 2)) for each in row.candidates]
    return {
        name: np.array([values[index] for index in range(len(rows))])
        for name, values in (("to_candidate", forward), ("to_pronoun", backward))
    }


@torch.no_grad()
def attention_maps(model: Any, batch: Sequence[Tokens]) -> np.ndarray:
    """`[sentence, head, query, key]`, with the heads of all layers in a row."""
    output = model.base_model(input_ids=torch.tensor(batch, device=model.device), output_attentions=True)
    return torch.cat(output.attentions, dim=1).cpu().numpy()


def masked_scores(model: Any, rows: Sequence[Located], mask: int, *, whole: bool) -> Arrays:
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


def likelihoods(model: Any, rows: Sequence[Located], mask: int) -> Arrays:
    """The sentence's sum, `[row, candidate]`: with nothing masked, and with each position masked in turn."""
    filled = [each for row in rows for each in row.filled]
    queries = [_Query(each.tokens, each.tokens, each.scored) for each in filled]
    queries += [_Query(_hidden(each, [at], mask), each.tokens, [at]) for each in filled for at in each.scored]
    sums = iter([values.sum() for values in _logprobs(model, queries)])
    scores = {
        "unmasked": [next(sums) for _ in filled],
        "pll": [sum(next(sums) for _ in each.scored) for each in filled],
    }
    return {name: np.reshape(values, (-1, 2)) for name, values in scores.items()}


def _hidden(filled: Filled, positions: Sequence[int], mask: int) -> Tokens:
    return tuple(mask if position in positions else token for position, token in enumerate(filled.tokens))


@torch.no_grad()
def _logprobs(model: Any, queries: Sequence[_Query]) -> list[np.ndarray]:
    """Candidates of one length are masked alike, so each input and each position of it is computed once."""
    asked: dict[Tokens, set[int]] = defaultdict(set)
    for query in queries:
        asked[query.shown].update(query.positions)
    places: dict[tuple[Tokens, int], int] = {}
    states: list[Tensor] = []
    for batch in _batches(asked, model.device):
        hidden = model.base_model(input_ids=torch.tensor(batch, device=model.device)).last_hidden_state
        for shown, sentence in zip(batch, hidden, strict=True):
            positions = sorted(asked[shown])
            states.append(sentence[positions])
            places |= {(shown, position): len(places) + index for index, position in enumerate(positions)}
    wanted = [(places[query.shown, at], query.truth[at]) for query in queries for at in query.positions]
    place, token = torch.tensor(wanted, device=model.device).T
    values = torch.empty(len(wanted), device=model.device)
    step = min(token_budget(model.device) // _HEAD_SHARE, 1024)
    for number, part in enumerate(torch.cat(states).split(step)):
        here = place // step == number
        with model.get_output_embeddings().register_forward_hook(partial(_sharpen, token[here])):
            values[here] = vocabulary_logits(model, part).log_softmax(dim=-1)[place[here] % step, token[here]]
    floored = np.logaddexp(values.cpu().double().numpy(), _FLOOR)
    return np.split(floored, np.cumsum([len(query.positions) for query in queries])[:-1])


def _sharpen(scored: Tensor, output: nn.Linear, inputs: tuple[Tensor], logits: Tensor) -> None:
    """bf16 rounds a large logit by up to a quarter, so the scored and the likeliest tokens are taken again in fp32."""
    chosen = (logits > logits.amax(dim=1, keepdim=True) - _LIKELY).any(dim=0).index_fill_(0, scored, True)
    logits[:, chosen] = F.linear(inputs[0], output.weight[chosen], None if output.bias is None else output.bias[chosen])


def _batches(inputs: Iterable[Tokens], device: torch.device) -> Iterator[list[Tokens]]:
    """Distinct inputs of one length, which need no padding."""
    for length, group in groupby(sorted(dict.fromkeys(inputs), key=len), key=len):
        same = list(group)
        count = math.ceil(len(same) / max(1, token_budget(device) // length))
        yield from (same[start::count] for start in range(count))
