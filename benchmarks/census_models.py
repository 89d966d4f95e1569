"""A tiny random model of any type in transformers, made by shrinking its default config."""

import copy
import re
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

MAPPINGS = {
    "causal": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "masked": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "seq2seq": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
_MOST_PARAMETERS, _LAYERS, _WIDTH, _VOCABULARY = 8_000_000, 4, 64, 400

_DEPTH = r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth|num_blocks"
# The first pattern that matches a setting's whole name gives its value.
_SMALL = {
    r".*vocab_size.*(?<!type_vocab_size)": _VOCABULARY,
    r"(hidden|embed|embedding|input_embedding|output_embedding)_(size|dim)|d_model|n_embd|dim|emb_dim": _WIDTH,
    r"word_embed_proj_dim|lru_width|cross_attention_hidden_size|pooler_hidden_size": _WIDTH,
    r".*(intermediate|ffn|ff|expert|moe)_(hidden_)?(size|dim)(_mlp)?|d_ff|dff|d_inner|n_inner|dim_ff": 32,
    r"(swa_|global_)?num_(global_)?(key_value|kv)_heads|kv_n_heads": 2,
    r"mamba_(n|num)_heads|n_mamba_heads": 8,
    r"(\w+_)?(n|num)_(\w+_)?heads?|(en|de)coder_attention_heads": 4,
    r"qk_(rope|nope)_head_dim|rotary_dim": 8,
    r"(\w+_)?head_(dim|size)|d_kv|d_head|dim_head|kv_channels|mamba_d_head|mamba_headdim": 16,
    r"(\w+_)?lora_rank|hidden_size_per_layer_input": 16,
    r"(mamba_d|ssm)_state(_size)?|state_size|mamba_chunk_size|chunk_size": 16,
    r"(n|num|moe_num|zero)_(local_|routed_)?experts?(_num)?": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts|experts_per_token": 2,
    r"n_groups?|topk_group|mamba_n_groups|num_expert_groups?|first_k_dense_replace|num_dense_layers": 1,
    r"mamba_d_ssm": 2 * _WIDTH,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
}
_LATENT = {"num_key_value_heads": 4, "head_dim": 8}
_HYBRID = ["linear_attention", "hybrid"] * 2
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_budget": 16}
# Defaults that are missing, that constrain each other, or that would leave out the attention or a shared expert.
_SPECIAL: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "esm": {"vocab_size": _VOCABULARY, "pad_token_id": 1, "mask_token_id": 2},
    "esmc": {"num_key_value_heads": 4},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "granitemoeshared": {"shared_intermediate_size": 32},
    "hrm_text": {"num_layers_per_stack": 2, "H_cycles": 2, "L_cycles": 1, "num_hidden_layers": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_layers": None, "kv_source_layers": None, "index_num_heads": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "nemotron": {"num_key_value_heads": 2},
    "reformer": {"axial_pos_embds_dim": [32, 32]},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": _HYBRID, "attention_hidden_size": None, "attention_head_dim": None},
    "zamba2": {"layers_block_type": _HYBRID, "attention_hidden_size": 128, "attention_head_dim": 32},
    "zaya": {"num_experts_per_tok": 1},
    **{name: {"head_dim": 16} for name in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    **dict.fromkeys(("qwen4_exp", "qwen4_exp_text"), _INDEXER | {"indexer_compress_ratio": 2}),
}


@torch.no_grad()
def tiny_model(kind: str, model_type: str) -> Any:
    """Tries a few layers, then the type's own number of them."""
    model_class = getattr(transformers, MAPPINGS[kind][model_type])
    config_class, errors = transformers.CONFIG_MAPPING[model_type], []
    for layers, keeps_lists in ((_LAYERS, True), (_LAYERS, False), (None, True)):
        try:
            settings = _shrunk(config_class().to_dict(), layers, keeps_lists)
            own = settings.get("text_config") or settings
            own |= copy.deepcopy(_SPECIAL.get(model_type, {}))
            if kind == "causal" and "is_decoder" in settings:
                settings["is_decoder"] = True
            config = config_class.from_dict(settings)
            if model_class.config_class is not config_class and "text_config" in settings:
                config = config.get_text_config()
            return _built(model_class, config)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def tiny_tokenizer() -> Any:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "word"]
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})


def inputs_for(model: Any) -> dict[str, Any]:
    ids = torch.randint(10, 100, (3, 8), generator=torch.Generator().manual_seed(0))
    targets = {"decoder_input_ids": ids[:, 2:].flip(1)} if model.config.is_encoder_decoder else {}
    cache = {"use_cache": False} if getattr(model.config.get_text_config(), "use_cache", False) else {}
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), **targets, **cache}


def _built(model_class: Any, config: Any) -> Any:
    with torch.device("meta"):
        size = sum(each.numel() for each in model_class(copy.deepcopy(config)).parameters())
    if size > _MOST_PARAMETERS:
        raise ValueError(f"it still has {size:,} parameters")
    torch.manual_seed(0)
    model = model_class(config).eval()
    # The zero biases, zero projections and unit gains of a new model would hide mistakes.
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, _WIDTH**-0.5)
        elif parameter.is_floating_point():
            parameter.add_(torch.randn_like(parameter), alpha=0.1 if "A_log" not in name else 0)
    if model(**inputs_for(model)).logits.isnan().any():
        raise ValueError("its logits are NaN")
    return model


def _shrunk(settings: dict[str, Any], layers: int | None, keeps_lists: bool) -> dict[str, Any]:
    depths = [value for name, value in settings.items() if re.fullmatch(_DEPTH, name) and isinstance(value, int)]
    result = {}
    for name, value in settings.items():
        small = next((size for pattern, size in _SMALL.items() if re.fullmatch(pattern, name)), None)
        if name == "per_layer_config" and layers:
            value = {key: _shrunk(own, layers, keeps_lists) for key, own in value.items() if int(key) < layers}
        elif isinstance(value, dict) and name.endswith(("config", "encoder", "decoder")):
            is_text = name.startswith(("text", "encoder", "decoder", "attn", "ffn"))
            value = _shrunk(value, layers if is_text else 1, keeps_lists)
        elif isinstance(value, list) and layers and len(value) > layers and (len(value) in depths or "layer" in name):
            if not keeps_lists:
                continue
            value = [small] * layers if small else _of_each_kind(value, layers)
        elif isinstance(value, int) and not isinstance(value, bool):
            if re.fullmatch(_DEPTH, name):
                value = layers or value
            elif re.search(r"token_(id|index)$", name):
                value = value if value < 10 else 100 + value % 28
            elif small is not None and value:
                value = small
        result[name] = value
    if settings.get("kv_lora_rank"):  # Latent attention has no groups, and rotates only a part of each head.
        result |= {name: size for name, size in _LATENT.items() if name in settings}
    return result


def _of_each_kind(by_layer: list[Any], layers: int) -> list[Any]:
    """A hybrid keeps its kinds of layer."""
    missing = [each for each in by_layer if each not in by_layer[:layers] and isinstance(each, str)]
    return by_layer[: layers - 1] + missing[:1] if missing else by_layer[:layers]
