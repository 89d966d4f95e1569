"""Putting a saved PEFT adapter on its base, and what the adapter has replaced there."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.pretrained import hub_arguments


def stored_weights(source: str) -> dict[str, Tensor]:
    """An adapter's tensors, by their names in the base model."""
    from peft import load_peft_weights

    return {
        key.removeprefix("base_model.model.").replace(".token_adapter.", ".").replace(".base_layer.", "."): value
        for key, value in load_peft_weights(source, device="cpu", **hub_arguments(source)).items()
    }


def with_adapter(model: Any, source: str, config: Any, stored: Mapping[str, Tensor]) -> Any:
    """`config` and `stored` are the adapter's. The base's vocabulary grows by the tokens that the adapter added."""
    from peft import PeftModel

    names = {module: name for name, module in model.named_modules()}
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    size = len(inputs.weight)
    tables = [key for key, value in model.named_parameters(remove_duplicate=False) if value is inputs.weight]
    saved = [len(stored[key]) for key in tables if key in stored]
    wanted = saved[0] if saved else _size_with_trained_tokens(config, size)
    if wanted != size:
        if outputs is not None and outputs.weight is not inputs.weight and f"{names[outputs]}.weight" not in stored:
            raise UserError(
                f"{source} adds tokens, but lacks the output layer for them. Save it with save_embedding_layers=True."
            )
        model.resize_token_embeddings(wanted, mean_resizing=False)
        if not saved:
            # The adapter overrides these rows, and random ones would change the fingerprint from load to load.
            model.get_input_embeddings().weight.detach()[size:] = 0
    return PeftModel.from_pretrained(model, source, torch_device="cpu", **hub_arguments(source))


def has_own_classifier(model: nn.Module) -> bool:
    """Whether an adapter has replaced the base's output layer by one with other weights."""
    for name, module in model.named_modules():
        if is_classifier(name.rpartition(".")[2]) and hasattr(module, "original_module"):
            for trained in module.modules_to_save.values():
                if not all(map(torch.equal, trained.parameters(), module.original_module.parameters())):
                    return True
    return False


def is_classifier(key: str) -> bool:
    """Whether a module or a weight of that name belongs to a sequence classifier's output layers."""
    return key.partition(".")[0] in ("classifier", "score", "classification_head")


def _size_with_trained_tokens(config: Any, size: int) -> int:
    indices = getattr(config, "trainable_token_indices", None) or []
    trained = {index for each in (indices.values() if isinstance(indices, dict) else [indices]) for index in each}
    while size in trained:
        size += 1
    return size
