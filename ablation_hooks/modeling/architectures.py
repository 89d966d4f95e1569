"""Rows that say where an architecture's heads lie. They override discovery, which serves every other model."""

from dataclasses import dataclass, replace
from typing import Literal

from ablation_hooks.errors import UserError, unknown
from ablation_hooks.plugins import catalogue


@dataclass(frozen=True)
class Stack:
    """A list of layers, and the module in each whose input or first output is `[batch, position, heads * d_head]`."""

    layers: str
    site: str
    side: Literal["input", "output"]
    name: str = ""
    head_count: str = "num_attention_heads"
    """The config's attribute. It counts query heads, which are the heads under grouped-query attention too."""


@dataclass(frozen=True)
class EncoderParts:
    """The modules of a post-norm encoder layer, for the fused executor."""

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
    """A row of the table. Without `parts`, a built-in one is swept by the generic executor."""

    name: str
    stacks: tuple[Stack, ...]
    parts: EncoderParts | None = None
    branches: bool = False
    """Whether a causal model can take choices with a common start as one tree, under our mask and positions."""


def _causal(name: str, layers: str, projection: str, head_count: str = "num_attention_heads") -> Architecture:
    return Architecture(name, (Stack(layers, projection, "input", head_count=head_count),), branches=True)


_LLAMA = _causal("Llama", "layers", "self_attn.o_proj")
_T5 = (
    Stack("encoder.block", "layer.0.SelfAttention.o", "input", "enc", "num_heads"),
    Stack("decoder.block", "layer.0.SelfAttention.o", "input", "dec", "num_heads"),
    Stack("decoder.block", "layer.1.EncDecAttention.o", "input", "cross", "num_heads"),
)
_BART = (
    Stack("encoder.layers", "self_attn.out_proj", "input", "enc", "encoder_attention_heads"),
    Stack("decoder.layers", "self_attn.out_proj", "input", "dec", "decoder_attention_heads"),
    Stack("decoder.layers", "encoder_attn.out_proj", "input", "cross", "decoder_attention_heads"),
)
_BERT = (Stack("encoder.layer", "attention.self", "output"),)
_ROBERTA = Architecture("RoBERTa", _BERT, EncoderParts())

BUILT_IN = {
    "bert": Architecture("BERT", _BERT, EncoderParts()),
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, name="XLM-R"),
    "distilbert": Architecture(
        "DistilBERT",
        # Its attention module projects before it returns, so a slice of that module's output is not a head.
        (Stack("transformer.layer", "attention.out_lin", "input"),),
        EncoderParts(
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
            query="attention.self.query_proj",
            key="attention.self.key_proj",
            value="attention.self.value_proj",
            disentangled=True,
        ),
    ),
    "modernbert": Architecture("ModernBERT", (Stack("layers", "attn.Wo", "input"),)),
    "gpt2": _causal("GPT-2", "h", "attn.c_proj"),
    "llama": _LLAMA,
    "mistral": replace(_LLAMA, name="Mistral"),
    "qwen2": replace(_LLAMA, name="Qwen2"),
    "qwen3": replace(_LLAMA, name="Qwen3"),
    "gemma": replace(_LLAMA, name="Gemma"),
    "gemma2": replace(_LLAMA, name="Gemma 2"),
    "gemma3_text": replace(_LLAMA, name="Gemma 3"),
    "gemma3": _causal(
        "Gemma 3 with vision", "language_model.layers", "self_attn.o_proj", "text_config.num_attention_heads"
    ),
    "gpt_neox": _causal("GPT-NeoX", "layers", "attention.dense"),
    "bloom": replace(_causal("BLOOM", "h", "self_attention.dense"), branches=False),  # It takes no positions.
    "xglm": _causal("XGLM", "layers", "self_attn.out_proj"),
    "t5": Architecture("T5", _T5),
    "mt5": Architecture("mT5", _T5),
    "bart": Architecture("BART", _BART),
    "marian": Architecture("Marian", _BART),
    "m2m_100": Architecture("M2M100", _BART),
}
"""By the `model_type` of the model's config."""
ARCHITECTURES = dict(BUILT_IN)
"""With those that plugins add."""


def register_architecture(
    model_type: str, *, like: str | None = None, layers: str | None = None, projection: str | None = None
) -> None:
    """Say where the heads lie in models whose config has this `model_type`. The row is checked when it is first used.

    Either it has the module names of a known one, `like="llama"`; or `layers` is the path from `model.base_model` to
    its list of layers, and `projection` the path from a layer to its attention's output projection.
    """
    if like and not layers and not projection:
        if like not in ARCHITECTURES:
            raise unknown("architecture", like, ARCHITECTURES)
        row = Architecture(model_type, ARCHITECTURES[like].stacks)
    elif layers and projection and not like:
        row = Architecture(model_type, (Stack(layers, projection, "input"),))
    else:
        raise UserError('register_architecture takes either like="llama", or both layers= and projection=.')
    # An equal row is let pass, so that a plugin outlives the release that builds its architecture in.
    if ARCHITECTURES.setdefault(model_type, row).stacks != row.stacks:
        raise UserError(f"The architecture {model_type!r} already has a row, with other modules. Keep one of the two.")


def row_of(model_type: str) -> Architecture | None:
    """Looks in `./plugins` and entry points, whose code it must run, only for a type that is not at hand."""
    if model_type not in ARCHITECTURES:
        catalogue()
    return ARCHITECTURES.get(model_type)


def architecture_of(model_type: str) -> Architecture:
    """For its name. One that is discovered has no stacks here, and is named by its type."""
    return ARCHITECTURES.get(model_type) or Architecture(model_type, ())
