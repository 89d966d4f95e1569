"""What a hook is told, and how it and its `prepare` step are called."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ablation_hooks.conditions import Layer
from ablation_hooks.digests import seed_of, tensor_digest
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.copies import lazy_copies
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.modeling.sites import Inputs, editing, evaluating, layout_of, unwrapped, watching_inputs
from ablation_hooks.runtime.devices import device_of

Prepared = Mapping[Layer, Mapping[str, Tensor]]


@dataclass(frozen=True)
class Site:
    """Where a hook is being called, and on what."""

    stack: str
    """Empty, unless the model is an encoder-decoder."""
    layer: int
    heads: tuple[int, ...]
    """The numbers of the heads along `z`'s head axis: all of the layer's."""
    mask: Tensor
    """`[batch, position]`, false at padding."""
    language: str | None
    """None outside a sweep."""
    items: tuple[int, ...] | None
    """Each row's item. None outside a sweep."""
    prepared: Mapping[str, Tensor]
    """What the hook's `prepare` step returned for this layer."""
    _seeds: Callable[[], Sequence[int]] = field(repr=False)
    _token_ids: Tensor | None = field(default=None, repr=False)
    _text_ids: Tensor | None = field(default=None, repr=False)
    kind: str = "attention"
    """Or `mlp`: then `z` is the MLP block's output, as one head."""

    @property
    def token_ids(self) -> Tensor | None:
        """`[batch, position]`. None if the model was given embeddings."""
        return None if self._token_ids is None else self._token_ids.to(self.mask.device, copy=True)

    @property
    def text_ids(self) -> Tensor | None:
        """`[batch, position]`: 0 in an example's first text, 1 in its second, else -1. None outside a sweep."""
        return None if self._text_ids is None else self._text_ids.to(self.mask.device, copy=True)

    @property
    def seeds(self) -> tuple[int, ...]:
        """One for each row, from the run's seed and the row's tokens: the same in every layer, batch and process."""
        return tuple(self._seeds())


def example_seed(seed: int, tokens: Tensor) -> int:
    return seed_of(seed, tensor_digest(tokens))


def batch_seeds(seed: int, watched: Mapping[str, Inputs], layer: Layer, z: Tensor) -> list[int]:
    """In an encoder-decoder they come from the source, so that an example has one seed in all three stacks."""
    inputs = watched.get("enc", watched[layer.stack])
    if inputs.tokens is None or len(z) % len(inputs.tokens):
        raise UserError("site.seeds needs the model's input: call the whole model, not one of its layers.")
    rows = zip(inputs.tokens.cpu(), inputs.mask(inputs.tokens).cpu(), strict=True)
    beams = len(z) // len(inputs.tokens)
    return [example_seed(seed, row[kept]) for row, kept in rows for _ in range(beams)]


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the global generators of torch, NumPy and Python, and gives them their states back."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    with ExitStack() as restore:
        for generator in generators:
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        restore.callback(np.random.set_state, np.random.get_state())
        np.random.seed(seed % 2**32)
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        yield


def replacement(hook: Hook, z: Tensor, site: Site) -> Tensor:
    """The hook's output for all the heads. It gets copies of `z` and `site.prepared`, which it may change."""
    result = hook.function(z.clone(), replace(site, prepared=lazy_copies(site.prepared)))
    if not isinstance(result, Tensor) or result.shape != z.shape:
        got = f"the shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        raise UserError(
            f"The hook {hook.name!r} ({hook.file}) returned {got}. "
            f"It must return a tensor shaped like z, {list(z.shape)}."
        )
    return result.to(z)


def with_heads_replaced(z: Tensor, replaced: Tensor, heads: Sequence[int], ablated: Sequence[int]) -> Tensor:
    chosen = torch.tensor([head in ablated for head in heads]).to(z.device, non_blocking=True)
    return torch.where(chosen[:, None], replaced, z)


def prepare_hook(
    hook: Hook,
    model: nn.Module,
    layers: Iterable[Layer],
    batches: Iterable[Mapping[str, Any]],
    seed: int,
    language: str | None = None,
    items: tuple[int, ...] | None = None,
    text_ids: Callable[[str], list[Any]] | None = None,
) -> Prepared:
    """Run the model on the reference batches, and hand each layer's `z` on all of them to the `prepare` step.

    `text_ids` gives each example's, for a stack.
    """
    if hook.prepare is None:
        return {}
    outputs, tokens, seeds = _record(model, list(layers), batches, seed)
    layout = layout_of(model, mlp=any(layer.kind == "mlp" for layer in outputs))
    prepared = {}
    for layer, rows in outputs.items():
        z = pad_sequence(rows, batch_first=True)
        mask = pad_sequence([row.new_ones(len(row), dtype=torch.bool) for row in rows], batch_first=True)
        ids = pad_sequence(tokens[layer], batch_first=True) if tokens[layer] else None
        texts = pad_sequence(text_ids(layer.stack), batch_first=True, padding_value=-1) if text_ids else None
        heads = tuple(layout[layer])
        site = Site(layer.stack, layer.number, heads, mask, language, items, {}, lambda: seeds, ids, texts, layer.kind)
        with seeded(seed_of(seed, language, str(layer)), z.device):
            result = hook.prepare(z, site)
        if not isinstance(result, Mapping) or not all(isinstance(value, Tensor) for value in result.values()):
            raise UserError(f"The prepare step of the hook {hook.name!r} ({hook.file}) must return a dict of tensors.")
        prepared[layer] = {name: value.clone(memory_format=torch.contiguous_format) for name, value in result.items()}
    return prepared


def _record(
    model: nn.Module, layers: list[Layer], batches: Iterable[Mapping[str, Any]], seed: int
) -> tuple[dict[Layer, list[Tensor]], dict[Layer, list[Tensor]], list[int]]:
    """Each example's `z` and token ids without their padding, on the CPU, and its seed."""
    outputs: dict[Layer, list[Tensor]] = {layer: [] for layer in layers}
    tokens: dict[Layer, list[Tensor]] = {layer: [] for layer in layers}
    seeds: list[int] = []

    def keep(z: Tensor, layer: Layer) -> Tensor:
        inputs = watched[layer.stack]
        outputs[layer] += [row[kept].float().cpu() for row, kept in zip(z, inputs.mask(z), strict=True)]
        if (ids := inputs.token_ids(z)) is not None:
            tokens[layer] += [row[kept].cpu() for row, kept in zip(ids, inputs.mask(ids), strict=True)]
        if layer == layers[0]:
            seeds.extend(batch_seeds(seed, watched, layer, z))
        return z

    inner = unwrapped(model)
    with torch.no_grad(), evaluating(model), watching_inputs(model) as watched, editing(model, layers, keep):
        for batch in batches:
            if not isinstance(batch, Mapping) or not isinstance(batch.get("input_ids"), Tensor):
                raise UserError('Give `reference` as tokenizer(texts, padding=True, return_tensors="pt"), or a list.')
            if any(layer.stack == "cross" for layer in layout_of(model)):
                batch = _with_targets(batch, inner, needed=any(layer.stack != "enc" for layer in layers))
            model(**{name: value.to(device_of(inner)) for name, value in batch.items()})
    if layers and not seeds:
        raise UserError("`reference` holds no example. Give it a tokenized batch.")
    return outputs, tokens, seeds


def _with_targets(batch: Mapping[str, Any], model: Any, needed: bool) -> Mapping[str, Any]:
    """An encoder-decoder's batch, with what its decoder needs to run and to tell tokens from padding."""
    if "labels" in batch:
        kept = (batch["labels"] >= 0) & (batch["labels"] != model.config.pad_token_id)
        return {"decoder_attention_mask": kept.long(), **batch}
    if "decoder_input_ids" in batch or "ForSequence" in type(model).__name__:
        return batch
    if needed:
        raise UserError(
            "The decoder's heads need target texts in `reference`. "
            'Give it as tokenizer(sources, text_target=targets, padding=True, return_tensors="pt").'
        )
    return {**batch, "decoder_input_ids": batch["input_ids"][:, :1]}
