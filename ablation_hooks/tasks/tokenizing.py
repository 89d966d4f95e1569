"""From what a tokenizer returns to the engine's sequences."""

from collections.abc import Mapping
from typing import Any

import torch

from ablation_hooks.engine.examples import Tokenized
from ablation_hooks.errors import UserError

_DECODER_INPUTS = ("decoder_input_ids", "decoder_attention_mask", "labels")


def tokenized(encoding: Mapping[str, Any], tokenizer: Any, row: int | None = None) -> Tokenized:
    """Of one text or pair; with `row`, of one among several. The key `scored` lists pairs of a position and a token."""
    given = {name: values if row is None else values[row] for name, values in encoding.items()}
    scored = [(int(position), int(token)) for position, token in given.pop("scored", ())]
    inputs = {name: torch.as_tensor(values).cpu() for name, values in given.items()}
    inputs = {name: values[0] if values.shape[:-1] == (1,) else values for name, values in inputs.items()}
    ids = inputs.get("input_ids", torch.empty(0))
    if not len(ids):
        raise UserError("An example has no input_ids. Leave out empty texts, and return what the tokenizer returns.")
    for name, values in inputs.items():
        if values.dim() != 1 or (len(values) != len(ids) and name not in _DECODER_INPUTS):
            raise UserError(
                f"The input {name} has the shape {list(values.shape)}. Give a number for each of one sequence's "
                "tokens; an example of several sequences is a list of such mappings."
            )
    length = len(inputs.get("decoder_input_ids", ids))
    if outside := [position for position, _ in scored if not -length <= position < length]:
        raise UserError(f"`scored` has the position {outside[0]}, in {length} tokens. They count from 0.")
    scored = [(position % length, token) for position, token in scored]
    if "attention_mask" in inputs and not inputs["attention_mask"].all():
        raise UserError("An example is padded. Tokenize without padding: the sweep pads each batch.")
    if fast := getattr(encoding, "encodings", None):
        texts = torch.tensor([-1 if text is None else text for text in fast[row or 0].sequence_ids])
    if not fast or len(texts) != len(ids):
        # Each run of ordinary tokens is a text.
        special = sorted(set(tokenizer.all_special_ids) - {tokenizer.unk_token_id, tokenizer.mask_token_id})
        is_text = ~torch.isin(ids, torch.tensor(special, dtype=ids.dtype))
        begins = is_text & ~torch.nn.functional.pad(is_text, (1, -1))
        texts = torch.where(is_text, begins.cumsum(dim=0) - 1, -1)
    return Tokenized(inputs, texts, scored)


def decoder_inputs(model: Any, labels: torch.Tensor) -> torch.Tensor:
    """An encoder-decoder's, for teacher forcing."""
    if hasattr(model, "prepare_decoder_input_ids_from_labels") and len(labels):
        return model.prepare_decoder_input_ids_from_labels(labels=labels[None])[0]
    if (start := getattr(model.config, "decoder_start_token_id", None)) is None:
        raise UserError("The model's config has no decoder_start_token_id. Set it to the one it was trained with.")
    return torch.cat([torch.tensor([start]), labels[:-1]])
