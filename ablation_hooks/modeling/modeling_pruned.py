"""Classifiers with some attention heads removed. `config.removed_heads` is {layer: [head, ...]}, counted from 0.

ablation-hooks saves a copy of this file with each pruned model, so it may import only torch and transformers.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    BertForSequenceClassification,
    DebertaV2ForSequenceClassification,
    DistilBertForSequenceClassification,
    RobertaForSequenceClassification,
    XLMRobertaForSequenceClassification,
)


class _Pruned:
    _auto_class: Any = "AutoModelForSequenceClassification"  # Makes `save_pretrained` copy this file.
    _paths = ("encoder.layer", "attention.self", "attention.output.dense")

    def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
        removed, config.removed_heads = config.removed_heads, {}
        super().__init__(config, *args, **kwargs)  # type: ignore[call-arg]
        self.remove_heads(removed)

    def remove_heads(self: Any, heads: Mapping[Any, Iterable[int]]) -> None:
        """By layer and original number. The other heads keep their weights, and the output projection its bias."""
        layers, attention_path, projection_path = self._paths
        removed, count = dict(self.config.removed_heads), self.config.num_attention_heads
        for number, going in heads.items():
            present = [head for head in range(count) if head not in removed.get(str(number), ())]
            places = [place for place, head in enumerate(present) if head not in going]
            if len(places) == len(present):
                continue
            layer = self.base_model.get_submodule(layers)[int(number)]
            attention, projection = layer.get_submodule(attention_path), layer.get_submodule(projection_path)
            for linear in attention.children():
                if isinstance(linear, nn.Linear) and linear is not projection:
                    linear.weight = _part(linear.weight, 0, len(present), places)
                    linear.bias = _part(linear.bias, 0, len(present), places)
                    linear.out_features = len(linear.weight)
            projection.weight = _part(projection.weight, 1, len(present), places)
            projection.in_features = projection.weight.shape[1]
            for name in ("num_attention_heads", "n_heads"):
                if hasattr(attention, name):
                    setattr(attention, name, len(places))
            if not places:
                attention.forward = partial(_without_heads, attention)
            removed[str(number)] = sorted(set(range(count)) - {present[place] for place in places})
        self.config.removed_heads = removed


def _part(parameter: Tensor, dim: int, heads: int, places: list[int]) -> nn.Parameter:
    index = torch.tensor(places, dtype=torch.long, device=parameter.device)
    values = parameter.detach().unflatten(dim, (heads, -1)).index_select(dim, index).flatten(dim, dim + 1)
    return nn.Parameter(values, parameter.requires_grad)


def _without_heads(attention: nn.Module, hidden_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
    """The empty projections are still called: distributed training waits for every parameter's gradient."""
    output = getattr(attention, "out_lin", nn.Identity())  # DistilBERT projects inside its attention.
    inputs = [each for each in attention.children() if isinstance(each, nn.Linear) and each is not output]
    batch, length, _width = hidden_states.shape
    z = torch.cat([linear(hidden_states) for linear in inputs], dim=-1)
    return output(z), z.new_zeros(batch, 0, length, length)


class PrunedBertForSequenceClassification(_Pruned, BertForSequenceClassification):
    pass


class PrunedRobertaForSequenceClassification(_Pruned, RobertaForSequenceClassification):
    pass


class PrunedXLMRobertaForSequenceClassification(_Pruned, XLMRobertaForSequenceClassification):
    pass


class PrunedDebertaV2ForSequenceClassification(_Pruned, DebertaV2ForSequenceClassification):
    pass


class PrunedDistilBertForSequenceClassification(_Pruned, DistilBertForSequenceClassification):
    _paths = ("transformer.layer", "attention", "attention.out_lin")


CLASSES: dict[str, Any] = {
    "bert": PrunedBertForSequenceClassification,
    "roberta": PrunedRobertaForSequenceClassification,
    "xlm-roberta": PrunedXLMRobertaForSequenceClassification,
    "deberta-v2": PrunedDebertaV2ForSequenceClassification,
    "distilbert": PrunedDistilBertForSequenceClassification,
}
