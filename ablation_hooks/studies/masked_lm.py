"""Loading an encoder with its masked-LM head, and running that head on chosen positions alone."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForMaskedLM
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.modeling.loading import Loaded, load, usable_length

# The modules that lead from the last hidden state to the vocabulary, in order.
_HEADS = {
    "bert": ("cls",),
    "roberta": ("lm_head",),
    "xlm-roberta": ("lm_head",),
    "distilbert": ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"),
    "modernbert": ("head", "decoder"),
}


def load_masked_lm(
    name: str, device: torch.device, *, head_needed: bool = True, cure: str = "", **options: Any
) -> Loaded:
    """`cure` is the advice for a checkpoint without the head, which is refused if `head_needed`."""

    def read(source: str, is_adapter: bool) -> Any:
        if is_adapter:
            raise UserError(f"{name} is an adapter. Merge it into its base model, and give --model that folder.")
        config = AutoConfig.from_pretrained(source)
        architecture_of(config.model_type)
        if config.is_encoder_decoder or config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            raise UserError(f"{name} is a {config.model_type} model. Give --model an encoder, such as BERT or XLM-R.")
        model, report = AutoModelForMaskedLM.from_pretrained(
            source, config=config, dtype=torch.float32, output_loading_info=True, **options
        )
        missing = sorted(report["missing_keys"])
        if any(key.startswith(f"{model.base_model_prefix}.") for key in missing):
            raise UserError(f"{name} lacks some of its encoder's weights. Give --model a whole checkpoint.")
        if head_needed and (missing or config.model_type not in _HEADS):
            advice = f"Give --model a pretrained checkpoint, such as mBERT or XLM-R{cure}."
            raise UserError(f"{name} has no trained masked-LM head that can be used here. {advice}")
        # The random head would differ from load to load, and with it the fingerprint.
        for weight in {model.get_parameter(key) for key in missing} - set(model.base_model.parameters()):
            weight.detach().zero_()
        return model

    return load(name, None, device, read)


def longest_input(model: Any) -> int:
    return usable_length(model, model.config.max_position_embeddings)


def vocabulary_logits(model: Any, hidden: Tensor) -> Tensor:
    """From last hidden states, `[position, width]`. The head costs as much as the encoder, so give it few positions."""
    for name in _HEADS[model.config.model_type]:
        hidden = getattr(model, name)(hidden)
    return hidden
