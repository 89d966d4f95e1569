"""The top heads' attention, and their answer, for a sentence that the user types."""

import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from ablation_hooks.modeling.loading import Loaded
from ablation_hooks.studies.masked_lm import batches
from ablation_hooks.studies.winograd import passes
from ablation_hooks.studies.winograd.locating import Located
from ablation_hooks.studies.winograd.probes import alternated
from ablation_hooks.studies.winograd.results import Answer
from ablation_hooks.studies.winograd.schemas import Schema, tidied
from ablation_hooks.studies.winograd.settings import WinogradSettings


def typed_schema(settings: WinogradSettings) -> Schema | None:
    if not (settings.sentence and settings.pronoun):
        return None
    candidates = tuple(map(tidied, settings.candidates))
    return Schema("", tidied(settings.sentence), tidied(settings.pronoun), candidates, letters_before=sys.maxsize)


def answered(
    loaded: Loaded,
    schema: Schema,
    row: Located,
    top: np.ndarray,
    names: Sequence[str],
    differences: np.ndarray,
    *,
    with_masked_lm: bool,
) -> Answer:
    """The probe learns from all rows. It has no intercept, or its answer would depend on the candidates' order."""
    model, tokenizer = loaded.model, loaded.tokenizer
    weights = LogisticRegression(fit_intercept=False).fit(*alternated(differences[:, top])).coef_[0]
    features = passes.attention_features(model, [row])["to_candidate"][0]
    scores = pd.DataFrame({"candidate": schema.candidates, "probe": features[:, top] @ weights})
    if with_masked_lm:
        scores["masked_lm"] = passes.masked_scores(model, [row], tokenizer.mask_token_id, whole=False)["candidate"][0]
    ((_, batch),) = batches(model, [row.tokens])
    attention = pd.DataFrame(
        passes.attention_maps(model, batch)[0, top][:, row.pronoun].mean(axis=1),
        index=[names[head] for head in top],
        columns=tokenizer.convert_ids_to_tokens(list(row.tokens)),
    )
    marked = {at: mark for mark, places in zip("12P", [*row.candidates, row.pronoun], strict=True) for at in places}
    return Answer(schema.sentence, schema.pronoun, attention, marked, scores)
