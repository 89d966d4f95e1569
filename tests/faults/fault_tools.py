"""Real processes that start at once: they are forked from a server that has done the slow imports."""

import ctypes
import multiprocessing
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [
        "ablation_hooks.sweeps.driver",
        "ablation_hooks.training.driver",
        "ablation_hooks.report.sweep.contents",
        "datasets",
        "transformers.models.bert.modeling_bert",
        "transformers.models.bert.tokenization_bert",
    ]
)


class Command:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.002)

    def send(self, signal):
        os.kill(self.process.pid, signal)

    def ended(self):
        """The exit status and all output."""
        self.process.join(120)
        assert self.process.exitcode is not None, "it hangs"
        return self.process.exitcode, self.log.read_text()


@contextmanager
def started(log, options, *words, before=None, **environment):
    """`before` is called in the new process."""
    log.write_text("")
    words = [*words, *(f"--{name}={value}" for name, value in options.items())]
    process = _SERVER.Process(target=_run, args=(log, words, before, environment))
    process.start()
    try:
        yield Command(process, log)
    finally:
        process.kill()
        process.join()


def _run(log, words, before, environment):
    os.environ.update({"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", **environment})
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    from ablation_hooks.cli.main import main

    if before:
        before()
    sys.exit(main(words))


def heed_permissions():
    """Root may write anywhere, until it gives up its capabilities."""
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0


def greedy_from_the_third_unit():
    import torch

    from ablation_hooks.engine.fused.fork import Fork

    trace = Fork.trace

    def greedy(*args, **kwargs):
        if len(list(Path(os.environ["RUN"]).glob("units/*/*.parquet"))) >= 2:
            torch.empty(2**50)
        return trace(*args, **kwargs)

    Fork.trace = greedy


def impatient():
    from ablation_hooks.runs import lock
    from ablation_hooks.runtime import heartbeat

    lock._LOCK_SECONDS, heartbeat._BEAT_SECONDS, heartbeat._MISSED_BEATS = 0.1, 0.1, 30
