"""A classifier's logits, and the columns of a unit that they become."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor


class Outputs(NamedTuple):
    """One entry for each (example, condition) pair, on the CPU."""

    logits: Tensor
    estimates: Tensor
    """The screen's logits; NaN for a pair that was not screened."""
    exact: Tensor
    inclusion_probability: Tensor

    @classmethod
    def computed(cls, logits: Tensor) -> "Outputs":
        certain = torch.ones(len(logits))
        return cls(logits, torch.full_like(logits, torch.nan), certain.bool(), certain)


def output_rows(outputs: Outputs, places: Sequence[int], labels: Sequence[str], gold: np.ndarray) -> pd.DataFrame:
    """`places` says where each label is among the logits, and `gold` indexes `labels`."""
    logprobs, estimates = (
        logits.double().log_softmax(dim=1).numpy()[:, places] for logits in (outputs.logits, outputs.estimates)
    )
    names, rows, predicted = np.array(labels), np.arange(len(gold)), logprobs.argmax(axis=1)
    return pd.DataFrame(
        {
            "label": names[gold],
            "prediction": names[predicted],
            "score": (predicted == gold).astype(float),
            "logprob": logprobs[rows, gold],
            **{f"logprob_{label}": logprobs[:, index] for index, label in enumerate(labels)},
            "exact": outputs.exact.numpy(),
            "estimate": estimates[rows, gold],
            "inclusion_probability": outputs.inclusion_probability.numpy(),
        }
    )
