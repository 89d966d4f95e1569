"""Whether a model fits the memory, and in which precision."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from transformers import MODEL_MAPPING, AutoModel

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.pretrained import DTYPES, FP32_ONLY, load_options

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# In fp32, the fast products keep a bf16 copy of the weights, and the activations need room too.
_BYTES_TO_SWEEP_IN_FP32 = 7


class _Memory(NamedTuple):
    name: str
    size: int
    copies: int
    """Each process that uses it loads its own."""
    holds_activations: bool


def parameter_count(config: Any) -> int:
    """Without building the model. Zero where that cannot be told."""
    if type(config) not in MODEL_MAPPING:
        return 0
    with torch.device("meta"):
        model = AutoModel.from_config(config, trust_remote_code=False)
    text, is_tied = config.get_text_config(), getattr(config, "tie_word_embeddings", True)
    return model.num_parameters() + (0 if is_tied else text.vocab_size * text.hidden_size)


def fits_in_fp32(parameters: int, device: torch.device, held: int = 0) -> bool:
    """Beside `held` bytes. It goes by the memory's size and not by what is free, so that all processes agree."""
    return all(
        own.copies * (held + parameters * (_BYTES_TO_SWEEP_IN_FP32 if own.holds_activations else 4)) <= own.size
        for own in _memories(device)
    )


def refuse_too_large(name: str, parameters: int, weights: str, device: torch.device) -> None:
    """Before any weight is fetched or read: Linux kills a process that outgrows the memory, without a word."""
    options, needed = load_options(), parameters * DTYPES[weights].itemsize
    memories = list(_memories(device))
    if options.device_map and device.type == "cuda":
        memories = [_Memory("memory on the GPUs and the machine", memories[0].size + _machine(), 1, True)]
    for own in () if "offload_folder" in options.model_args else memories:
        if needed * own.copies > own.size:
            cures = ["start fewer processes"] * (own.copies > 1)
            if options is not FP32_ONLY:
                cures += ["give --weights bf16"] * (weights == "fp32")
                cures += ["give --device-map auto"] * (own.name == "memory on the GPU")
            cure = ", ".join([*cures, "choose a smaller model"])
            each = f" in each of {own.copies} processes" * (own.copies > 1)
            raise UserError(
                f"{name} needs {needed / 1e9:,.1f} GB in {weights}{each}, and there are {own.size / 1e9:,.1f} GB of "
                f"{own.name}. {cure.capitalize()}, or a larger machine."
            )


def ranks_on_node() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _memories(device: torch.device) -> Iterator[_Memory]:
    ranks, is_gpu = ranks_on_node(), device.type == "cuda"
    if is_gpu and load_options().device_map:
        sizes = (torch.cuda.get_device_properties(each).total_memory for each in range(torch.cuda.device_count()))
        yield _Memory("memory on the GPUs", sum(sizes), 1, True)
        return
    if is_gpu:
        size = torch.cuda.get_device_properties(device).total_memory
        yield _Memory("memory on the GPU", size, -(-ranks // torch.cuda.device_count()), True)
    yield _Memory("memory", _machine(), ranks, not is_gpu)


def _machine() -> int:
    machine = psutil.virtual_memory().total + psutil.swap_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(machine, int(limit)) if limit.isdigit() else machine
