"""From a question's requests to their log-likelihoods under each condition: the plain loop, and the faster ways."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.loop import ablating_rows, warn_of_loop
from ablation_hooks.engine.passes import trial_conditions
from ablation_hooks.errors import UserError
from ablation_hooks.harness.sweep.fork import Fork, Trace, start_of
from ablation_hooks.harness.sweep.questions import Question
from ablation_hooks.harness.sweep.requests import Request, Sharing, Tree, trees
from ablation_hooks.hooks.conditions import Condition
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.runtime.devices import token_budget

# In nats. bf16 errs by a small share of how far the tokens' scores have moved; docs/lm-eval.md has the figures.
_CLOSE, _CLOSE_PER_DRIFT = 0.02, 0.02
_TOLERANCE, _TOLERANCE_PER_NAT = 1e-4, 2e-5


@dataclass(frozen=True)
class Posed:
    """A question in tokens. `example` is its gold request, which stands for the item in a hook's seeds and sample."""

    question: Question
    requests: Sequence[Request]
    example: Example


class Answers(NamedTuple):
    """Both are `[condition, request]`. Where only differences count, a row's likelihoods may lack a common term."""

    likelihoods: np.ndarray
    greedy: np.ndarray


class Passes(Protocol):
    precision: str

    def answers(self, posed: Posed, conditions: Sequence[Condition], intervention: Intervention) -> Answers: ...


class LoopPasses:
    """The reference: the model's own forward pass, once for each request and condition."""

    precision = "fp32"

    def __init__(self, model: Any) -> None:
        self._model = model

    @torch.no_grad()
    def answers(self, posed: Posed, conditions: Sequence[Condition], intervention: Intervention) -> Answers:
        rows = []
        for condition in conditions:
            with ablating_rows(self._model, [condition], posed.example, intervention):
                rows.append(torch.cat([self._answer(request) for request in posed.requests]))
        return _as_answers(torch.stack(rows))

    def _answer(self, request: Request) -> Tensor:
        inputs, targets = (torch.tensor([tokens], device=self._model.device) for tokens in request)
        labels = {"labels": targets} if self._model.config.is_encoder_decoder else {}
        logits = self._model(input_ids=inputs, use_cache=False, **labels).logits
        return _summed(logits[:, -targets.shape[1] :], targets)


class _Batched:
    """Conditions go through the model as many at a time as fit."""

    def __init__(self, model: Any, precision: str) -> None:
        self._model, self.precision, self._budget = model, precision, token_budget(model.device)

    def answers(self, posed: Posed, conditions: Sequence[Condition], intervention: Intervention) -> Answers:
        while True:
            try:
                return self._answers(posed, conditions, intervention)
            except torch.OutOfMemoryError as error:
                if self._budget <= len(posed.example):
                    raise UserError(
                        "One example does not fit the device's memory. Use --dtype fp32, which keeps less of the "
                        "baseline, or lower --max-length."
                    ) from error
            self._budget //= 2

    def _answers(self, posed: Posed, conditions: Sequence[Condition], intervention: Intervention) -> Answers:
        raise NotImplementedError

    def _batches(self, rows: list[int], length: int) -> list[list[int]]:
        size = max(1, self._budget // length)
        return [rows[start : start + size] for start in range(0, len(rows), size)]


class EncoderDecoderPasses(_Batched):
    """The choices share the encoder's pass, and so do all the conditions that leave the encoder alone."""

    @torch.no_grad()
    def _answers(self, posed: Posed, conditions: Sequence[Condition], intervention: Intervention) -> Answers:
        model, device = self._model, self._model.device
        results = torch.empty(len(conditions), len(posed.requests), 2, dtype=torch.float64, device=device)
        in_encoder = [any(layer.stack == "enc" for layer in condition.heads) for condition in conditions]
        longest = max(len(request.inputs) + len(request.targets) for request in posed.requests)
        for source in dict.fromkeys(request.inputs for request in posed.requests):
            inputs = torch.tensor([source], device=device)
            baseline = model.get_encoder()(input_ids=inputs)[0]
            for changed in (False, True):
                for rows in self._batches([row for row, its in enumerate(in_encoder) if its == changed], longest):
                    with ablating_rows(model, [conditions[row] for row in rows], posed.example, intervention):
                        encoded = model.get_encoder()(input_ids=inputs.repeat(len(rows), 1))[0] if changed else baseline
                        for number, request in enumerate(posed.requests):
                            if request.inputs == source:
                                results[rows, number] = self._decoded(encoded.expand(len(rows), -1, -1), request)
        return _as_answers(results)

    def _decoded(self, encoded: Tensor, request: Request) -> Tensor:
        targets = torch.tensor([request.targets] * len(encoded), device=encoded.device)
        return _summed(self._model(encoder_outputs=(encoded,), labels=targets, use_cache=False).logits, targets)


class ForkPasses(_Batched):
    """The fork, in bf16 if asked, and then in fp32 again for close calls."""

    def __init__(self, model: Any, precision: str) -> None:
        super().__init__(model, precision)
        self._fork = Fork(model)

    def _answers(self, posed: Posed, conditions: Sequence[Condition], intervention: Intervention) -> Answers:
        bf16 = self.precision == "bf16"
        forest = trees(posed.requests, self._sharing(posed, intervention), posed.question.only_differences_count)
        traced = [(tree, self._fork.trace(tree, bf16)) for tree in forest]
        answers, margin = self._computed(traced, posed, conditions, intervention, bf16)
        if bf16:
            close = np.flatnonzero(posed.question.is_close(answers.likelihoods, margin)).tolist()
            again, _ = self._computed(traced, posed, [conditions[row] for row in close], intervention, False)
            answers.likelihoods[close], answers.greedy[close] = again
        return answers

    def _sharing(self, posed: Posed, intervention: Intervention) -> Sharing:
        if not intervention.hook.positionwise:
            return "nothing"
        config = self._model.config
        # The tree's mask takes the place of the model's own, and knows no window.
        window = getattr(config.get_text_config(), "sliding_window", None)
        fits = not window or max(len(request.inputs) for request in posed.requests) <= window
        return "branches" if fits and architecture_of(config.model_type).branches else "chains"

    def _computed(
        self,
        traced: Sequence[tuple[Tree, Trace]],
        posed: Posed,
        conditions: Sequence[Condition],
        intervention: Intervention,
        bf16: bool,
    ) -> tuple[Answers, np.ndarray]:
        """Also how far bf16 may be off in each row."""
        shape = len(conditions), len(posed.requests)
        likelihoods, misses, drift = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        ablated = [row for row, condition in enumerate(conditions) if condition.heads]
        ablated.sort(key=lambda row: start_of(conditions[row]))
        for tree, trace in traced:
            logprobs, likeliest = (each.repeat(len(conditions), 1) for each in trace.scores)
            for rows in self._batches(ablated, len(tree.tokens)):
                batch = [conditions[row] for row in rows]
                logprobs[rows], likeliest[rows] = self._fork.scores(trace, batch, posed.example, intervention, bf16)
            counted = np.array([[number in who for number in range(shape[1])] for who in tree.scored.values()])
            likelihoods += logprobs.cpu().numpy() @ counted
            misses += (~likeliest).cpu().numpy() @ counted
            drift += (logprobs - trace.scores[0]).abs().cpu().numpy() @ counted
        return Answers(likelihoods, misses == 0), _CLOSE + _CLOSE_PER_DRIFT * drift.max(axis=1)


def checked_passes(
    model: Any, posed: Posed, conditions: Sequence[Condition], intervention: Intervention, precision: str
) -> Passes:
    """Tries the faster way on one question, and gives it up aloud if it fails."""
    loop, tried = LoopPasses(model), trial_conditions(conditions)
    expected = loop.answers(posed, tried, intervention).likelihoods
    if not np.isfinite(expected).all():
        return loop  # The first unit says whether the hook or the model is at fault.

    def error(passes: Passes) -> np.ndarray:
        differences = passes.answers(posed, tried, intervention).likelihoods - expected
        return np.ptp(differences, axis=1) if posed.question.only_differences_count else np.abs(differences).max(axis=1)

    try:
        passes = (EncoderDecoderPasses if model.config.is_encoder_decoder else ForkPasses)(model, "fp32")
        if not (worst := error(passes).max()) <= _TOLERANCE + _TOLERANCE_PER_NAT * np.abs(expected).max():
            raise ArithmeticError(f"its log-likelihoods differ from the model's own by {worst:.2g}")
    except Exception as failure:
        warn_of_loop(failure)
        return loop
    # int8 is too coarse for a language model's outlying features.
    if precision == "bf16" and isinstance(passes, ForkPasses):
        passes.precision = "bf16"
        allowed = 2 * (_CLOSE + _CLOSE_PER_DRIFT * np.abs(expected - expected[0]).max(axis=1))
        if not ((errors := error(passes)) <= allowed).all():
            _say(f"bf16 is off by {errors.max():.2g} in this model's log-likelihoods, so the run uses fp32.")
            passes.precision = "fp32"
    return passes


def _summed(logits: Tensor, targets: Tensor) -> Tensor:
    """`[row, 2]`: the targets' log-likelihood, and whether each is the likeliest token."""
    logprobs = logits.log_softmax(dim=2).gather(2, targets[..., None])[..., 0]
    return torch.stack([logprobs.double().sum(dim=1), (logits.argmax(dim=2) == targets).all(dim=1).double()], dim=1)


def _as_answers(results: Tensor) -> Answers:
    values = results.cpu().numpy()
    return Answers(values[..., 0], values[..., 1] == 1)


def _say(message: str) -> None:
    warnings.warn(message, stacklevel=3)
