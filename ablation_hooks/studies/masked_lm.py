"""Loading an encoder with its masked-LM head, batching token ids for it, and running that head alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForMaskedLM, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ablation_hooks.engine.examples import Batch, Example, Tokenized
from ablation_hooks.engine.replay import replacing_forward
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.loading import Loaded, load, usable_length
from ablation_hooks.runtime.devices import token_budget

# A GPU's own budget would make gigabytes of logits.
_MOST_TOKENS = 8192


def load_masked_lm(
    name: str, device: torch.device, *, head_needed: bool = True, cure: str = "", **options: Any
) -> Loaded:
    """`cure` is the advice for a checkpoint without the head, which is refused if `head_needed`."""

    def read(source: str, is_adapter: bool) -> Any:
        if is_adapter:
            raise UserError(f"{name} is an adapter. Merge it into its base model, and give --model that folder.")
        config = AutoConfig.from_pretrained(source)
        if config.is_encoder_decoder or config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            raise UserError(f"{name} is a {config.model_type} model. Give --model an encoder, such as BERT or XLM-R.")
        model, report = AutoModelForMaskedLM.from_pretrained(
            source, config=config, dtype=torch.float32, output_loading_info=True, **options
        )
        missing = sorted(report["missing_keys"])
        if any(key.startswith(f"{model.base_model_prefix}.") for key in missing):
            raise UserError(f"{name} lacks some of its encoder's weights. Give --model a whole checkpoint.")
        if head_needed and (missing or not _head_runs_alone(model)):
            advice = f"Give --model a pretrained checkpoint, such as mBERT or XLM-R{cure}."
            raise UserError(f"{name} has no trained masked-LM head that can be used here. {advice}")
        # The random head would differ from load to load, and with it the fingerprint.
        for weight in {model.get_parameter(key) for key in missing} - set(model.base_model.parameters()):
            weight.detach().zero_()
        return model

    return load(name, None, device, read)


def longest_input(model: PreTrainedModel) -> int:
    return usable_length(model, model.config.max_position_embeddings)


def batches(
    model: PreTrainedModel, sequences: Sequence[Sequence[int]], scored: Sequence[Sequence[tuple[int, int]]] = ()
) -> Iterator[tuple[list[int], Batch]]:
    """Of like lengths, each with its places in `sequences`. `scored` has each sequence's `Tokenized.scored`."""
    rows = [
        Tokenized({"input_ids": torch.tensor(ids)}, scored=scored[place] if scored else ())
        for place, ids in enumerate(sequences)
    ]
    order = sorted(range(len(rows)), key=lambda place: -len(rows[place]))
    while order:
        size = max(1, min(token_budget(model.device), _MOST_TOKENS) // len(rows[order[0]]))
        places, order = order[:size], order[size:]
        yield places, Batch.of([Example("", place, [rows[place]]) for place in places], model)


def vocabulary_logits(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    """From last hidden states, `[position, width]`. The head costs as much as the encoder, so give it few positions."""
    states: Any = hidden[None]
    with replacing_forward({model.base_model: lambda *_, **__: BaseModelOutputWithPastAndCrossAttentions(states)}):
        return model(input_ids=hidden.new_zeros(1, len(hidden), dtype=torch.long)).logits[0]


@torch.no_grad()
def _head_runs_alone(model: PreTrainedModel) -> bool:
    """Whether a position's logits depend on its last hidden state and nothing else."""
    ids = torch.arange(3, 7)[None]
    alone = vocabulary_logits(model, model.base_model(input_ids=ids).last_hidden_state[0, 2:])
    return torch.allclose(alone, model(input_ids=ids).logits[0, 2:], atol=1e-3)
