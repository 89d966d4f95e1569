"""Which device a sweep runs on, and which arithmetic is fast there."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch

from ablation_hooks.errors import UserError
from ablation_hooks.options import whole

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Below this width, converting a product's operands costs more than the product.
_NARROWEST_REDUCED = 256
_NVIDIA_DEVICE = Path("/dev/nvidiactl")
_EXACT = {"ONEDNN_DEFAULT_FPMATH_MODE": "STRICT", "DNNL_DEFAULT_FPMATH_MODE": "STRICT", "NVIDIA_TF32_OVERRIDE": "0"}
_FP32_SWITCHES = [
    ("generic", "all"),
    *((backend, operation) for backend in ("cuda", "mkldnn") for operation in ("all", "matmul", "conv", "rnn")),
]


def default_device() -> torch.device:
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if _NVIDIA_DEVICE.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        cause = "cannot use its driver" if torch.version.cuda else "is a CPU build"
        warnings.warn(
            f"This machine has an NVIDIA GPU, but torch {torch.__version__} {cause}, so the run uses the CPU. "
            "Install the CUDA build of torch that fits the driver.",
            stacklevel=2,
        )
    return torch.device("cpu")


def device_of(model: Any) -> torch.device:
    """Where its inputs go. `model.device` is "meta" if its first weights are offloaded."""
    if (device := model.device).type != "meta":
        return device
    hooks = (getattr(module, "_hf_hook", None) for module in model.modules())
    places = (getattr(each, "execution_device", None) for hook in hooks for each in getattr(hook, "hooks", [hook]))
    return next((torch.device(place) for place in places if place is not None), device)


def described(device: torch.device) -> str:
    """What a time was measured on, for a sentence."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{threads} CPU thread{'s' * (threads > 1)}"


def fast_precision(device: torch.device, width: int) -> str:
    """What `--dtype auto` means on this device, for a model of this width."""
    if width < _NARROWEST_REDUCED:
        return "fp32"
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if _cpu_has("amx_bf16") or _cpu_has("avx512_bf16"):
        return "bf16"
    # torch has a fast int8 product for these instructions only.
    return "int8" if _cpu_has("avx512_vnni") and torch.backends.mkldnn.is_available() else "fp32"


def _cpu_has(feature: str) -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(feature))
    # Older releases of torch.
    older = {"amx_bf16": "amx_tile", "avx512_vnni": "vnni"}.get(feature, feature)
    return getattr(torch.cpu, f"_is_{older}_supported")()


def float_precision(dtype: str, device: torch.device, width: int) -> str:
    """What `--dtype` means for work that has no baseline to lean on, and therefore cannot use int8."""
    if dtype != "auto":
        return dtype
    return "bf16" if fast_precision(device, width) == "bf16" else "fp32"


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turns off the caller's modes that would stop the gradients or change what fp32 means, and restores them."""
    limit_kernel_caches()
    for name, value in reducing_variables().items():
        raise UserError(
            f"{name}={value} lowers the precision of fp32, and cannot be undone in a running program. Start Python "
            "without it."
        )
    # autocast keeps its bf16 copies of weights until its outermost block ends, so training would use stale ones.
    with torch.inference_mode(False), torch.autocast(device.type, enabled=False, cache_enabled=False), _without_tf32():
        yield


def reducing_variables() -> dict[str, str]:
    """Those in the environment by which oneDNN or cuBLAS would round fp32 products, whatever torch asks for."""
    return {name: os.environ[name] for name, exact in _EXACT.items() if (os.getenv(name) or exact).upper() != exact}


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Also without oneDNN's bf16 mode. torch has older and newer switches, and raises if it finds them at odds."""
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    saved = {}
    for switch in _FP32_SWITCHES:
        # A switch that is unset reads as its parent, so each is cleared before its children are read.
        saved[switch] = read(*switch)
        write(*switch, "none")
    matmul = torch.get_float32_matmul_precision()
    try:
        cudnn = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # It is at odds with the switches just cleared, so it is on.
        cudnn = True

    def apply(matmul: str, cudnn: bool, switches: dict[tuple[str, str], str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = cudnn
        for switch, value in switches.items():
            write(*switch, value)

    try:
        apply("highest", False, dict.fromkeys(saved, "ieee"))
        yield
    finally:
        apply(matmul, cudnn, saved)


def taking_threads(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Gives a command's Python function the option `threads`, which holds for the length of the call."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if (threads := options.pop("threads", None)) is None:
            return function(*arguments, **options)
        before = torch.get_num_threads()
        torch.set_num_threads(whole("--threads", threads, 1))
        try:
            return function(*arguments, **options)
        finally:
            torch.set_num_threads(before)

    return call


def limit_kernel_caches() -> None:
    """oneDNN and torch each keep a kernel for the last 1,024 shapes, which comes to 2 GB, and batches without padding
    seldom repeat a shape. These variables are read once, when the first kernel runs, so set them before that."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")


def token_budget(device: torch.device) -> int:
    """Tokens in a batch: few enough for a CPU's cache, many enough to fill a GPU."""
    return 1024 if device.type == "cpu" else 65536


def unit_size(device: torch.device) -> int:
    """Examples that are computed together. By default they are also a unit, which is what a kill can cost."""
    return 6 if device.type == "cpu" else 48
