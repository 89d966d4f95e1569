"""Loading a model that writes text, or taking over the user's: a language model, or one that translates."""

from collections.abc import Callable
from functools import partial
from os import PathLike, fspath
from typing import Any

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.adapters import stored_weights, with_adapter
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.modeling.causal_checks import refuse_bidirectional
from ablation_hooks.modeling.kinds import adapter_kind, head_kind
from ablation_hooks.modeling.loading import Loaded, adopt, load
from ablation_hooks.modeling.pretrained import config_of, hub_arguments, pretrained
from ablation_hooks.modeling.sites import unwrapped

_FOR_CLASSIFIERS = "To sweep a classifier, use --task xnli."


def language_model(
    model: nn.Module | str | PathLike[str], tokenizer: Any, device: torch.device, cure: str = _FOR_CLASSIFIERS
) -> Loaded:
    if isinstance(model, str | PathLike):
        read = partial(_read, lambda _, config: refuse_encoder(config, cure), "language model", cure)
        return _causal(load(fspath(model), tokenizer, device, read))
    inner = unwrapped(model)
    refuse_encoder(inner.config, cure)
    if not inner.can_generate():
        raise UserError(
            f"{type(inner).__name__} is no language model. Load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    return _causal(adopt(model, tokenizer, device))


def _causal(loaded: Loaded) -> Loaded:
    refuse_bidirectional(loaded.model)
    return loaded


def translation_model(model: nn.Module | str | PathLike[str], tokenizer: Any, device: torch.device) -> Loaded:
    if isinstance(model, str | PathLike):
        cure = "Give --model a checkpoint with an encoder, a decoder and their output layer."
        read = partial(_read, _refuse_one_stack, "translation model", cure)
        return load(fspath(model), tokenizer, device, read)
    inner = unwrapped(model)
    _refuse_one_stack(type(inner).__name__, inner.config)
    if not inner.can_generate():
        raise UserError(f"{type(inner).__name__} cannot translate. Load it with AutoModelForSeq2SeqLM.")
    return adopt(model, tokenizer, device)


def refuse_encoder(config: Any, cure: str) -> None:
    name = architecture_of(config.model_type).name
    if config.is_encoder_decoder:
        return
    masked = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if masked or getattr(config.get_text_config(), "use_bidirectional_attention", False):
        raise UserError(
            f"This {name} model is an encoder: it sees the tokens that it would be asked to predict, so its "
            f"log-likelihoods mean nothing. {cure}"
        )


def refuse_no_prefix(prefix_token: int | None, cure: str) -> None:
    """Call it for a text that has no context."""
    if prefix_token is None:
        raise UserError(
            "The task gives no context, so the first token is scored after a start token, but the tokenizer has "
            f"neither a bos_token nor an eos_token. {cure}"
        )


def _refuse_one_stack(name: str, config: Any) -> None:
    if not config.is_encoder_decoder:
        raise UserError(
            f"{name} is a {config.model_type} model. Give --model a translation model with an encoder and a decoder, "
            "such as T5, Marian or NLLB."
        )


def _read(check: Callable[[str, Any], Any], what: str, cure: str, source: str, is_adapter: bool) -> Any:
    """For `load`: a model that writes text. `check` may refuse a checkpoint, by its name and its config."""
    if is_adapter:
        from peft import PeftConfig

        adapter = PeftConfig.from_pretrained(source, **hub_arguments(source))
        if kind := adapter_kind(adapter):
            raise UserError(f"{source} is an adapter for {kind}, not for a {what}. {cure}")
        base = _read(check, what, cure, str(adapter.base_model_name_or_path), False)
        return with_adapter(base, source, adapter, stored_weights(source))
    check(source, config := config_of(source))
    # With tied embeddings, no weight would be missing.
    if kind := head_kind(config.architectures):
        raise UserError(f"{source} is {kind}, not a {what}. {cure}")
    auto: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model, report = pretrained(auto, source)
    if report["missing_keys"]:
        raise UserError(f"{source} is no whole {what}: {min(report['missing_keys'])} would be random. {cure}")
    return model
