"""Settings of the whole process, which a command may make and a library may not."""

import ctypes
import os
import platform
import threading
import time
import warnings

from ablation_hooks.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAINS_LEAD_SECONDS, _SECONDS_A_RANK = 10, 5


def set_up(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise UserError(f"--threads is {threads}. Give a whole number, 1 or more.")
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
    if launched:
        threading.Thread(target=_end_with_launcher, args=[os.getppid()], daemon=True).start()
    # An `accelerate config` made for other work may ask for these. Here each process has a whole model.
    for name in ("ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED"):
        os.environ.pop(name, None)

    import torch

    from ablation_hooks.runtime.devices import limit_kernel_caches, reducing_variables
    from ablation_hooks.runtime.quiet import silence_loading

    # They are read when the first kernel runs.
    for name in reducing_variables():
        del os.environ[name]

    # Unless told otherwise, the launchers give each process one thread, however many cores lie idle.
    if threads is None and launched and os.environ.get("OMP_NUM_THREADS", "1") == "1":
        threads = max(1, _cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if threads is not None:
        torch.set_num_threads(threads)
    limit_kernel_caches()
    _reuse_freed_memory()
    silence_loading()
    if not is_main():
        warnings.simplefilter("ignore")


def is_main() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK", "0") == "0"


def let_main_speak_first() -> None:
    """A mistake mostly stops every process. The launcher ends the rest as the main one exits, so it is said once."""
    if not is_main() and "TORCHELASTIC_RUN_ID" in os.environ:
        # If the main one is late or has no fault, the next speaks, and its exit ends those after it.
        time.sleep(_MAINS_LEAD_SECONDS + _SECONDS_A_RANK * int(os.environ.get("LOCAL_RANK", 0)))


def finish() -> bool:
    """Leaves the group of processes. Returns whether this one is to print the results."""
    import torch.distributed as distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
    return is_main()


def _cores() -> int:
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def _reuse_freed_memory() -> None:
    """glibc hands each batch's tensors back to the system, and the next batch pays a page fault for every 4 KB."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def _end_with_launcher(launcher: int) -> None:
    """A killed launcher leaves its processes running, and they would hold the run's lock against the next command."""
    while os.getppid() == launcher:
        time.sleep(0.5)
    os._exit(1)
