"""From a unit's examples to their logits: the screen, the fork in a fast precision, and fp32 again for close calls.

The host waits for the device once after each of these stages, because each chooses the rows of the next.
"""

import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.fused import screen
from ablation_hooks.engine.fused.fork import Fork, Row
from ablation_hooks.engine.fused.trace import Trace
from ablation_hooks.engine.loop import looped_logits, warn_of_loop
from ablation_hooks.engine.outputs import Outputs
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.conditions import Condition, parse_term
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.runtime.devices import token_budget

Wanted = Sequence[Sequence[Condition]]
"""Each example's conditions."""

# A fast precision errs by a few percent of a row's shift from the baseline; docs/speed.md has the figures.
_CLOSE = {"bf16": (0.005, 0.05), "int8": (0.02, 0.1)}
_FORK_TOLERANCE = 1e-4


class Passes(Protocol):
    precision: str

    def outputs(self, examples: Sequence[Example], wanted: Wanted, intervention: Intervention) -> Outputs: ...


class LoopPasses:
    precision = "fp32"

    def __init__(self, model: Any) -> None:
        self._model = model

    def outputs(self, examples: Sequence[Example], wanted: Wanted, intervention: Intervention) -> Outputs:
        logits = [looped_logits(self._model, *each, intervention) for each in zip(examples, wanted, strict=True)]
        return Outputs.computed(torch.cat(logits).cpu())


class ForkPasses:
    def __init__(self, fork: Fork, budget: int, precision: str, screened: bool) -> None:
        self._fork, self.budget, self.precision, self._screened = fork, budget, precision, screened
        self._examples_at_once: int | None = None

    def outputs(self, examples: Sequence[Example], wanted: Wanted, intervention: Intervention) -> Outputs:
        while True:
            step = self._examples_at_once or len(examples)
            try:
                parts = [
                    self._outputs(examples[start : start + step], wanted[start : start + step], intervention)
                    for start in range(0, len(examples), step)
                ]
                return Outputs(*map(torch.cat, zip(*parts, strict=True)))
            except torch.OutOfMemoryError as error:
                if step == 1 and self.budget <= max(map(len, examples)):
                    raise UserError(
                        "One example does not fit the device's memory. Lower --max-length, or free the device."
                    ) from error
            self.budget, self._examples_at_once = max(self.budget // 2, 1), max(step // 2, 1)

    def _outputs(self, examples: Sequence[Example], wanted: Wanted, intervention: Intervention) -> Outputs:
        rows = [Row(example, condition) for example, conditions in enumerate(wanted) for condition in conditions]
        singles = _single_heads(rows) if self._screened else []
        trace = self._fork.trace(examples, intervention, gradients=self.precision if singles else None)
        estimates = screen.estimate(trace) if singles else None
        baseline = trace.logits.detach().cpu()[[row.example for row in rows]]
        outputs = Outputs.computed(baseline.clone())
        if estimates:
            index, example, layer, head = torch.tensor(singles).T
            logits, doubtful = (each.cpu()[example, layer, head] for each in estimates)
            shape = tuple(estimates.doubtful.shape[1:])
            audit = torch.stack([screen.audited(each, intervention.seed, shape) for each in examples])
            # A fork in the last layer costs one position.
            certain = doubtful | (layer == shape[0] - 1)
            outputs.logits[index] = outputs.estimates[index] = logits
            outputs.exact[index] = certain | audit[example, layer, head]
            outputs.inclusion_probability[index] = torch.where(certain, 1.0, screen.AUDIT_RATE)
        computed = outputs.exact & torch.tensor([bool(row.condition.heads) for row in rows])
        outputs.logits[computed] = self._logits(trace, rows, computed, self.precision)
        if self.precision != "fp32":
            close = computed & _is_close(outputs.logits, baseline, self.precision)
            outputs.logits[close] = self._logits(trace, rows, close, "fp32")
        return outputs

    def _logits(self, trace: Trace, rows: list[Row], chosen: Tensor, precision: str) -> Tensor:
        taken = [row for row, take in zip(rows, chosen.tolist(), strict=True) if take]
        return self._fork.logits(trace, taken, self.budget, precision).cpu()


def checked_passes(
    model: Any,
    example: Example,
    conditions: Sequence[Condition],
    intervention: Intervention,
    precision: str,
    screened: bool,
) -> Passes:
    """Tries each shortcut on one example, and gives up aloud those that fail."""
    architecture = architecture_of(model.config.model_type)
    tried = trial_conditions(conditions)
    expected = looped_logits(model, example, tried, intervention).cpu()
    if not expected.isfinite().all():
        return LoopPasses(model)  # The first unit says whether the hook or the model is at fault.
    rows, budget = [Row(0, condition) for condition in tried], token_budget(model.device)
    try:
        if architecture.parts is None:
            raise NotImplementedError(f"{architecture.name} has no shortcuts")
        fork = Fork(model, architecture, architecture.parts)
        trace = fork.trace([example], intervention)
        difference = float((fork.logits(trace, rows, budget).cpu() - expected).abs().max())
        if not difference <= _FORK_TOLERANCE * max(1.0, float(expected.abs().max())):
            raise ArithmeticError(f"its logits differ from the model's own by {difference:.2g}")
    except Exception as error:
        warn_of_loop(error)
        return LoopPasses(model)
    if precision != "fp32":
        error_size = (fork.logits(trace, rows, budget, precision).cpu() - expected).abs().amax(dim=1)
        if not (error_size <= 2 * _close_margin(expected, trace.logits.cpu(), precision)).all():
            _say(f"{precision} is off by {float(error_size.max()):.2g} in this model's logits, so the run uses fp32.")
            precision = "fp32"
    if screened and not screen.is_differentiable(trace):
        _say(f"The hook {intervention.hook.name!r} is not differentiable, so every pair is computed exactly.")
        screened = False
    return ForkPasses(fork, budget, precision, screened)


def trial_conditions(conditions: Sequence[Condition]) -> list[Condition]:
    """The first and the last of each kind, which puts some in the lowest layer and some in the highest."""
    kinds: dict[str | None, list[Condition]] = {}
    for condition in conditions:
        term = parse_term(condition.name)
        kinds.setdefault(term.grid if term else "sum" if condition.heads else None, []).append(condition)
    return list({each.name: each for kind in kinds.values() for each in (kind[0], kind[-1])}.values())


def _single_heads(rows: Sequence[Row]) -> list[tuple[int, int, int, int]]:
    """The index, example, layer and head of each row of the `single` grid."""
    terms = {name: parse_term(name) for name in {row.condition.name for row in rows}}
    return [
        (index, row.example, term.layer.number, term.head or 0)
        for index, row in enumerate(rows)
        if (term := terms[row.condition.name]) and term.grid == "single"
    ]


def _is_close(logits: Tensor, baseline: Tensor, precision: str) -> Tensor:
    best = logits.topk(2, dim=1).values
    return ~(best[:, 0] - best[:, 1] >= _close_margin(logits, baseline, precision))


def _close_margin(logits: Tensor, baseline: Tensor, precision: str) -> Tensor:
    shift, (floor, per_shift) = logits - baseline, _CLOSE[precision]
    return floor + per_shift * (shift.amax(dim=1) - shift.amin(dim=1))


def _say(message: str) -> None:
    warnings.warn(message, stacklevel=3)
