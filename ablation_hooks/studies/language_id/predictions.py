"""The top predictions for a sentence that the user types, before and after the push."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import PreTrainedModel

from ablation_hooks.errors import UserError
from ablation_hooks.runtime.devices import default_device, full_precision
from ablation_hooks.studies.language_id.cloze import MASK
from ablation_hooks.studies.language_id.directions import LanguageDirections, load_directions
from ablation_hooks.studies.language_id.push import push_language
from ablation_hooks.studies.language_id.subwords import Ids, Subwords
from ablation_hooks.studies.masked_lm import load_masked_lm, longest_input, vocabulary_logits

COLUMNS = ["sentence", "mask", "push", "rank", "token", "probability"]
_SHOWN = 10


def encode_typed(model: PreTrainedModel, tokenizer: Any, sentence: str) -> Ids:
    subwords = Subwords(tokenizer)
    first, *others = subwords.of_texts(re.split(MASK, sentence))
    if not others:
        raise UserError(
            f"The sentence {sentence[:60]!r} hides no word. Write [MASK] where the model is to predict one."
        )
    ids = (
        *subwords.opening,
        *first,
        *(token for part in others for token in (subwords.mask, *part)),
        *subwords.closing,
    )
    if len(ids) > (longest := longest_input(model)):
        raise UserError(f"A --sentence has {len(ids)} tokens, and the model takes {longest}. Shorten it.")
    return ids


@torch.no_grad()
def top_predictions(
    model: PreTrainedModel, tokenizer: Any, directions: LanguageDirections, sentences: Sequence[str], **push: Any
) -> pd.DataFrame:
    """`mask` and `rank` count from 1, and `push` is "none" or a language."""
    rows = []
    for sentence in dict.fromkeys(sentences):
        ids = torch.tensor([encode_typed(model, tokenizer, sentence)], device=model.device)
        for towards in (None, *directions.languages):
            with push_language(model, directions, towards, **push) if towards else nullcontext():
                hidden = model.base_model(input_ids=ids).last_hidden_state[ids == tokenizer.mask_token_id]
            best = vocabulary_logits(model, hidden).softmax(dim=-1).topk(min(_SHOWN, model.config.vocab_size))
            for mask, (tokens, chances) in enumerate(zip(best.indices.tolist(), best.values.tolist(), strict=True), 1):
                for rank, (token, chance) in enumerate(zip(tokens, chances, strict=True), 1):
                    text = tokenizer.decode([token]).strip() or tokenizer.convert_ids_to_tokens(token) or f"#{token}"
                    rows.append((sentence, mask, towards or "none", rank, text, chance))
    return pd.DataFrame(rows, columns=COLUMNS)


def predictions_from(folder: Path, sentences: Sequence[str], model: str | None, **push: Any) -> pd.DataFrame:
    """With a finished study's directions, and by default its model."""
    directions = load_directions(folder)
    loaded = load_masked_lm(model or str(directions.model), default_device())
    if loaded.fingerprints["weights"] != directions.weights:
        raise UserError(
            f"The directions in {folder} are for other weights, then at {directions.model}. Give --model those."
        )
    with full_precision(loaded.model.device):
        return top_predictions(loaded.model, loaded.tokenizer, directions, sentences, **push)
