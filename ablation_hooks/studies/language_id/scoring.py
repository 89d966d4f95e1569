"""Every word's log-probability in each trial's gap, under every condition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablation_hooks.engine.replay import LayerCache
from ablation_hooks.errors import UserError
from ablation_hooks.runs.store import Arrays
from ablation_hooks.studies.language_id.directions import LanguageDirections
from ablation_hooks.studies.language_id.push import blocks_of, editing_output, pushed
from ablation_hooks.studies.language_id.scores import CONDITIONS, WORDS, Treatment
from ablation_hooks.studies.language_id.subwords import Ids, Subwords
from ablation_hooks.studies.language_id.trials import Trial
from ablation_hooks.studies.masked_lm import batches, vocabulary_logits

# Enough rows to make it worth reading the vocabulary's matrix, and few enough for their logits to fit in memory.
_ROWS_AT_ONCE = 192

Gap = tuple[int, int]
"""A trial's place, and a number of masks."""


@dataclass(frozen=True)
class TrialScorer:
    model: PreTrainedModel
    subwords: Subwords
    directions: LanguageDirections
    unigrams: np.ndarray

    def __call__(self, trials: Sequence[Trial]) -> Arrays:
        """`TrialScores`' `logprob`, `rank` and `divergence`, for WORDS; and `guests`, `[guest, condition]`."""
        shape = len(trials), len(CONDITIONS)
        logprob = np.full((*shape, len(WORDS)), np.nan, np.float32)
        rank, divergence = np.zeros(shape, np.int32), np.zeros((*shape, 2), np.float32)
        guests = [np.empty((0, len(CONDITIONS)), np.float32)] * len(trials)
        seen = np.flatnonzero(self.unigrams.any(axis=0))
        shares = torch.tensor(self.unigrams[:, seen], dtype=torch.float32, device=self.model.device)
        entropy = torch.special.entr(shares).sum(dim=1)
        for (place, masks), predicted in self._predictions(trials):
            words = trials[place].words
            for column, name in enumerate(WORDS):
                if words[name] and len(words[name][0]) == masks:
                    logprob[place, :, column] = _logprobs(predicted, words[name]).mean(axis=0)
            if trials[place].guests and len(words["translation"][0]) == masks:
                guests[place] = _logprobs(predicted, list(trials[place].guests.values()))
            if len(original := words["original"][0]) == masks:
                first = predicted[:, 0]
                best = first[:, list(original)].amax(dim=1, keepdim=True)
                rank[place] = 1 + (first > best).count_nonzero(dim=1).cpu().numpy()
                divergence[place] = (-first[:, seen] @ shares.T - entropy).cpu().numpy()
        if not np.isfinite(logprob[:, :, :2]).all():
            raise UserError("The pushed model's predictions are not numbers. Lower --alpha.")
        return {"logprob": logprob, "rank": rank, "divergence": divergence, "guests": np.concatenate(guests)}

    def _predictions(self, trials: Sequence[Trial]) -> Iterator[tuple[Gap, Tensor]]:
        """Log-probabilities, `[condition, mask, token]`."""
        waiting = list(self._last_states(trials).items())
        while waiting:
            ends = np.cumsum([masks * len(CONDITIONS) for (_, masks), _ in waiting])
            size = max(1, int(np.searchsorted(ends, _ROWS_AT_ONCE, side="right")))
            (gaps, states), waiting = zip(*waiting[:size], strict=True), waiting[size:]
            logits = vocabulary_logits(self.model, torch.cat([state.flatten(0, 1) for state in states]))
            for gap, own in zip(gaps, logits.tensor_split(ends[: size - 1].tolist()), strict=True):
                yield gap, own.log_softmax(dim=-1).unflatten(0, (len(CONDITIONS), -1))

    def _last_states(self, trials: Sequence[Trial]) -> dict[Gap, Tensor]:
        """`[condition, mask, width]`"""
        gaps = [
            (place, masks)
            for place, trial in enumerate(trials)
            for masks in sorted({len(trial.words[name][0]) for name in ("original", "translation")})
        ]
        sequences = [trials[place].left + (self.subwords.mask,) * masks + trials[place].right for place, masks in gaps]
        real = torch.tensor(self.directions.vectors[: self.directions.count])
        random = torch.stack([random_directions(trial.seed, *real.shape) for trial in trials])
        states: dict[Gap, Tensor] = {}
        lower = blocks_of(self.model)[: self.directions.layer + 1]
        cache = LayerCache(lower)
        for rows, batch in batches(self.model, sequences):
            own, in_gap = random[[gaps[row][0] for row in rows]], batch["input_ids"] == self.subwords.mask
            with cache.recording():  # The first condition is the untouched model.
                at_masks = [self.model.base_model(**batch).last_hidden_state[in_gap]]
            for condition in CONDITIONS[1:]:
                push = editing_output(lower[-1], partial(self._edit, condition, real, own))
                # No copies are needed, since the push makes a new tensor.
                with cache.replaying(len(lower), lambda output: output), push:
                    at_masks.append(self.model.base_model(**batch).last_hidden_state[in_gap])
            parts = torch.stack(at_masks).split([gaps[row][1] for row in rows], dim=1)
            states |= {gaps[row]: part for row, part in zip(rows, parts, strict=True)}
        return states

    def _edit(self, condition: Treatment, real: Tensor, random: Tensor, hidden: Tensor) -> Tensor:
        strength = 0 if condition.towards is None else self.directions.alpha * (2 * condition.towards - 1)
        along = random if condition.intervention == "random_same_step" else None
        return pushed(hidden, random if condition.intervention == "random" else real, strength, along)


def _logprobs(predicted: Tensor, words: Sequence[Ids]) -> np.ndarray:
    """`[word, condition]`: the mean over each word's subwords."""
    return predicted[:, torch.arange(predicted.shape[1]), torch.tensor(words)].mean(dim=2).T.cpu().numpy()


def gathered(trials: Sequence[Trial], parts: Sequence[Arrays]) -> Arrays:
    """All the arrays of `TrialScores` that are about trials, from a scorer's results for one stretch after another."""
    arrays = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    places = {(trial.template, trial.item): place for place, trial in enumerate(trials)}
    hosts = [place for place, trial in enumerate(trials) for _ in trial.guests]
    guests = np.array([places[trial.template, item] for trial in trials for item in trial.guests], int)
    visits = np.stack([arrays.pop("guests"), arrays["logprob"][hosts, :, WORDS.index("random_other")]], axis=-1)
    sums, counts = np.zeros((len(trials), *visits.shape[1:])), np.bincount(guests, minlength=len(trials))
    np.add.at(sums, guests, visits)
    elsewhere = sums / np.where(counts, counts, np.nan)[:, None, None]
    arrays["logprob"] = np.concatenate([arrays["logprob"], elsewhere], axis=-1, dtype=np.float32)
    for key in ("template", "item", "cluster"):
        arrays[key] = np.array([getattr(trial, key) for trial in trials], np.int32)
    return arrays


def random_directions(seed: int, count: int, width: int) -> Tensor:
    """Orthonormal. Each trial has its own, so that an interval over the trials also covers the luck of the draw."""
    basis, triangle = np.linalg.qr(np.random.default_rng([seed, 1]).standard_normal((width, count)))
    # QR's own choice of signs is not random.
    return torch.tensor((basis * np.sign(np.diag(triangle))).T, dtype=torch.float32)
