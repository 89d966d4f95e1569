"""Loading a sequence classifier or an adapter for one, and refusing one that was never trained."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForSequenceClassification

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.architectures import architecture_of
from ablation_hooks.modeling.loading import Loaded, adopt, load
from ablation_hooks.modeling.sites import unwrapped

_TRAIN_ONE = (
    "Give --model one that was fine-tuned on the task, as by `ablate finetune`; "
    "for a language model, --task lm-eval:NAME."
)


def classifier_of(
    model: nn.Module | str | PathLike[str], tokenizer: Any, label_count: int, device: torch.device
) -> Loaded:
    if isinstance(model, str | PathLike):
        return load_classifier(fspath(model), tokenizer, label_count, device)
    return adopt_classifier(model, tokenizer, device)


def load_classifier(name: str, tokenizer: Any, label_count: int, device: torch.device) -> Loaded:
    def read(source: str, is_adapter: bool) -> Any:
        return _with_adapter(name, source, label_count) if is_adapter else load_checkpoint(name, source)

    loaded = load(name, tokenizer, device, read)
    # An adapter has no config of its own to name its labels.
    if loaded.training and loaded.base and len(loaded.training["label_order"]) == label_count:
        loaded.model.config.id2label = dict(enumerate(loaded.training["label_order"]))
    return loaded


def adopt_classifier(model: nn.Module, tokenizer: Any, device: torch.device) -> Loaded:
    inner = unwrapped(model)
    architecture_of(inner.config.model_type)
    if not isinstance(getattr(inner, "classifier", None), nn.Module) or "ForSequence" not in type(inner).__name__:
        raise UserError(f"{type(inner).__name__} is no classifier. Load it with AutoModelForSequenceClassification.")
    name = inner.name_or_path or type(inner).__name__
    saved_as = inner.config.architectures or [type(inner).__name__]
    if type(inner).__name__ not in saved_as and looks_untrained(inner):
        raise UserError(f"{name} has no trained classifier: it was saved as {saved_as[0]}. Fine-tune it on the task.")
    return adopt(model, tokenizer, device)


def looks_untrained(model: Any) -> bool:
    """A classifier that transformers has added to a language model starts with biases of zero."""
    biases = [value for key, value in model.named_parameters() if key.startswith("classifier") and key.endswith("bias")]
    return bool(biases) and not any(bias.any() for bias in biases)


def load_checkpoint(name: str, source: str) -> Any:
    model, missing = pretrained_classifier(source, AutoConfig.from_pretrained(source))
    _refuse_untrained(name, missing)
    return model


def _with_adapter(name: str, source: str, label_count: int) -> Any:
    from peft import PeftConfig, PeftModel, load_peft_weights

    base = str(PeftConfig.from_pretrained(source).base_model_name_or_path)
    config = AutoConfig.from_pretrained(source if Path(source, "config.json").exists() else base)
    if config.num_labels != label_count:
        config.num_labels = label_count
    model, missing = pretrained_classifier(base, config, ignore_mismatched_sizes=True)
    supplied = {key.removeprefix("base_model.model.") for key in load_peft_weights(source, device="cpu")}
    _refuse_untrained(name, missing - supplied)
    return PeftModel.from_pretrained(model, source, torch_device="cpu")


def pretrained_classifier(source: str, config: Any, **options: Any) -> tuple[Any, set[str]]:
    """The model, and the weights that the checkpoint did not have."""
    architecture_of(config.model_type)
    kind: Any = AutoModelForSequenceClassification
    if hasattr(config, "removed_heads"):
        # Our own copy of the code that a pruned model's folder carries.
        from ablation_hooks.modeling.modeling_pruned import CLASSES

        kind = CLASSES[config.model_type]
    model, report = kind.from_pretrained(
        source, config=config, dtype=torch.float32, output_loading_info=True, trust_remote_code=False, **options
    )
    return model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def _refuse_untrained(name: str, missing: set[str]) -> None:
    if missing:
        raise UserError(f"{name} has no trained classifier: {min(missing)} would be random. {_TRAIN_ONE}")
