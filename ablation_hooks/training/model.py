"""The model to train: an encoder with a classifier for the task, whole or under LoRA."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig

from ablation_hooks.data.registry import TaskConfig
from ablation_hooks.digests import digest, tensor_digest
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.classifiers import pretrained_classifier
from ablation_hooks.modeling.labels import checkpoint_order
from ablation_hooks.modeling.loading import Loaded, load
from ablation_hooks.modeling.model_map import layers_path
from ablation_hooks.training.recipe import Recipe


@dataclass(frozen=True)
class Start:
    model: Any
    tokenizer: Any
    label_order: list[str]
    new_classifier: bool
    digest: str
    """Of the weights that the checkpoint had."""
    premises: dict[str, list[int]]
    """Those of the task's validation split that earlier training or pruning used, as in a record."""


def starting_point(recipe: Recipe, task: TaskConfig) -> Start:
    new_weights: set[str] = set()

    def read(source: str, is_adapter: bool) -> Any:
        if is_adapter:
            raise UserError(f"{recipe.model} is an adapter. Give --model its base, or a checkpoint with it merged in.")
        config = AutoConfig.from_pretrained(source)
        if config.is_encoder_decoder or type(config) not in MODEL_FOR_MASKED_LM_MAPPING:
            raise UserError(f"{recipe.model} is no encoder. Give --model one such as BERT, XLM-R or DeBERTa.")
        order = checkpoint_order(config, task) or task.labels
        config.id2label, config.label2id = dict(enumerate(order)), {name: place for place, name in enumerate(order)}
        config.problem_type = "single_label_classification"
        model, missing = pretrained_classifier(source, config, ignore_mismatched_sizes=True)
        new_weights.update(missing)
        return model

    loaded: Loaded = load(recipe.model, None, torch.device("cpu"), read)
    model = loaded.model
    known = digest([tensor_digest(value) for key, value in model.state_dict().items() if key not in new_weights])
    for module in model.modules():
        if isinstance(module, nn.Dropout) and recipe.dropout is not None:
            module.p = recipe.dropout
    was_classifier = any("ForSequence" in name for name in model.config.architectures or ()) or not new_weights
    order = list(model.config.id2label.values())
    model = model if recipe.full else _with_lora(model, recipe.rank, new_weights)
    earlier = loaded.training["premises"] if loaded.training and loaded.training["task"] == task.task else {}
    return Start(model, loaded.tokenizer, order, not was_classifier, known, earlier)


def _with_lora(model: Any, rank: int, new_weights: set[str]) -> Any:
    layers = layers_path(model)
    first_layer = model.base_model.get_submodule(layers)[0]
    linear = "|".join(re.escape(name) for name, each in first_layer.named_modules() if isinstance(each, nn.Linear))
    # What the checkpoint lacks, such as DeBERTa's pooler, would be drawn afresh at every load unless it is stored.
    whole = {key.rpartition(".")[0] for key in new_weights if "classifier" not in key}
    # A pruned layer may have no heads left, and so nothing to adapt in its attention.
    empty = [name for name, each in model.named_modules() if isinstance(each, nn.Linear) and not each.weight.numel()]
    lora = LoraConfig(
        task_type="SEQ_CLS",
        r=rank,
        lora_alpha=2 * rank,
        target_modules=rf".*\.{re.escape(layers)}\.\d+\.({linear})",
        exclude_modules=empty or None,
        modules_to_save=sorted(whole),
    )
    return get_peft_model(model, lora)
