"""Calling `from_pretrained` as `--weights`, `--device-map` and `--model-args` ask, whichever task loads the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate.utils import patch_environment
from transformers import AutoConfig

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_OF_CACHE, _OF_SOURCE = ("cache_dir", "local_files_only"), ("revision", "subfolder")


@dataclass(frozen=True)
class LoadOptions:
    weights: str = "fp32"
    device_map: Any = None
    model_args: Mapping[str, Any] = field(default_factory=dict)
    source: str | None = None
    """What `revision` and `subfolder` belong to. They say nothing of an adapter's base."""


FP32_ONLY = LoadOptions()
"""For the commands that work on a model's weights, and so need plain ones on one device."""
_options = ContextVar("load_options", default=FP32_ONLY)


def load_options() -> LoadOptions:
    return _options.get()


@contextmanager
def loading_with(options: LoadOptions) -> Iterator[None]:
    token = _options.set(options)
    try:
        yield
    finally:
        _options.reset(token)


def hub_arguments(source: str) -> dict[str, Any]:
    """Those of `--model-args` that say where the files of `source` are."""
    options = load_options()
    names = _OF_CACHE + _OF_SOURCE * (source == options.source)
    return {name: value for name, value in options.model_args.items() if name in names}


def config_of(source: str) -> Any:
    return AutoConfig.from_pretrained(source, trust_remote_code=False, **hub_arguments(source))


def pretrained(kind: Any, source: str, **more: Any) -> tuple[Any, dict[str, Any]]:
    """The model, and transformers' report of its missing and mismatched weights."""
    options = load_options()
    given = {name: value for name, value in options.model_args.items() if name not in _OF_SOURCE}
    given |= hub_arguments(source) | {"dtype": DTYPES.get(options.weights, "auto"), "device_map": options.device_map}
    # Under an FSDP `accelerate config`, all ranks but one would leave the weights for FSDP to fill in.
    with patch_environment(fsdp_cpu_ram_efficient_loading="false"):
        return kind.from_pretrained(source, output_loading_info=True, trust_remote_code=False, **given | more)
