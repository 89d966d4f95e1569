"""One post-norm encoder layer, computed on packed tokens."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablation_hooks.engine.fused.disentangled import DisentangledAttention
from ablation_hooks.engine.linear import Activations, Matmul
from ablation_hooks.engine.packing import Shapes, first_positions, joined, unpack
from ablation_hooks.modeling.architectures import EncoderParts

Multiply = Callable[[Matmul, Tensor], Tensor]
"""How a pass computes its products: the baseline caches them, and its copies may multiply only their difference."""


class FusedLayer:
    """`heads` are those that the layer has, by their original numbers. It may have none."""

    def __init__(
        self, layer: nn.Module, parts: EncoderParts, heads: Sequence[int], attend: DisentangledAttention | None
    ) -> None:
        def part(path: str) -> Any:
            return attrgetter(path)(layer)

        self.heads = tuple(heads)
        self.special_attention = attend
        self.projection = Matmul.of(part(parts.projection))
        self._query_key_value = Matmul.of(part(parts.query), part(parts.key), part(parts.value))
        self._up = Matmul.of(part(parts.up))
        self._down = Matmul.of(part(parts.down))
        self._activation = part(parts.activation)
        self._attention_norm = part(parts.attention_norm)
        self._output_norm = part(parts.output_norm)
        self._d_head = self.projection.weight.shape[1] // max(len(heads), 1)

    def keeping(self, heads: Sequence[int]) -> "FusedLayer":
        """The layer with these of its heads alone. It shares the feed-forward weights."""
        if tuple(heads) == self.heads:
            return self
        places, shape = [self.heads.index(head) for head in heads], (len(self.heads), self._d_head)
        inputs, part = self._query_key_value, copy.copy(self)
        vars(part).pop("_fork_weights", None)
        part.heads = tuple(heads)
        part.special_attention = self.special_attention and self.special_attention.keeping(places)
        part._query_key_value = Matmul(
            *(each.unflatten(0, (3, *shape))[:, places].flatten(0, 2) for each in (inputs.weight, inputs.bias))
        )
        columns = self.projection.weight.unflatten(1, shape)[:, places].flatten(1)
        part.projection = Matmul(columns, self.projection.bias)
        return part

    def attend(self, hidden: Tensor, shapes: Shapes, multiply: Multiply) -> Tensor:
        """`z`, `[token, head, d_head]`."""
        if not self.heads:
            return hidden[:, :0, None]
        attend = self.special_attention or F.scaled_dot_product_attention
        projected = multiply(self._query_key_value, hidden).unflatten(1, (3, len(self.heads), -1))
        outputs = [attend(*rows.permute(2, 0, 3, 1, 4)) for rows in unpack(projected, shapes)]
        return joined([z.transpose(1, 2).flatten(0, 1) for z in outputs])

    def attend_masked(self, hidden: Tensor, mask: Tensor, multiply: Multiply) -> Tensor:
        """As `attend`, for rows of one length with a `mask`, `[row, 1, query, key]`. Plain attention only."""
        if not self.heads:
            return hidden[:, :0, None]
        projected = multiply(self._query_key_value, hidden).view(len(mask), -1, 3, len(self.heads), self._d_head)
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        z = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        return z.transpose(1, 2).flatten(0, 1)

    def attend_from_first(self, hidden: Tensor, shapes: Shapes) -> Tensor:
        """`z` at each row's first position, `[row, head, d_head]`. Plain attention only.

        With one query, it is cheaper to carry that query back through the key weights, and the mixed input forward
        through the value weights, than to project every token. The key bias cancels in the softmax.
        """
        if not self.heads:
            return first_positions(hidden, shapes)[:, :0, None]
        query, key, value = self._query_key_value.weight.unflatten(0, (3, len(self.heads), -1))
        query_bias, _, value_bias = self._query_key_value.bias.view(3, len(self.heads), -1)
        queries = torch.einsum("rw,hdw->rhd", first_positions(hidden, shapes), query) + query_bias
        probes = torch.einsum("rhd,hdw->rhw", queries * queries.shape[-1] ** -0.5, key)
        by_example = zip(probes.split([rows for rows, _ in shapes]), unpack(hidden, shapes), strict=True)
        mixed = joined([(probe @ rows.mT).softmax(dim=-1) @ rows for probe, rows in by_example])
        return torch.einsum("rhw,hdw->rhd", mixed, value) + value_bias

    def first_outputs(self, hidden: Tensor, shapes: Shapes, multiply: Multiply) -> Tensor:
        """The whole layer, for each row's first position alone."""
        if self.special_attention:
            z = first_positions(self.attend(hidden, shapes, multiply), shapes)
        else:
            z = self.attend_from_first(hidden, shapes)
        return self.finish(z, first_positions(hidden, shapes), Matmul.exact)[0]

    def finish(self, z: Tensor, hidden: Tensor, multiply: Multiply) -> tuple[Tensor, Tensor]:
        """The layer's output, from its heads' outputs and its input; and the two's sum before the norm."""
        attended = hidden + multiply(self.projection, z.flatten(1))
        normed = self._attention_norm(attended)
        return self.finish_feed_forward(normed, multiply(self._up, normed), multiply), attended

    def finish_feed_forward(self, normed: Tensor, preactivation: Tensor, multiply: Multiply) -> Tensor:
        return self._output_norm(normed + multiply(self._down, self._activation(preactivation)))

    def fork(
        self, attended: Tensor, cached: Mapping[Matmul, Activations], change: Tensor, ablated: Sequence[Sequence[int]]
    ) -> tuple[Tensor, Tensor]:
        """The arguments of `finish_feed_forward` for copies of one example, each with some heads' `z` changed.

        The norm only centres and rescales each token, so a head's change reaches the MLP's pre-activation
        through a matrix of rank d_head: the copies share the attention, and pay for neither the whole projection nor
        the first feed-forward product. Only the positions in `change` are computed.
        """
        attended, preactivation = attended[: len(change)], cached[self._up].output[: len(change)]
        weights, offset = self._fork_weights
        shared = torch.cat([attended, (preactivation - offset) * self._std(attended)], dim=1)
        copies = shared.new_empty(len(ablated), *shared.shape)
        for out, heads in zip(copies, ablated, strict=True):
            start = shared
            for span in _runs([self.heads.index(head) for head in heads]):
                start = torch.addmm(start, change[:, span].flatten(1), weights[span].flatten(0, 1), out=out)
            if not heads:
                out.copy_(shared)
        attended, unscaled = copies.flatten(0, 1).tensor_split([attended.shape[1]], dim=1)
        return self._attention_norm(attended), torch.addcdiv(offset, unscaled, self._std(attended))

    def _std(self, attended: Tensor) -> Tensor:
        centred = attended - attended.mean(dim=1, keepdim=True)
        return (centred.square().mean(dim=1, keepdim=True) + self._attention_norm.eps).sqrt()

    @cached_property
    def _fork_weights(self) -> tuple[Tensor, Tensor]:
        """`[head, d_head, width + inner]`, a head's path to `attended` and to the MLP's pre-activation times
        the LayerNorm's standard deviation; and the part of the pre-activation that the norm does not scale."""
        projection, up = self.projection.weight.T, self._up.weight
        gain, shift = self._attention_norm.weight.detach(), self._attention_norm.bias.detach()
        through_norm = (projection - projection.mean(dim=1, keepdim=True)) * gain @ up.T
        weights = torch.cat([projection, through_norm], dim=1).unflatten(0, (len(self.heads), self._d_head))
        return weights, up @ shift + self._up.bias


def _runs(heads: Sequence[int]) -> list[slice]:
    """Sorted heads as slices of neighbours."""
    starts = [head for head in heads if head - 1 not in heads]
    stops = [head + 1 for head in heads if head + 1 not in heads]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True)]
