"""What may go wrong in opening a model: code in its folder, no network, too little memory."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from transformers import dynamic_module_utils

from ablation_hooks.errors import UserError, one_line


@contextmanager
def running_no_code() -> Iterator[None]:
    """Where transformers would ask whether to run a folder's code, it refuses instead, whoever calls it."""
    seconds, dynamic_module_utils.TIME_OUT_REMOTE_CODE = dynamic_module_utils.TIME_OUT_REMOTE_CODE, 0
    try:
        yield
    finally:
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = seconds


def base_of_adapter(name: str, config_file: str) -> str:
    config = json.loads(Path(config_file).read_bytes())
    if config.get("megatron_config"):
        raise UserError(f"{name} has a megatron_config, for which peft would import a module it names. Remove it.")
    return str(config["base_model_name_or_path"])


def advice(name: str, checkpoint: str, is_folder: bool, error: BaseException) -> UserError:
    """For whatever stopped the loading. `checkpoint` is the model itself, or an adapter's base."""
    causes = list(_causes(error))
    if any(isinstance(each, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(each) for each in causes):
        return UserError(
            f"{name} does not fit the memory. Free the device, start fewer processes, or take a smaller model. A sweep "
            "can also take --weights bf16 and --device-map auto."
        )
    if any(isinstance(each, pickle.UnpicklingError) for each in causes):
        return UserError(
            f"The weights of {name} are a pickle that holds more than tensors, or is damaged. Opening it could run "
            "code. Use a copy in safetensors."
        )
    if "trust_remote_code" in str(error):
        return UserError(
            f"{name} needs code of its own to load, which is never run here. If you trust it, load it yourself with "
            "trust_remote_code=True, and pass the model and its tokenizer to the Python function."
        )
    what = f"{checkpoint!r}, the base of the adapter {name}" if checkpoint != name and is_folder else repr(name)
    if checkpoint != name and not is_folder:
        what += f", or its base {checkpoint!r}"
    status = http_status(error)
    if any(isinstance(each, RevisionNotFoundError) for each in causes):
        return UserError(f"Cannot load the model {what}: it has no such revision. Check --model-args.")
    if any(isinstance(each, RepositoryNotFoundError) and not isinstance(each, GatedRepoError) for each in causes):
        return UserError(
            f"Cannot load the model {what}: it is no folder, and the hub shows no model of that name. Check the name. "
            "A private model needs `hf auth login`."
        )
    if status in (401, 403):
        return UserError(
            f"Cannot load the model {what}: it is gated or private, and the hub refused access ({status}). Accept its "
            "terms on its page, and give `hf auth login` or HF_TOKEN a token that may read it."
        )
    if status is None and any(isinstance(each, LocalEntryNotFoundError | OfflineModeIsEnabled) for each in causes):
        return UserError(
            f"Cannot load the model {checkpoint!r}: it is no folder, it is not in the cache, and the hub cannot be "
            f"reached. Check the name and the network, or run `hf download {checkpoint}` where there is one, and "
            "copy the cache (HF_HOME)."
        )
    cause = one_line(error).rstrip(".")
    if is_folder and Path(checkpoint).is_dir():
        cure = "" if Path(checkpoint, "config.json").exists() else " Give --model a folder from save_pretrained."
        return UserError(f"Cannot load a model from {name}: {cause}.{cure}")
    if any(isinstance(each, HFValidationError) for each in causes):
        return UserError(f"Cannot load the model {what}: it is no folder, and no name on the hub. Check the path.")
    if status and status != 404:
        return UserError(f"Cannot load the model {what}: the hub answered with the error {status}. Try again later.")
    return UserError(f"Cannot load the model {what}: {cause}.")


def http_status(error: BaseException) -> int | None:
    """Of the hub's answer that led to the error, if one did."""
    return next((each.response.status_code for each in _causes(error) if isinstance(each, HfHubHTTPError)), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
