"""Loading a sequence classifier or an adapter for one, and refusing a model that is none or was never trained."""

from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForSequenceClassification

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.adapters import has_own_classifier, is_classifier, stored_weights, with_adapter
from ablation_hooks.modeling.guards import running_no_code
from ablation_hooks.modeling.kinds import SEQUENCE_CLASSIFIER, adapter_kind, head_kind, problem_kind
from ablation_hooks.modeling.loading import Loaded, adopt, load, own_file
from ablation_hooks.modeling.plain import plain
from ablation_hooks.modeling.pretrained import config_of, hub_arguments, pretrained
from ablation_hooks.modeling.sites import unwrapped

_TRAIN_ONE = (
    "Give --model one that was fine-tuned on the task, as by `ablate finetune`; "
    "for a language model, --task lm-eval:NAME."
)
_IF_TRAINED_SINCE = "If you have fine-tuned it since, call its save_pretrained first."


def classifier_of(
    model: nn.Module | str | PathLike[str], tokenizer: Any, label_count: int, device: torch.device
) -> Loaded:
    if isinstance(model, str | PathLike):
        return load_classifier(fspath(model), tokenizer, label_count, device)
    return adopt_classifier(model, tokenizer, device)


def load_classifier(name: str, tokenizer: Any, label_count: int, device: torch.device) -> Loaded:
    inherited = False

    def read(source: str, is_adapter: bool) -> Any:
        nonlocal inherited
        model, inherited = read_classifier(name, source, is_adapter)
        return model

    loaded = load(name, tokenizer, device, read)
    # `ablate finetune` names an adapter's labels in its record.
    if loaded.training and loaded.base and len(loaded.training["label_order"]) == label_count:
        loaded.model.config.id2label = dict(enumerate(loaded.training["label_order"]))
        return loaded
    return replace(loaded, inherited_labels=inherited)


def adopt_classifier(model: nn.Module, tokenizer: Any, device: torch.device) -> Loaded:
    model = plain(model)
    inner = unwrapped(model)
    config, name = inner.config, inner.name_or_path or type(inner).__name__
    if (kind := head_kind(each.__name__ for each in type(inner).__mro__)) is None:
        raise UserError(f"{type(inner).__name__} is no classifier. Load it with AutoModelForSequenceClassification.")
    _refuse_other_kind(name, kind)
    replaced = has_own_classifier(model)
    base = _saved_config(inner.name_or_path) if replaced else None
    if base is None or (base.problem_type, base.num_labels) != (config.problem_type, config.num_labels):
        _refuse_other_kind(name, problem_kind(config))
    # Loading leaves `architectures` as the checkpoint had it, and saving brings it up to date.
    saved_as = head_kind(config.architectures)
    if config.architectures and saved_as != SEQUENCE_CLASSIFIER and not replaced:
        _refuse_other_kind(name, saved_as, f" {_IF_TRAINED_SINCE}")
        if looks_untrained(inner) or not _classifier_biases(inner):
            raise UserError(
                f"{name} has no trained classifier: it was saved as {config.architectures[0]}. {_IF_TRAINED_SINCE}"
            )
    inherited = base is not None and base.id2label == config.id2label
    return replace(adopt(model, tokenizer, device), inherited_labels=inherited)


def looks_untrained(model: Any) -> bool:
    """A classifier that transformers has added to a language model starts with biases of zero."""
    biases = _classifier_biases(model)
    return bool(biases) and not any(bias.is_meta or bias.any() for bias in biases)


def can_pad(loaded: Loaded) -> bool:
    """If not, give the model one example at a time: a decoder finds its last token by the config's padding id."""
    config, padding = loaded.model.config.get_text_config(), loaded.tokenizer.pad_token_id
    if padding is None or padding >= config.vocab_size:
        return False
    return padding == config.pad_token_id or not hasattr(loaded.model, "score")


def read_classifier(name: str, source: str, is_adapter: bool) -> tuple[Any, bool]:
    """The model, and whether its label names were written for another classifier than its own."""
    return _with_adapter(name, source) if is_adapter else (load_checkpoint(name, source), False)


def load_checkpoint(name: str, source: str) -> Any:
    config = config_of(source)
    _refuse_other_kind(name, head_kind(config.architectures))
    model, missing = pretrained_classifier(source, config)
    _refuse_untrained(name, missing)
    _refuse_other_kind(name, problem_kind(config))
    return model


def _with_adapter(name: str, source: str) -> tuple[Any, bool]:
    from peft import PeftConfig

    adapter = PeftConfig.from_pretrained(source, **hub_arguments(source))
    _refuse_other_kind(name, adapter_kind(adapter))
    base, stored = str(adapter.base_model_name_or_path), stored_weights(source)
    has_config = own_file(source, "config.json") is not None
    config = config_of(source if has_config else base)
    ends = ("classifier.weight", "score.weight", "out_proj.weight")
    outputs = [len(value) for key, value in stored.items() if is_classifier(key) and key.endswith(ends)]
    if outputs and config.num_labels != outputs[0]:
        config.num_labels = outputs[0]
    model, missing = pretrained_classifier(base, config, ignore_mismatched_sizes=True)
    _refuse_untrained(name, missing - stored.keys())
    model = with_adapter(model, source, adapter, stored)
    if not (replaced := has_own_classifier(model)):
        _refuse_other_kind(name, head_kind(config.architectures))
    elif not has_config:
        config.problem_type = None
    _refuse_other_kind(name, problem_kind(config))
    return model, replaced and not has_config


def pretrained_classifier(source: str, config: Any, **options: Any) -> tuple[Any, set[str]]:
    """The model, and the weights that the checkpoint did not have."""
    kind: Any = AutoModelForSequenceClassification
    if hasattr(config, "removed_heads"):
        # Our own copy of the code that a pruned model's folder carries.
        from ablation_hooks.modeling.modeling_pruned import CLASSES

        kind = CLASSES[config.model_type]
    model, report = pretrained(kind, source, config=config, **options)
    return model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def _classifier_biases(model: Any) -> list[nn.Parameter]:
    return [value for key, value in model.named_parameters() if is_classifier(key) and key.endswith("bias")]


def _saved_config(name: str) -> Any:
    with suppress(OSError, ValueError), running_no_code():
        return AutoConfig.from_pretrained(name, local_files_only=True) if name else None
    return None


def _refuse_other_kind(name: str, kind: str | None, more: str = "") -> None:
    if kind not in (None, SEQUENCE_CLASSIFIER):
        raise UserError(
            f"{name} is {kind}, but this task needs one label for each example. "
            f"Give --model a single-label sequence classifier.{more}"
        )


def _refuse_untrained(name: str, missing: set[str]) -> None:
    if missing:
        raise UserError(f"{name} has no trained classifier: {min(missing)} would be random. {_TRAIN_ONE}")
