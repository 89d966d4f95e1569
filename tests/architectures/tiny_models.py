"""Tiny random language models, and weight surgery that shares no code with the package."""

import copy
import re
from functools import cache

import torch
from tiny import demo_rows
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    PreTrainedTokenizerFast,
)

LAYERS, HEADS, WIDTH, VOCABULARY = 3, 4, 32, 400
DECODER_LAYERS, DECODER_HEADS = 2, 2

_PLAIN = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
# Fewer key/value heads than heads, and a d_head that is not width / heads.
_LLAMA = {**_PLAIN, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 6}
_T5 = {"d_model": WIDTH, "d_kv": 6, "d_ff": 48, "num_heads": HEADS, "num_layers": LAYERS}
_T5 |= {"num_decoder_layers": DECODER_LAYERS, "decoder_start_token_id": 0}
_BART = {"d_model": WIDTH, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "decoder_start_token_id": 1}
_BART |= {"encoder_layers": LAYERS, "encoder_attention_heads": HEADS, "forced_eos_token_id": None}
_BART |= {"decoder_layers": DECODER_LAYERS, "decoder_attention_heads": DECODER_HEADS}
_GEMMA3 = {**_LLAMA, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}

CAUSAL = {
    "gpt2": _PLAIN,
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "gemma": _LLAMA,
    "gemma2": {**_LLAMA, "final_logit_softcapping": 3.0},
    "gemma3_text": _GEMMA3,
    "gemma3": {
        "text_config": {**_GEMMA3, "vocab_size": VOCABULARY},
        "vision_config": {**_VISION, "image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "gpt_neox": {**_PLAIN, "intermediate_size": 48},
    "bloom": _PLAIN,
    "xglm": {**_PLAIN, "ffn_dim": 48},
}
SEQ2SEQ = {"t5": _T5, "mt5": _T5, "bart": _BART, "marian": _BART, "m2m_100": _BART}
ENCODERS = {"modernbert": {**_PLAIN, "intermediate_size": 48, "cls_token_id": 1, "sep_token_id": 1}}
_OTHERS = {
    "opt": {**_PLAIN, "ffn_dim": 48, "word_embed_proj_dim": WIDTH},
    "granite": {**_PLAIN, "intermediate_size": 48, "logits_scaling": 4.0},
    "olmo": {**_PLAIN, "intermediate_size": 48},
    "mbart": _BART,
}

_SELF = r"(?:attn\.(?:c_proj|Wo|o_proj|out_proj)|attention\.dense|SelfAttention\.o)"
_PROJECTIONS = {
    "": r"(?!.*vision).*\b(?:h|layers)\.{}\.(?:self_)?" + _SELF,
    "enc": r".*encoder\.\w+\.{}\.(?:self_|layer\.0\.)" + _SELF,
    "dec": r".*decoder\.\w+\.{}\.(?:self_|layer\.0\.)" + _SELF,
    "cross": r".*decoder\.\w+\.{}\.(?:encoder_attn\.out_proj|layer\.1\.EncDecAttention\.o)",
}


@cache
def _trained():
    texts = [row[name] for code in ("en", "de") for row in demo_rows(code) for name in ("premise", "hypothesis")]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=["<pad>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


def tokenizer():
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(_trained()), pad_token="<pad>", eos_token="</s>")


def language_model(model_type, auto=None, **options):
    """Every parameter is random: the zero biases and unit gains of a new model would hide mistakes."""
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    shape = copy.deepcopy((CAUSAL | SEQ2SEQ | ENCODERS | _OTHERS)[model_type])
    config = AutoConfig.for_model(model_type, **tokens | shape | options)
    usual = AutoModelForMaskedLM if model_type in ENCODERS else AutoModelForCausalLM
    torch.manual_seed(0)
    model = (auto or (AutoModelForSeq2SeqLM if config.is_encoder_decoder else usual)).from_config(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_gain = parameter.dim() == 1 and name.endswith("weight")
            if parameter.requires_grad:
                parameter.normal_(float(is_gain), WIDTH**-0.5 if parameter.dim() == 2 else 0.1)
    return model


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def operated(model, heads, factor=0.0):
    """A copy in which the heads of `L1H2+enc:L0H1` have their share of the output projection scaled."""
    model = copy.deepcopy(model)
    for stack, layer, head in re.findall(r"(?:(\w+):)?L(\d+)H(\d+)", heads):
        pattern = _PROJECTIONS[stack].format(layer)
        (projection,) = (module for name, module in model.named_modules() if re.fullmatch(pattern, name))
        by_input = projection.weight.data.T if isinstance(projection, torch.nn.Linear) else projection.weight.data
        config = model.config if model.config.is_encoder_decoder else model.config.get_text_config()
        count = config.num_attention_heads
        if stack in ("dec", "cross"):
            count = getattr(config, "decoder_attention_heads", count)
        size = len(by_input) // count
        by_input[int(head) * size : (int(head) + 1) * size] *= factor
    return model
