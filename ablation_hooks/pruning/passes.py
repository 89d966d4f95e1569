"""A classifier's outputs with sets of heads removed: on packed tokens, and without computing those heads."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ablation_hooks.engine.examples import Example, Intervention
from ablation_hooks.engine.fused.block import Block, Multiply
from ablation_hooks.engine.fused.fork import Fork, Row, batches
from ablation_hooks.engine.loop import looped_logits
from ablation_hooks.engine.packing import first_positions
from ablation_hooks.engine.passes import ForkPasses
from ablation_hooks.engine.products import Product
from ablation_hooks.engine.workers import side_by_side
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.conditions import Condition, Layout, resolve_condition
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.modeling.sites import layout_of
from ablation_hooks.runtime.devices import token_budget, unit_size

Removed = tuple[int, ...]
"""Sorted places in the list of a model's heads."""

TOLERANCE = 1e-4
_ZERO = Hook("zero", lambda z, site: torch.zeros_like(z), None, 0, positionwise=True, file=__file__)
# In the gap between the two best logits; docs/pruning.md has bf16's measured error.
_CLOSE, _WORST_BF16 = 0.03, 0.25


class PrunedPasses:
    def __init__(self, model: Any, precision: str) -> None:
        architecture = architecture_of(model.config.model_type)
        assert architecture.parts is not None
        self.model, self.precision, self._layout = model, precision, layout_of(model)
        self.heads = [(layer, head) for layer, heads in self._layout.items() for head in heads]
        self.names = [f"{layer}H{head}" for layer, head in self.heads]
        self._fork, self._budget = Fork(model, architecture, architecture.parts), token_budget(model.device)

    def check(self, example: Example) -> None:
        """These passes have their own code for a layer, so they could disagree with an unusual model."""
        sets = [(), tuple(range(0, len(self.heads), 5))]
        expected = torch.stack([self.hooked([example], removed) for removed in sets])
        scale = max(1.0, float(expected.abs().max()))
        difference = float((self._logits([example], sets, Product.exact) - expected).abs().max())
        if not difference <= TOLERANCE * scale:
            raise UserError(
                f"This model's logits differ by {difference:.2g} from those of its plain architecture, so it cannot "
                "be pruned. Remove any hooks or changed modules from it."
            )
        if self.precision == "bf16" and (error := (self.logits([example], sets) - expected).abs().max()) > _WORST_BF16:
            warnings.warn(f"bf16 is off by {float(error):.2g} in this model's logits, so fp32 is used.", stacklevel=2)
            self.precision = "fp32"

    def hooked(self, examples: Sequence[Example], removed: Removed) -> Tensor:
        """The reference, `[example, label]`: the model's own forward pass, with hooks that zero the heads."""
        conditions, zeroing = [self._condition(removed)], self._zeroing(())
        return torch.cat([looped_logits(self.model, example, conditions, zeroing) for example in examples]).cpu()

    def logits(self, examples: Sequence[Example], sets: Sequence[Removed]) -> Tensor:
        """`[set, example, label]`."""
        return self._logits(examples, sets, Product.rounded if self.precision == "bf16" else Product.exact)

    def predictions(self, examples: Sequence[Example], sets: Sequence[Removed]) -> Tensor:
        """`[set, example]`. Close calls are computed again in fp32, and more of them where that shows large errors."""
        logits = self.logits(examples, sets)
        best = logits.topk(2).values
        gaps = best[..., 0] - best[..., 1]
        # The closest call is always taken again, or large errors could go unseen.
        margin = max(_CLOSE, float(gaps.min())) if self.precision == "bf16" else -1.0
        while (closest := gaps <= margin).any():
            for removed, own, chosen in zip(sets, logits, closest, strict=True):
                if close := chosen.nonzero()[:, 0].tolist():
                    exact = self._logits([examples[index] for index in close], [removed], Product.exact)[0]
                    error, own[close] = exact - own[close], exact
                    margin = max(margin, 1.5 * float((error.amax(dim=1) - error.amin(dim=1)).max()))
            gaps[closest] = torch.inf
        return logits.argmax(dim=2)

    def single_ablations(self, examples: Sequence[Example], removed: Removed) -> Tensor:
        """`[1 + remaining head, example, label]`: without `removed`, and then without each other head as well."""
        remaining = [place for place in range(len(self.heads)) if place not in removed]
        conditions = [self._condition(()), *(self._condition((place,)) for place in remaining)]
        passes = ForkPasses(self._fork.keeping(self._without(removed)), self._budget, self.precision, screened=False)
        size = unit_size(self.model.device)
        units = [examples[start : start + size] for start in range(0, len(examples), size)]
        logits = [passes.outputs(unit, [conditions] * len(unit), self._zeroing(removed)).logits for unit in units]
        return _finite(torch.cat(logits).unflatten(0, (len(examples), -1)).transpose(0, 1))

    def gate_gradients(self, examples: Sequence[Example], gold: Tensor, removed: Removed) -> Tensor:
        """`[example, remaining head]`: the derivative of each example's loss by a factor on the head's output."""
        fork, gradients = self._fork.keeping(self._without(removed)), []
        # The backward pass keeps every layer's activations.
        for batch in _batches(examples, self._budget // 2):
            trace = fork.trace([examples[index] for index in batch], self._zeroing(removed), gradients=self.precision)
            with torch.enable_grad():
                loss = F.cross_entropy(trace.logits, gold[batch].to(trace.logits.device), reduction="sum")
                by_z = torch.autograd.grad(loss, trace.z)
            layers = [
                (gradient * z.detach()).sum(dim=2).split([len(each.z) for each in kept])
                for gradient, z, kept in zip(by_z, trace.z, trace.kept, strict=True)
            ]
            gradients += [torch.cat([terms.sum(dim=0) for terms in own]) for own in zip(*layers, strict=True)]
        return _finite(torch.stack(gradients).cpu())

    @torch.no_grad()
    def _logits(self, examples: Sequence[Example], sets: Sequence[Removed], multiply: Multiply) -> Tensor:
        """Each set starts at the lowest layer in which it differs from the one before."""
        layouts = [list(self._without(removed).values()) for removed in sets]
        last = len(self._layout) - 1
        starts = [0] + [next((n for n in range(last) if a[n] != b[n]), last) for a, b in pairwise(layouts)]
        embedded = [
            [self._fork.embed(examples[index]) for index in batch] for batch in _batches(examples, self._budget)
        ]
        states = [(tokens, {0: torch.cat(tokens)}) for tokens in embedded]
        blocks, outputs = self._fork.blocks, []
        for index, layout in enumerate(layouts):
            blocks = [
                block if block.heads == heads else whole.keeping(heads)
                for block, whole, heads in zip(blocks, self._fork.blocks, layout, strict=True)
            ]
            compute = partial(self._from_layer, starts[index], set(starts[index + 1 :]), blocks, multiply)
            outputs.append(torch.cat(side_by_side(compute, states, self.model)))
        return _finite(torch.stack(outputs).cpu())

    def _from_layer(
        self,
        start: int,
        later_starts: set[int],
        blocks: list[Block],
        multiply: Multiply,
        state: tuple[list[Tensor], dict[int, Tensor]],
    ) -> Tensor:
        """`state` is a batch's embeddings, and the inputs of those layers at which a set starts."""
        embedded, inputs = state
        hidden, shapes = inputs[start], [(1, len(tokens)) for tokens in embedded]
        for number, block in enumerate(blocks[start:-1], start):
            hidden = block.finish(block.attend(hidden, shapes, multiply), hidden, multiply)[0]
            hidden = self._fork.between_layers(number, hidden, shapes, embedded)
            if number + 1 in later_starts:
                inputs[number + 1] = hidden
        block = blocks[-1]
        if block.special_attention:
            z = first_positions(block.attend(hidden, shapes, multiply), shapes)
        else:
            z = block.attend_from_first(hidden, shapes)
        return self._fork.classify(block.finish(z, first_positions(hidden, shapes), Product.exact)[0])

    def _without(self, removed: Removed) -> Layout:
        gone = {self.heads[place] for place in removed}
        return {layer: tuple(h for h in heads if (layer, h) not in gone) for layer, heads in self._layout.items()}

    def _condition(self, removed: Removed) -> Condition:
        return resolve_condition([self.names[place] for place in removed], self._layout)

    def _zeroing(self, removed: Removed) -> Intervention:
        return Intervention(_ZERO, self._without(removed), {}, 0)


def _batches(examples: Sequence[Example], budget: int) -> Iterator[list[int]]:
    rows = [Row(index, Condition("", {})) for index in range(len(examples))]
    return batches(rows, [len(example) for example in examples], budget)


def _finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise UserError("The model gave NaN or infinity. That result was not stored; mend the model and run again.")
    return values
