"""Loading a model, or taking over the user's, in the one form that the commands work on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoTokenizer
from transformers.utils import cached_file
from transformers.utils.peft_utils import find_adapter_config_file

from ablation_hooks.bundled import bundled_models
from ablation_hooks.digests import digest, tensor_digest
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.guards import advice, base_of_adapter, http_status, running_no_code
from ablation_hooks.modeling.memory import fits_in_fp32, parameter_count, ranks_on_node, refuse_too_large
from ablation_hooks.modeling.plain import plain
from ablation_hooks.modeling.pretrained import (
    DTYPES,
    FP32_ONLY,
    LoadOptions,
    config_of,
    hub_arguments,
    load_options,
    loading_with,
)
from ablation_hooks.modeling.sites import evaluating, unwrapped
from ablation_hooks.modeling.weights import converted, dtype_of, is_quantised, is_spread, weight_digests
from ablation_hooks.runs.files import read_versioned
from ablation_hooks.runs.training_record import FILE_NAME, Record, read_record
from ablation_hooks.runtime.devices import device_of

PRUNED_FILE, PRUNED_FOLDER, PRUNED_FORMAT = "pruned.json", "model", 1


@dataclass(frozen=True)
class Loaded:
    model: Any
    """Without a wrapper, on the device. In fp32, unless a sweep's `LoadOptions` allow other weights."""
    tokenizer: Any
    name: str
    base: str | None
    """The checkpoint under an adapter."""
    fingerprints: dict[str, str]
    probe: list[float]
    """Some of its outputs on a fixed input."""
    training: Record | None = None
    inherited_labels: bool = False
    """Whether the label names are a base's, under an adapter that has its own classifier."""


def load(name: str, tokenizer: Any, device: torch.device, read: Callable[[str, bool], Any]) -> Loaded:
    """`name` is a checkpoint or a PEFT adapter: a folder, a hub name, or a bundled one. None of its code is run."""
    options = load_options()
    source = checkpoint = root = name if Path(name).is_dir() else str(bundled_models().get(name, name))
    if is_folder := Path(root).is_dir():
        if "revision" in options.model_args:
            raise UserError(f"{name} is a folder, which has no revisions. Leave that out of --model-args.")
        source = checkpoint = str(Path(root, options.model_args.get("subfolder", "")))
        if not Path(source).is_dir():
            raise UserError(f"{source} is no folder. Check the subfolder in --model-args.")
    if Path(source, PRUNED_FILE).is_file():
        read_versioned(Path(source, PRUNED_FILE), PRUNED_FORMAT, "a list of pruned heads", {"heads": list})
        source = checkpoint = str(Path(source, PRUNED_FOLDER))
    try:
        with running_no_code(), loading_with(options if is_folder else replace(options, source=source)):
            training = _training_record(source)
            if adapter := find_adapter_config_file(source, **hub_arguments(source)):
                checkpoint = base_of_adapter(name, adapter)
            settled = _settled(options, name, config_of(checkpoint), device)
            with loading_with(replace(settled, source=load_options().source)):
                model = read(source, bool(adapter))
            if tokenizer is None:
                tokenizer = _tokenizer(source, checkpoint if adapter else root)
    except UserError:
        raise
    except Exception as error:
        raise advice(name, checkpoint, is_folder, error) from error
    as_it_is = settled.device_map is not None
    return replace(_ready(model.eval(), tokenizer, name, None if as_it_is else device), training=training)


def adopt(model: nn.Module, tokenizer: Any, device: torch.device) -> Loaded:
    """Works on a copy wherever the user's model would have to change. One that is spread or quantised never does."""
    model, options = plain(model), load_options()
    inner = unwrapped(model)
    name, own = inner.name_or_path or type(inner).__name__, dtype_of(inner)
    if tokenizer is None:
        raise UserError("A loaded model needs its tokenizer: pass that as the second argument.")
    if options.device_map or options.model_args:
        raise UserError("device_map and model_args are for a model given by name. A loaded one is swept where it is.")
    training = _record_of_unchanged(inner) if model is inner else None
    if is_spread(inner) or is_quantised(inner):
        if options is FP32_ONLY or options.weights not in ("auto", own):
            cure = "Load it without that" if options is FP32_ONLY else "Leave out `weights` to sweep it as it is"
            raise UserError(f"{name} is quantised or has a device map, so cannot be made {options.weights}. {cure}.")
        return replace(_ready(model, tokenizer, name, None), training=training)
    if device.type == inner.device.type == "cuda" and not torch.distributed.is_initialized():
        device = inner.device
    weights = options.weights
    if weights == "auto":
        weights = "fp32" if fits_in_fp32(inner.num_parameters(), device, inner.get_memory_footprint()) else own
    # An adapter keeps its own dtype.
    dtypes = {each.dtype for each in inner.parameters()} if weights == "fp32" else {DTYPES[own]}
    will_merge = model is not inner and weights == "fp32"
    if will_merge or dtypes != {DTYPES[weights]} or inner.device != device:
        with _advising(name):
            model = converted(model, DTYPES[weights], torch.device("cpu") if will_merge else device)
    return replace(_ready(model, tokenizer, name, device), training=training)


def own_file(source: str, name: str) -> Path | None:
    """A file of a model's folder or of its repository on the hub, if it has one of that name."""
    try:
        path = cached_file(source, name, **hub_arguments(source))
    except OSError as error:
        if http_status(error) not in (None, 404):
            raise
        return None
    return Path(path) if path else None


def usable_length(model: Any, wanted: int) -> int:
    """In tokens: `wanted`, or fewer if the model has positions for no more."""
    return min(wanted, _position_count(model) or wanted)


def _position_count(model: Any) -> int | None:
    if not hasattr(model.base_model, "embeddings"):
        return getattr(model.config, "max_position_embeddings", None)
    positions = getattr(model.base_model.embeddings, "position_embeddings", None)
    if positions is None:
        return None
    # RoBERTa's positions start after its padding index.
    return len(positions.weight) - (0 if positions.padding_idx is None else positions.padding_idx + 1)


def _settled(options: LoadOptions, name: str, config: Any, device: torch.device) -> LoadOptions:
    """With `auto` decided. Refuses a model that will not fit."""
    if options.device_map and ranks_on_node() > 1:
        raise UserError("--device-map spreads one model over all the node's devices. Start one process on each node.")
    if getattr(config, "quantization_config", None):
        if options is FP32_ONLY:
            raise UserError(f"{name} is quantised, and this command needs plain weights. Give the original model.")
        return replace(options, device_map=options.device_map or {"": device})
    weights, parameters = options.weights, parameter_count(config)
    if weights == "auto":
        weights = "fp32" if fits_in_fp32(parameters, device) else "bf16"
    refuse_too_large(name, parameters, weights, device)
    return replace(options, weights=weights)


def _tokenizer(source: str, otherwise: str) -> Any:
    """An adapter may leave it to its base, and a subfolder to the folder above."""
    arguments = hub_arguments(source)
    if not own_file(source, "tokenizer_config.json"):
        source, arguments = otherwise, hub_arguments(otherwise) | {"subfolder": ""}
    return AutoTokenizer.from_pretrained(source, trust_remote_code=False, **arguments)


@contextmanager
def _advising(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise advice(name, name, True, error) from error


def _training_record(source: str) -> Record | None:
    record = read_record(path) if (path := own_file(source, FILE_NAME)) else None
    if record and not record["finished"]:
        raise UserError(f"The training in {source} is unfinished. Run the same `ablate finetune` again to go on.")
    return record


def _record_of_unchanged(model: Any) -> Record | None:
    """The record in the folder that a model was loaded from, unless its weights have changed since."""
    folder = Path(model.name_or_path)
    if not model.name_or_path or not (folder / FILE_NAME).is_file():
        return None
    saved = {tensor_digest(value) for path in folder.glob("model*.safetensors") for value in load_file(path).values()}
    if is_spread(model) or is_quantised(model):
        return None
    is_unchanged = saved and saved <= set(map(tensor_digest, model.state_dict().values()))
    return read_record(folder / FILE_NAME) if is_unchanged else None


def _ready(model: Any, tokenizer: Any, name: str, device: torch.device | None) -> Loaded:
    """Without a `device`, the model is left as it is."""
    inner = unwrapped(model)
    if converts := device is not None and dtype_of(inner) == "fp32":
        model.float()  # Its buffers.
    vocabulary = tokenizer.get_vocab()
    # From a folder without tokenizer files, transformers builds a tokenizer that knows no word.
    if vocabulary.keys() <= set(tokenizer.all_special_tokens):
        raise UserError(f"{name} has no tokenizer files. Save the model's tokenizer into the same folder.")
    # Gemma's tokenizer has a special token for images that its text models lack.
    size, special = inner.config.get_text_config().vocab_size, set(tokenizer.all_special_tokens)
    if max(index for token, index in vocabulary.items() if token not in special) >= size:
        raise UserError(
            f"The tokenizer has more tokens than {name} has embeddings ({size:,}). Use the tokenizer that it was "
            "trained with; if you added tokens, save the resized embeddings with the model."
        )
    probe = tokenizer("Ablate Élan, 头!", "İki ß.")
    fingerprints = {
        "weights": _weights_digest(model),
        "tokenizer": digest(sorted(vocabulary.items()), sorted(probe.items()), tokenizer.truncation_side),
    }
    base = None if model is inner else inner.name_or_path
    tokens = probe["input_ids"][:4] + probe["input_ids"][-4:]
    # BART's and T5's classifiers read the state at that token.
    if hasattr(inner, "classification_head") and inner.config.eos_token_id not in tokens:
        raise UserError(
            f"{name} classifies at the end-of-sequence token (id {inner.config.eos_token_id}), which the tokenizer "
            "does not add to a text. Use the tokenizer that the model was trained with."
        )
    with _advising(name):
        if model is not inner:
            model = _merged(model.cpu(), tokens) if converts else _unmerged(model, tokens)
        if device is not None:
            model = model.to(device)
    logits = _logits(model, tokens).flatten()[-16:].nan_to_num(0, 0, 0)
    return Loaded(model, tokenizer, name, base, fingerprints, logits.tolist())


@torch.no_grad()
def _logits(model: Any, tokens: list[int]) -> Tensor:
    inputs = {"input_ids": torch.tensor([tokens], device=device_of(unwrapped(model)))}
    if unwrapped(model).config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    with evaluating(model):
        return model(**inputs, return_dict=True)[0]


def _weights_digest(model: nn.Module) -> str:
    """Taken before an adapter is merged, since that rounds differently from machine to machine."""
    # PEFT keeps the random classifier that its own replaces.
    weights = [(key, own) for key, own in weight_digests(model) if ".original_module." not in key]
    if (inner := unwrapped(model)).base_model is inner:
        # A bare encoder that is loaded from a masked LM has a random pooler.
        weights = [(key, own) for key, own in weights if "pooler." not in key]
    adapters = [(each.scaling, each.active_adapters) for each in model.modules() if hasattr(each, "lora_A")]
    config = unwrapped(model).config
    shape = [getattr(config, key, None) for key in ("model_type", "num_attention_heads", "hidden_act", "activation")]
    return digest(sorted(weights), adapters, shape)


def _unmerged(model: Any, tokens: list[int]) -> Any:
    """The model inside PEFT's, with the adapter's layers in it. Merging would round much of the adapter away."""
    inner = unwrapped(model)
    before, after = (_logits(each, tokens).float() for each in (model, inner))
    if before.shape != after.shape or not torch.allclose(before, after, atol=1e-3, rtol=1e-3):
        raise UserError(f"{type(model).__name__} changes the model's input or output. Pass the model itself, or LoRA.")
    return inner


@torch.no_grad()
def _merged(model: Any, tokens: list[int]) -> Any:
    if not hasattr(model, "merge_and_unload"):
        raise UserError(f"{type(model).__name__} cannot be merged into one model. Pass the model itself, or LoRA.")
    before = _logits(model, tokens)
    merged = model.merge_and_unload().eval()
    after = _logits(merged, tokens)
    if not torch.allclose(before, after, atol=1e-3, rtol=1e-3):
        raise UserError("Merging the adapter changes the model's output. Enable it, or merge it yourself first.")
    return merged
