"""Loading a model of any kind, for a task of the user's."""

from functools import partial
from os import PathLike, fspath
from typing import Any

import torch
import transformers
from torch import nn

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.adapters import stored_weights, with_adapter
from ablation_hooks.modeling.classifiers import read_classifier
from ablation_hooks.modeling.kinds import SEQUENCE_CLASSIFIER, adapter_kind
from ablation_hooks.modeling.loading import Loaded, adopt, load, own_file
from ablation_hooks.modeling.pretrained import config_of, hub_arguments, pretrained

_BY_TASK_TYPE = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}


def model_of(model: nn.Module | str | PathLike[str], tokenizer: Any, device: torch.device, auto: Any = None) -> Loaded:
    """A name is loaded by the class `auto`, or else by the one that it was saved from."""
    if isinstance(model, str | PathLike):
        return load(fspath(model), tokenizer, device, partial(_read, fspath(model), auto))
    return adopt(model, tokenizer, device)


def _read(name: str, auto: Any, source: str, is_adapter: bool) -> Any:
    if not is_adapter:
        config = config_of(source)
        return (
            read_classifier(name, source, False)[0]
            if hasattr(config, "removed_heads")
            else _whole(source, config, auto)
        )
    from peft import PeftConfig

    adapter, stored = PeftConfig.from_pretrained(source, **hub_arguments(source)), stored_weights(source)
    if adapter_kind(adapter) == SEQUENCE_CLASSIFIER and auto is None:
        return read_classifier(name, source, True)[0]
    base = str(adapter.base_model_name_or_path)
    config = config_of(source if own_file(source, "config.json") else base)
    if "classifier.weight" in stored and config.num_labels != len(stored["classifier.weight"]):
        config.num_labels = len(stored["classifier.weight"])
    saved_from = _BY_TASK_TYPE.get(adapter.task_type or "") or (adapter.auto_mapping or {}).get("base_model_class", "")
    model = _whole(base, config, auto or getattr(transformers, saved_from, None), set(stored))
    return with_adapter(model, source, adapter, stored)


def _whole(source: str, config: Any, auto: Any, supplied: Any = ()) -> Any:
    auto = auto or getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
    if type(config) not in getattr(auto, "_model_mapping", [type(config)]):
        raise UserError(f"{source} is a {config.model_type} model, which {auto.__name__} cannot load. Name another.")
    model, report = pretrained(auto, source, config=config, ignore_mismatched_sizes=True)
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])} - set(supplied)
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None  # Then `pooler_output` is None, and not random.
    elif missing:
        raise UserError(f"{source} is no whole {type(model).__name__}: {min(missing)} would be random. Name another.")
    return model
