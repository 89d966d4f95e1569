"""DeBERTa's attention, with the relative positions projected once instead of in every call."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class DisentangledAttention:
    @torch.no_grad()
    def __init__(self, encoder: Any, attention: Any) -> None:
        self._encoder = encoder
        self._terms = len({"c2p", "p2c"} & set(attention.pos_att_type))
        self._position_keys = self._position_queries = None
        self._indices: dict[int, tuple[slice, Tensor, Tensor]] = {}
        if not attention.relative_attention:
            return
        self._span = attention.pos_ebd_size
        positions = encoder.get_rel_embedding()[: 2 * self._span]

        def projected(name: str) -> Tensor:
            module = getattr(attention, f"{name}_proj" if attention.share_att_key else f"pos_{name}_proj")
            return module(positions).unflatten(1, (attention.num_attention_heads, -1)).permute(1, 2, 0)

        self._position_keys = projected("key") if "c2p" in attention.pos_att_type else None
        self._position_queries = projected("query") if "p2c" in attention.pos_att_type else None

    def keeping(self, places: list[int]) -> "DisentangledAttention":
        """For these of its heads alone."""
        part = copy.copy(self)
        part._position_keys, part._position_queries = (
            None if each is None else each[places] for each in (self._position_keys, self._position_queries)
        )
        return part

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        scale = (query.shape[-1] * (1 + self._terms)) ** -0.5
        biases = []
        shape = (*query.shape[:3], query.shape[2])
        if self._position_keys is not None:
            window, forward, _ = self._lookup(query)
            biases.append((query @ self._position_keys[..., window]).gather(3, forward.expand(shape)))
        if self._position_queries is not None:
            window, _, backward = self._lookup(query)
            biases.append((key @ self._position_queries[..., window]).gather(3, backward.expand(shape)).mT)
        bias = sum(biases[1:], biases[0]) * scale if biases else None
        return F.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scale)

    def _lookup(self, query: Tensor) -> tuple[slice, Tensor, Tensor]:
        """The relative positions that occur at this length, and each pair's place among them, both ways."""
        length = query.shape[2]
        if length not in self._indices:
            distance = self._encoder.get_rel_pos(torch.empty(length, 0))[0]
            places = torch.stack([distance, -distance]).add(self._span).clamp(0, 2 * self._span - 1)
            low, high = int(places.min()), int(places.max())
            forward, backward = (places - low).to(query.device, non_blocking=True)
            self._indices[length] = slice(low, high + 1), forward, backward
        return self._indices[length]
