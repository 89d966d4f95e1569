"""Refusing what the harness would load but cannot score: an encoder, or a tokenizer without a start token."""

from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.architectures import architecture_of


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
