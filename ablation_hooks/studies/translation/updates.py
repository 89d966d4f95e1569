"""The training loop of both the probes and the shapes: shared among the processes, and kept as it goes."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from accelerate.utils import reduce
from torch import Tensor

from ablation_hooks.digests import seed_of
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.calling import seeded
from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.progress import metering, say
from ablation_hooks.runtime.work import Work

SMOOTHING = 0.1
BETAS = (0.9, 0.98)
_SECONDS_BETWEEN_CHECKPOINTS = 90.0
_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class TrainingPlan:
    updates: int
    warmup: int
    batches: Iterator[np.ndarray]
    backward: Callable[[np.ndarray], tuple[Tensor, Tensor]]
    """Adds the gradient of these pairs' summed loss. Returns that loss, and the number of their tokens."""
    seed: int
    batches_per_update: int = 1
    schedule: str = "linear"
    max_grad_norm: float = math.inf

    def rate(self, update: int) -> float:
        """As a share of the peak. `update` counts from 0."""
        if update < self.warmup:
            return (update + 1) / self.warmup
        if self.schedule == "linear":
            return (self.updates - update) / (self.updates - self.warmup)
        return math.sqrt(max(self.warmup, 1) / (update + 1))


def train(work: Work, name: str, title: str, optimizer: torch.optim.Optimizer, plan: TrainingPlan) -> Arrays:
    """Leaves the parameters trained, and returns each update's `losses` and the `seconds` that all took.

    Every process makes the call. The state is kept under `name`, and the same call again goes on from it.
    """
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    peaks = [group["lr"] for group in optimizer.param_groups]
    losses, seconds = _restored(work.store.get(name), optimizer, parameters)
    done = len(losses)
    if work.processes.broadcast(f"{name} begun", lambda: done) != done:
        raise UserError(f"The processes find different files in {work.store.folder}. Put --out on a shared disk.")
    if done < plan.updates:
        say(work.console, title + f" Going on from update {done:,}." * bool(done))
        # One buffer holds all gradients, the loss and the count of tokens, so that the processes add them in one go.
        sums = parameters[0].new_zeros(sum(each.numel() for each in parameters) + 2)
        for each, gradient in zip(parameters, sums[:-2].split([each.numel() for each in parameters]), strict=True):
            each.grad = gradient.view_as(each)
        batches, saved = islice(plan.batches, done * plan.batches_per_update, None), time.monotonic()
        with metering(work.console, plan.updates, done) as meter, torch.enable_grad():
            for update in range(done, plan.updates):
                start = time.monotonic()
                losses.append(_gradient(work, plan, update, list(islice(batches, plan.batches_per_update)), sums))
                for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                    group["lr"] = peak * plan.rate(update)
                optimizer.step()
                seconds += time.monotonic() - start
                is_due = update + 1 == plan.updates or time.monotonic() - saved >= _SECONDS_BETWEEN_CHECKPOINTS
                if is_due and work.processes.is_main:
                    work.store.put(name, _record(losses, seconds) | _state(optimizer, parameters))
                    saved = time.monotonic()
                meter.show(update + 1)
        optimizer.zero_grad()
    work.processes.barrier(f"{name} trained")
    return _record(losses, seconds)


def _gradient(work: Work, plan: TrainingPlan, update: int, batches: list[np.ndarray], sums: Tensor) -> float:
    """Leaves the mean gradient in `sums`, and returns the mean loss."""
    rank, count = work.processes.rank, work.processes.count
    # The processes take whole batches as far as those divide among them, and else a share of each batch's rows.
    teams = math.gcd(len(batches), count)
    sums.zero_()
    for number in range(rank % teams, len(batches), teams):
        if len(rows := batches[number][rank // teams :: count // teams]):
            with seeded(seed_of(plan.seed, update, number), sums.device):
                sums[-2:] += torch.stack([each.detach().float() for each in plan.backward(rows)])
    if count > 1:
        sums.copy_(reduce(sums, "sum"))
    loss, tokens = sums[-2:].tolist()
    size = float(sums[:-2].norm()) / tokens
    if not math.isfinite(loss + size):
        raise UserError(f"The training diverged at update {update + 1:,}. Lower --learning-rate, in another --out.")
    sums.mul_(min(1, plan.max_grad_norm / max(size, 1e-12)) / tokens)
    return loss / tokens


def _record(losses: list[float], seconds: float) -> Arrays:
    return {"losses": np.array(losses, np.float32), "seconds": np.array(seconds)}


def _state(optimizer: torch.optim.Optimizer, parameters: list[Tensor]) -> Arrays:
    return {
        f"{kind}/{number}": (each if kind == "weight" else optimizer.state[each][kind]).detach().cpu().numpy()
        for number, each in enumerate(parameters)
        for kind in ("weight", *_MOMENTS)
    }


@torch.no_grad()
def _restored(
    kept: Arrays | None, optimizer: torch.optim.Optimizer, parameters: list[Tensor]
) -> tuple[list[float], float]:
    if kept is None or "weight/0" not in kept:
        return [], 0.0
    state = {}
    for number, each in enumerate(parameters):
        each.copy_(torch.tensor(kept[f"weight/{number}"]))
        state[number] = {kind: torch.tensor(kept[f"{kind}/{number}"]) for kind in _MOMENTS}
        state[number]["step"] = torch.tensor(float(len(kept["losses"])))
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return kept["losses"].tolist(), kept["seconds"].item()
