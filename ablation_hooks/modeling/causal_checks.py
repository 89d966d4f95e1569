"""Checking a discovered language model by behaviour: that it is causal, and whether it can take a prefix tree."""

import re
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.architectures import BUILT_IN
from ablation_hooks.modeling.probing import made_up_tokens, probing

# Settings that count places in the sequence, not positions, and act only on inputs longer than the check's.
_BY_PLACE = re.compile(r"window_size|chunk_size$|index_|floor_scale|sparse_attention")
_START, _BRANCH = 3, 5

_verdicts: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


def refuse_bidirectional(model: Any) -> None:
    """transformers loads some encoders as causal models, and their configs need not say so."""
    if model.config.model_type in BUILT_IN or model.config.is_encoder_decoder:
        return
    ids = made_up_tokens(model, 2, _START + _BRANCH)
    ids[1, :_START] = ids[0, :_START]
    with probing(model):
        first, second = model(input_ids=ids, use_cache=False).logits.float().nan_to_num(0, 0, 0)
    change = (first - second).abs().mean(dim=1)
    if change[:_START].mean() > change[_START:].mean() * (1e-4 if model.dtype == torch.float32 else 0.05):
        raise UserError(
            f"This {type(model).__name__} sees the tokens that it would be asked to predict, so its log-likelihoods "
            "mean nothing. Give --model one that was trained as a decoder."
        )


def takes_trees(model: Any) -> bool:
    """Whether continuations with a common start can be one sequence, under our mask and positions."""
    if row := BUILT_IN.get(model.config.model_type):
        return row.branches
    if model not in _verdicts:
        settings = model.config.get_text_config().to_dict()
        is_by_place = any(value and _BY_PLACE.search(key) for key, value in settings.items())
        is_by_place |= "window" in str(settings.get("per_layer_config"))
        try:
            _verdicts[model] = not is_by_place and _tree_equals_chain(model)
        except Exception:
            _verdicts[model] = False  # It takes no such mask, or no positions.
    return _verdicts[model]


def _tree_equals_chain(model: Any) -> bool:
    """The second branch must score as it does alone, far more nearly than it does under wrong positions."""
    ids = made_up_tokens(model, 1, _START + 2 * _BRANCH)
    places = torch.arange(ids.shape[1], device=ids.device)
    second, is_first = places >= _START + _BRANCH, (places >= _START) & (places < _START + _BRANCH)
    hidden = (places[:, None] < places) | (second[:, None] & is_first)
    mask = (hidden * torch.finfo(model.dtype).min).to(model.dtype).expand(2, 1, -1, -1)
    positions = torch.stack([places - _BRANCH * second, places])
    with probing(model):
        alone = model(input_ids=ids[:, ~is_first], use_cache=False).logits
        trees = model(input_ids=ids.expand(2, -1), attention_mask=mask, position_ids=positions, use_cache=False).logits
    right, wrong = (trees[:, -_BRANCH:].float() - alone[:, -_BRANCH:].float()).abs().mean(dim=(1, 2)).tolist()
    return right < wrong * (0.01 if model.dtype == torch.float32 else 0.05)
