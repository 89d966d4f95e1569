"""Loading a language model, or taking over the user's, in the one form that the sweep works on."""

from os import PathLike, fspath
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from ablation_hooks.engine.loading import Loaded, adopt, load
from ablation_hooks.harness.kinds import refuse_encoder
from ablation_hooks.hooks.errors import UserError
from ablation_hooks.hooks.sites import unwrapped

_FOR_CLASSIFIERS = "To sweep a classifier, use --task xnli."


def language_model(model: nn.Module | str | PathLike[str], tokenizer: Any, device: torch.device) -> Loaded:
    if isinstance(model, str | PathLike):
        return load(fspath(model), tokenizer, device, _read)
    inner = unwrapped(model)
    refuse_encoder(inner.config, _FOR_CLASSIFIERS)
    if not inner.can_generate():
        raise UserError(
            f"{type(inner).__name__} is no language model. Load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    return adopt(model, tokenizer, device)


def _read(source: str, is_adapter: bool) -> Any:
    if is_adapter:
        from peft import PeftConfig, PeftModel

        base = _read(str(PeftConfig.from_pretrained(source).base_model_name_or_path), is_adapter=False)
        return PeftModel.from_pretrained(base, source, torch_device="cpu")
    config = AutoConfig.from_pretrained(source)
    refuse_encoder(config, _FOR_CLASSIFIERS)
    auto: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model, report = auto.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
    if report["missing_keys"]:
        raise UserError(
            f"{source} is no whole language model: {min(report['missing_keys'])} would be random. {_FOR_CLASSIFIERS}"
        )
    return model
