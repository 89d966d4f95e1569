"""One post-norm encoder layer, computed on packed tokens: rows of any length, end to end, with no padding."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablation_hooks.hooks.architectures import EncoderParts

Shapes = Sequence[tuple[int, int]]
"""How packed tokens divide: for each example, its number of rows (copies) and its length."""

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Queries, keys and values to `z`, all `[row, head, position, d_head]`."""


class Kept(NamedTuple):
    """What a fork at this layer takes over from the baseline, for each token."""

    z: Tensor
    attended: Tensor
    """The input plus the projected heads, before the norm."""
    raised: Tensor
    """The feed-forward block's inner state, before the activation."""


def unpack(tokens: Tensor, shapes: Shapes) -> Iterator[Tensor]:
    """Views, `[row, position, ...]`, one for each example."""
    for part, shape in zip(tokens.split([rows * length for rows, length in shapes]), shapes, strict=True):
        yield part.unflatten(0, shape)


def first_positions(tokens: Tensor, shapes: Shapes) -> Tensor:
    return torch.cat([rows[:, 0] for rows in unpack(tokens, shapes)])


class _Linear:
    def __init__(self, modules: Sequence[nn.Linear], dtype: torch.dtype) -> None:
        def joined(tensors: list[Tensor]) -> Tensor:
            return (torch.cat(tensors) if len(tensors) > 1 else tensors[0]).detach().to(dtype)

        self.weight = joined([module.weight for module in modules])
        self.bias = joined([module.bias for module in modules])

    def __call__(self, tokens: Tensor) -> Tensor:
        return F.linear(tokens.to(self.weight.dtype), self.weight, self.bias)


class Block:
    """Matrix products run in `dtype`. The residual stream and the norms stay in fp32."""

    def __init__(
        self, layer: nn.Module, parts: EncoderParts, heads: int, dtype: torch.dtype, attend: Attend | None
    ) -> None:
        def part(path: str) -> Any:
            return attrgetter(path)(layer)

        self.heads = heads
        self._special_attention = attend
        self._query_key_value = _Linear([part(parts.query), part(parts.key), part(parts.value)], dtype)
        self._projection = _Linear([part(parts.projection)], dtype)
        self._up = _Linear([part(parts.up)], dtype)
        self._down = _Linear([part(parts.down)], dtype)
        self._activation = part(parts.activation)
        self._attention_norm = part(parts.attention_norm)
        self._output_norm = part(parts.output_norm)

    def attend(self, hidden: Tensor, shapes: Shapes) -> Tensor:
        """`z`, `[token, head, d_head]`."""
        attend = self._special_attention or F.scaled_dot_product_attention
        projected = self._query_key_value(hidden).unflatten(1, (3, self.heads, -1))
        outputs = [attend(*rows.permute(2, 0, 3, 1, 4)) for rows in unpack(projected, shapes)]
        return torch.cat([z.transpose(1, 2).flatten(0, 1) for z in outputs])

    def attend_from_first(self, hidden: Tensor, shapes: Shapes) -> Tensor:
        """`z` at each row's first position, `[row, head, d_head]`.

        With one query, it is cheaper to carry that query back through the key weights, and the mixed input forward
        through the value weights, than to project every token. The key bias cancels in the softmax.
        """
        if self._special_attention:
            return first_positions(self.attend(hidden, shapes), shapes)
        query, key, value = self._query_key_value.weight.unflatten(0, (3, self.heads, -1))
        query_bias, _, value_bias = self._query_key_value.bias.view(3, self.heads, -1)
        queries = torch.einsum("rw,hdw->rhd", first_positions(hidden, shapes), query) + query_bias
        probes = torch.einsum("rhd,hdw->rhw", queries * queries.shape[-1] ** -0.5, key)
        by_example = zip(probes.split([rows for rows, _ in shapes]), unpack(hidden, shapes), strict=True)
        mixed = torch.cat([(probe @ rows.mT).softmax(dim=-1) @ rows for probe, rows in by_example])
        return torch.einsum("rhw,hdw->rhd", mixed, value) + value_bias

    def finish(self, z: Tensor, hidden: Tensor) -> tuple[Tensor, Kept]:
        """The layer's output, from its heads' outputs and its input."""
        attended = hidden + self._projection(z.flatten(1))
        normed = self._attention_norm(attended)
        raised = self._up(normed)
        return self.finish_feed_forward(normed, raised), Kept(z, attended, raised)

    def finish_feed_forward(self, normed: Tensor, raised: Tensor) -> Tensor:
        return self._output_norm(normed + self._down(self._activation(raised)))

    def fork(self, baseline: Kept, change: Tensor, ablated: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """The arguments of `finish_feed_forward` for copies of one example, each with some heads' `z` changed.

        The norm only centres and rescales each token, so a head's change reaches `raised` through a matrix of rank
        d_head: the copies share the attention, and pay for neither the whole projection nor the first feed-forward
        product.
        """
        width = baseline.attended.shape[1]
        weights, offset = self._fork_weights
        used = sorted({head for heads in ablated for head in heads})
        change = change.transpose(0, 1)
        if len(used) < self.heads:
            index = torch.tensor(used, dtype=torch.long).to(change.device, non_blocking=True)
            change, weights = change[index], weights[index]
        by_head = torch.bmm(change.to(weights.dtype), weights).flatten(1).float()
        choice = torch.tensor([[float(head in heads) for head in used] for heads in ablated])
        shared = torch.cat([baseline.attended, (baseline.raised - offset) * self._spread(baseline.attended)], dim=1)
        copies = torch.addmm(shared.view(1, -1), choice.to(change.device, non_blocking=True), by_head)
        attended, unscaled = copies.view(-1, shared.shape[1]).tensor_split([width], dim=1)
        raised = torch.addcdiv(offset, unscaled, self._spread(attended))
        return self._attention_norm(attended), raised.to(weights.dtype)

    def _spread(self, attended: Tensor) -> Tensor:
        centred = attended - attended.mean(dim=1, keepdim=True)
        return (centred.square().mean(dim=1, keepdim=True) + self._attention_norm.eps).sqrt()

    @cached_property
    def _fork_weights(self) -> tuple[Tensor, Tensor]:
        """`[head, d_head, width + inner]`, a head's path to `attended` and to `raised` times the spread; and the part
        of `raised` that the norm does not scale."""
        projection, up = self._projection.weight.float().T, self._up.weight.float()
        gain, shift = self._attention_norm.weight.detach(), self._attention_norm.bias.detach()
        through_norm = (projection - projection.mean(dim=1, keepdim=True)) * gain @ up.T
        weights = torch.cat([projection, through_norm], dim=1).unflatten(0, (self.heads, -1))
        return weights.to(self._up.weight.dtype), up @ shift + self._up.bias
