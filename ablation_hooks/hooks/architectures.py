"""The table of sites: for each architecture, where its heads' outputs can be read and replaced."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from ablation_hooks.hooks.errors import UserError


@dataclass(frozen=True)
class Stack:
    """A list of layers, and the module in each whose input or first output is `[batch, position, heads * d_head]`."""

    layers: str
    site: str
    side: Literal["input", "output"]
    name: str = ""
    head_count: str = "num_attention_heads"


@dataclass(frozen=True)
class EncoderParts:
    """The modules of a post-norm encoder layer, for the sweep's shortcuts. `classify` may read position 0 only."""

    classify: Callable[[Any, Any], Any]
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    projection: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    activation: str = "intermediate.intermediate_act_fn"
    down: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    disentangled: bool = False


@dataclass(frozen=True)
class Architecture:
    """A row of the table. Without `parts`, a classifier is swept by the plain loop."""

    name: str
    stacks: tuple[Stack, ...]
    parts: EncoderParts | None = None


_BERT = (Stack("encoder.layer", "attention.self", "output"),)
_ROBERTA = Architecture("RoBERTa", _BERT, EncoderParts(lambda model, hidden: model.classifier(hidden)))

ARCHITECTURES = {
    "bert": Architecture(
        "BERT", _BERT, EncoderParts(lambda model, hidden: model.classifier(model.bert.pooler(hidden)))
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, name="XLM-R"),
    "distilbert": Architecture(
        "DistilBERT",
        # Its attention module projects before it returns, so a slice of that module's output is not a head.
        (Stack("transformer.layer", "attention.out_lin", "input"),),
        EncoderParts(
            lambda model, hidden: model.classifier(model.pre_classifier(hidden[:, 0]).relu()),
            query="attention.q_lin",
            key="attention.k_lin",
            value="attention.v_lin",
            projection="attention.out_lin",
            attention_norm="sa_layer_norm",
            up="ffn.lin1",
            activation="ffn.activation",
            down="ffn.lin2",
            output_norm="output_layer_norm",
        ),
    ),
    "deberta-v2": Architecture(
        "DeBERTa-v2 and v3",
        _BERT,
        EncoderParts(
            lambda model, hidden: model.classifier(model.pooler(hidden)),
            query="attention.self.query_proj",
            key="attention.self.key_proj",
            value="attention.self.value_proj",
            disentangled=True,
        ),
    ),
}
"""By the `model_type` of the model's config."""


def architecture_of(model_type: str) -> Architecture:
    if model_type not in ARCHITECTURES:
        raise UserError(
            f"The architecture {model_type!r} is not supported; these are: {', '.join(ARCHITECTURES)}. "
            "To add it, give it a row in ablation_hooks/hooks/architectures.py (see docs/architecture.md)."
        )
    return ARCHITECTURES[model_type]
