import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """A folder whose `data/xnli` is XNLI in the hub's layout."""
    if not os.environ.get("ABLATION_HOOKS_SHARED"):
        pytest.skip("needs real data: set ABLATION_HOOKS_SHARED to a folder that holds data/xnli")
    return Path(os.environ["ABLATION_HOOKS_SHARED"]).resolve()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny random BERT classifier and its tokenizer, as `save_pretrained` leaves them."""
    from tiny import save_checkpoint

    return save_checkpoint(tmp_path_factory.mktemp("checkpoint"))
