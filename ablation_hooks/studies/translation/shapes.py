"""New models of any depth, on transformers' own classes, and the vocabulary that they share."""

from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForSeq2SeqLM, GenerationConfig, PreTrainedModel, PreTrainedTokenizerFast

from ablation_hooks.data.bitext import Bitext
from ablation_hooks.runs.store import Arrays
from ablation_hooks.studies.translation.options import DepthOptions, Shape

_PAD, _END, _START = _SPECIAL = "<pad>", "</s>", "<s>"
_IDS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "decoder_start_token_id": 2}


def learned_vocabulary(pairs: Bitext, size: int) -> Arrays:
    """BPE on bytes, so that no text is unknown and a translation needs no detokenizer. As the bytes of its JSON."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=True), decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"$A {_END}", special_tokens=[(_END, _IDS["eos_token_id"])]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=list(_SPECIAL), initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*pairs.sources, *pairs.targets], trainer)
    return {"json": np.frombuffer(tokenizer.to_str().encode(), np.uint8)}


def tokenizer_of(vocabulary: Arrays) -> Any:
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(vocabulary["json"].tobytes().decode()),
        pad_token=_PAD,
        eos_token=_END,
        bos_token=_START,
        clean_up_tokenization_spaces=False,
    )


def config_of(options: DepthOptions, shape: Shape, vocabulary: int) -> Any:
    width, heads = options.width, options.attention_heads
    own: dict[str, Any]
    if options.architecture == "t5":
        own = {"num_layers": shape.encoder, "num_decoder_layers": shape.decoder, "num_heads": heads}
        own |= {"d_kv": width // heads, "d_ff": 4 * width, "dropout_rate": options.dropout}
    else:
        own = {
            "activation_function": "relu",
            "dropout": options.dropout,
            "attention_dropout": 0.0,
            "scale_embedding": True,
            # Scaled, the embeddings then start about as large as the sines of their positions, at any width.
            "init_std": (0.4 / width) ** 0.5,
            "max_position_embeddings": 2 * options.max_length,
        }
        for stack, layers in shape._asdict().items():
            own |= {f"{stack}_layers": layers, f"{stack}_attention_heads": heads, f"{stack}_ffn_dim": 4 * width}
            own[f"{stack}_layerdrop"] = 0.0
    return AutoConfig.for_model(options.architecture, vocab_size=vocabulary, d_model=width, **own, **_IDS)


def new_model(config: Any, device: torch.device) -> Any:
    """The weights are drawn on the CPU, whose random numbers are the same in every process."""
    # On a CPU and for sentences, the fused attention trains more slowly than the plain one.
    model = AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager" if device.type == "cpu" else None)
    # Marian's and BART's own would force another vocabulary's last token.
    model.generation_config = GenerationConfig(**_IDS)
    return model.to(device)


def parameter_count(model: PreTrainedModel) -> int:
    """Tied embeddings count once. Marian's sines are stored as parameters, but are not learned."""
    fixed = {
        id(each) for module in model.modules() if "Sinusoidal" in type(module).__name__ for each in module.parameters()
    }
    return sum(each.numel() for each in model.parameters() if id(each) not in fixed)
