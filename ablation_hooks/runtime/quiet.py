"""Silencing what transformers and datasets print as they load. The hub's bar for a download stays."""

from contextlib import ExitStack

import datasets
import transformers


def silence_loading() -> ExitStack:
    """Closing the result undoes it. What their notes would say, such as missing weights, we check and refuse."""
    undo = ExitStack()
    for logging in (transformers.logging, datasets.logging):
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
    hook = transformers.logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    undo.callback(transformers.logging.set_tqdm_hook, hook)
    if not datasets.are_progress_bars_disabled():
        undo.callback(datasets.enable_progress_bars)
        datasets.disable_progress_bars()
    return undo
