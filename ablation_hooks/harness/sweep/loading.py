"""Loading a language model, or taking over the user's, in the one form that the sweep works on."""

from functools import partial
from os import PathLike, fspath
from typing import Any

import torch
from torch import nn

from ablation_hooks.errors import UserError
from ablation_hooks.harness.kinds import refuse_encoder
from ablation_hooks.modeling.loading import Loaded, adopt, load, read_generator
from ablation_hooks.modeling.sites import unwrapped

_FOR_CLASSIFIERS = "To sweep a classifier, use --task xnli."


def language_model(model: nn.Module | str | PathLike[str], tokenizer: Any, device: torch.device) -> Loaded:
    if isinstance(model, str | PathLike):
        return load(
            fspath(model), tokenizer, device, partial(read_generator, _check, "language model", _FOR_CLASSIFIERS)
        )
    inner = unwrapped(model)
    refuse_encoder(inner.config, _FOR_CLASSIFIERS)
    if not inner.can_generate():
        raise UserError(
            f"{type(inner).__name__} is no language model. Load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    return adopt(model, tokenizer, device)


def _check(name: str, config: Any) -> None:
    refuse_encoder(config, _FOR_CLASSIFIERS)
