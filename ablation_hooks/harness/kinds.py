"""Telling a language model from an encoder, which the harness would load as one."""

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
