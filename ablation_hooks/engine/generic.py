"""The fast executor for any model and task.

Ablating a head changes nothing below it. So a batch of like length goes through the model once, and what each layer
returned is cached. The conditions that begin at one site are then stacked along the batch, and everything before that
site hands back what was cached. Only the model's own code sees masks, positions or experts.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.activations import NewGELUActivation

from ablation_hooks.conditions import Condition, Layer
from ablation_hooks.engine.examples import Batch, Copies, Example
from ablation_hooks.engine.executor import Executor, Pair, Pass, Scores, Scoring
from ablation_hooks.engine.intervention import Intervention, surely_editing
from ablation_hooks.engine.linear import Activations, Matmul, plain_weight
from ablation_hooks.engine.readout import Readout
from ablation_hooks.engine.replay import LayerCache, replacing_forward
from ablation_hooks.modeling.sites import editing, places_of
from ablation_hooks.modeling.weights import is_plain

_MOST_PADDING = 0.1


class Generic(Executor):
    name = "generic"

    def __init__(self, task: Scoring, *, pads: bool = True) -> None:
        """Unless it `pads`, only examples of one shape share a batch."""
        super().__init__(task)
        self.pads, self.readout = pads, Readout(task.model)
        self.blocks = [place.block for place in places_of(task.model).values()]
        has_plain_weights = is_plain(task.model)
        self.precisions = ("fp32", "bf16") if has_plain_weights else ("fp32",)
        modules: list[Any] = [module for block in self.blocks for module in block.modules() if has_plain_weights]
        weights = {module: plain_weight(module) for module in modules}
        self._matmuls = {module: Matmul(own, module.bias) for module, own in weights.items() if own is not None}
        # GPT-2 spells its activation out in eight steps; torch has the same formula as one.
        self._gelus: dict[Any, Any] = {
            each: partial(F.gelu, approximate="tanh") for each in modules if type(each) is NewGELUActivation
        }

    def groups(self, examples: Sequence[Example], conditions: Iterable[Condition], budget: int) -> list[list[int]]:
        """Stacking conditions needs no padding, so examples join only where that leaves the budget unused."""
        copies = max(Counter(min(each.heads) for each in conditions if each.heads).values(), default=1)
        compact = [example.compact() for example in examples]

        def shapes(place: int) -> list[torch.Size]:
            return [values.shape for each in compact[place].sequences for values in each.inputs.values()]

        def fits(group: list[int]) -> bool:
            if not self.pads and shapes(group[-1]) != shapes(group[0]):
                return False
            rows = [each for place in group for each in compact[place].sequences]
            padded, is_alike = len(rows) * max(map(len, rows)), len({tuple(each.inputs) for each in rows}) == 1
            return is_alike and padded * copies <= budget and padded <= (1 + _MOST_PADDING) * sum(map(len, rows))

        groups: list[list[int]] = []
        for place in sorted(range(len(examples)), key=lambda place: len(compact[place])):
            if groups and fits([*groups[-1], place]):
                groups[-1].append(place)
            else:
                groups.append([place])
        return groups

    def begin(self, examples: Sequence[Example], intervention: Intervention, precision: str) -> Pass:
        return _GenericPass(self, [example.compact() for example in examples], intervention, precision)

    def multiplying(self, multiply: Callable[[Matmul, Tensor], Tensor]) -> AbstractContextManager[None]:
        linears = {module: partial(multiply, matmul) for module, matmul in self._matmuls.items()}
        return replacing_forward(linears | self._gelus)


class _GenericPass(Pass):
    @torch.no_grad()
    def __init__(self, executor: Generic, examples: Sequence[Example], intervention: Intervention, precision: str):
        super().__init__(executor.task, examples, intervention)
        self._executor, self._model = executor, executor.task.model
        self._batch, self._layers = Batch.of(examples, self._model), LayerCache(executor.blocks)
        self._sites: dict[Layer, tuple[int, Tensor]] = {}
        """In the order in which they are reached: the number of their layer's call, and `z`."""
        self._linears: dict[tuple[int, Matmul], Activations] = {}
        """By the layer's call. In fp32, only those that come before a site in it."""
        since_site: dict[tuple[int, Matmul], Activations] = {}
        calls: Counter[tuple[int, Matmul]] = Counter()

        def multiply(matmul: Matmul, tokens: Tensor) -> Tensor:
            output, key = matmul.exact(tokens), (self._layers.current, matmul)
            calls[key] += 1
            if since_site and next(iter(since_site))[0] != key[0]:
                since_site.clear()
            # Copies, since a model may go on to change either in place.
            cached = Activations(tokens.clone() if precision == "bf16" else tokens, output.clone())
            (self._linears if precision == "bf16" else since_site)[key] = cached
            return output

        def reach(z: Tensor, layer: Layer) -> Tensor:
            self._sites[layer] = self._layers.current, z.clone()
            self._linears |= since_site
            return z

        with self._layers.recording(), executor.multiplying(multiply), editing(self._model, intervention.layout, reach):
            outputs, self._logits = executor.readout.baseline(self._batch, precision)
        self._linears = {key: cached for key, cached in self._linears.items() if calls[key] == 1}
        self.baseline = self.task.scores(outputs, self._batch).cpu()

    @torch.no_grad()
    def _ablated(self, pairs: Sequence[Pair], precision: str, budget: int) -> Iterator[tuple[list[int], Scores]]:
        order = {layer: place for place, layer in enumerate(self._sites)}
        by_site: dict[Layer, list[int]] = defaultdict(list)
        for place, pair in enumerate(pairs):
            by_site[min(pair.condition.heads, key=order.__getitem__)].append(place)
        tokens = len(self._batch.sequences) * max(map(len, self.examples))
        for first, places in by_site.items():
            rows = zip(self._sites[first][1], self._batch.sequences, strict=True)
            replaced = torch.stack([self.intervention.replacement(z, first, *row) for z, row in rows])
            places.sort(key=lambda place: (pairs[place].condition.name, pairs[place].example))
            # Whole copies of the batch, in steps of like size.
            copies = -(-len(places) // len(self.examples))
            steps = -(-copies // max(1, budget // tokens))
            size = -(-copies // steps) * len(self.examples)
            for start in range(0, len(places), size):
                chosen = places[start : start + size]
                yield chosen, self._stacked([pairs[place] for place in chosen], first, replaced, precision)

    def _stacked(self, pairs: Sequence[Pair], first: Layer, replaced: Tensor, precision: str) -> Scores:
        """`replaced` is the hook's result at the site `first`, where all these conditions begin."""
        copies = Copies(self._batch, [pair.example for pair in pairs])
        conditions = [pair.condition for pair in pairs for _ in self.examples[pair.example].sequences]
        has_diverged = False

        def edit(z: Tensor, layer: Layer) -> Tensor:
            nonlocal has_diverged
            has_diverged, ablated = True, [condition.heads.get(layer, ()) for condition in conditions]
            if layer == first:
                chosen = torch.tensor([[head in own for head in self.intervention.layout[layer]] for own in ablated])
                return torch.where(
                    chosen[:, None, :, None].to(z.device, non_blocking=True), copies.gathered(replaced), z
                )
            rows = zip(z, copies.batch.sequences, ablated, strict=True)
            return torch.stack([self.intervention.apply(own, layer, *row, h) if h else own for own, row, h in rows])

        def multiply(matmul: Matmul, tokens: Tensor) -> Any:
            cached = self._linears.get((self._layers.current, matmul))
            if cached is None or not copies.matches(tokens, cached.output):
                return matmul.exact(tokens)
            if not has_diverged:
                return copies.gathered(cached.output)
            if precision == "fp32":
                return matmul.exact(tokens)
            baseline = Activations(*(copies.tile(each).flatten(0, 1) for each in cached))
            shape = len(tokens) * tokens.shape[1] // len(baseline.input), len(baseline.input)
            return matmul.delta(tokens.flatten(0, 1), [baseline], [shape], precision).unflatten(0, tokens.shape[:2])

        layers = {layer for pair in pairs for layer in pair.condition.heads}
        replaying = self._layers.replaying(self._sites[first][0], copies.gathered)
        with replaying, self._executor.multiplying(multiply), surely_editing(self._model, layers, edit):
            outputs = self._executor.readout.ablated(copies, self._logits if precision == "bf16" else None)
        return self.task.scores(outputs, copies.batch)
