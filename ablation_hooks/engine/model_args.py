"""`--model-args`: which arguments may reach `from_pretrained`. Needs no torch."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from ablation_hooks.errors import UserError

_TEXTS = ("revision", "subfolder", "variant", "cache_dir", "offload_folder")
_SWITCHES = ("local_files_only", "use_safetensors", "offload_buffers")
_KERNELS = ("attn_implementation", "experts_implementation")
# A list of what is allowed, since several others would run code: a folder's, a pickle's, or a kernel's from the hub.
_ALLOWED = (*_TEXTS, *_SWITCHES, *_KERNELS, "max_memory")
_CURES = {
    "dtype": "Give --weights.",
    "torch_dtype": "Give --weights.",
    "device_map": "Give --device-map.",
    "pretrained": "Give --model.",
    "token": "Set HF_TOKEN, which is not stored with the run.",
}
_LOAD_IT_YOURSELF = "load the model yourself, and pass it and its tokenizer to `sweep`"


def parsed_model_args(given: str | Mapping[str, Any]) -> dict[str, Any]:
    """From `name=value,name=value`, or a dict."""
    if not isinstance(given, Mapping):
        pairs = [part.partition("=") for part in str(given).split(",") if part.strip()]
        given = {name.strip(): value.strip() for name, _, value in pairs}
        if len(given) < len(pairs) or not all(given.values()):
            raise UserError("--model-args takes each name once, with a value, as in revision=main,subfolder=final.")
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, value: Any) -> Any:
    if name not in _ALLOWED:
        cure = _CURES.get(name, f"It takes {', '.join(_ALLOWED)}. For anything else, {_LOAD_IT_YOURSELF}.")
        raise UserError(f"--model-args does not take {name}. {cure}")
    if name in _SWITCHES:
        if str(value).lower() not in ("true", "false"):
            raise UserError(f"--model-args has {name}={value}. Give true or false.")
        return str(value).lower() == "true"
    if name == "max_memory":
        if not isinstance(value, Mapping):
            if not re.fullmatch(r"\w+:[\w.]+(\+\w+:[\w.]+)*", str(value)):
                raise UserError(f"--model-args has max_memory={value}. Give it as in max_memory=0:70GB+cpu:200GB.")
            value = dict(part.split(":") for part in value.split("+"))
        return {int(device) if str(device).isdigit() else device: size for device, size in value.items()}
    value = fspath(value) if isinstance(value, PathLike) else str(value)
    if name in _KERNELS and not re.fullmatch(r"\w+", value):
        raise UserError(f"{name}={value} would fetch and run code. If you trust that, {_LOAD_IT_YOURSELF}.")
    return value
