"""Loading a translation model, or taking over the user's."""

from functools import partial
from os import PathLike, fspath
from typing import Any

import torch
from torch import nn

from ablation_hooks.engine.translation.families import family_of
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.loading import Loaded, adopt, load, read_generator
from ablation_hooks.modeling.sites import unwrapped


def translation_model(model: nn.Module | str | PathLike[str], tokenizer: Any, device: torch.device) -> Loaded:
    if isinstance(model, str | PathLike):
        cure = "Give --model a checkpoint with an encoder, a decoder and their output layer."
        read = partial(
            read_generator, lambda name, config: family_of(name, config.model_type), "translation model", cure
        )
        return load(fspath(model), tokenizer, device, read)
    inner = unwrapped(model)
    family_of(type(inner).__name__, inner.config.model_type)
    if not inner.can_generate() or not inner.config.is_encoder_decoder:
        raise UserError(f"{type(inner).__name__} cannot translate. Load it with AutoModelForSeq2SeqLM.")
    return adopt(model, tokenizer, device)
