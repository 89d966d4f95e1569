"""A task without a context needs a token to start from."""

import pytest
from architectures.tiny_models import language_model, tokenizer
from harness_tools import CLOZE, evaluate, swept, write_task

from ablation_hooks import UserError
from ablation_hooks.harness.language_model import AblatedLM


def test_a_tokenizer_without_a_start_token_is_refused(tmp_path):
    model, words, task = language_model("llama"), tokenizer(), write_task(tmp_path, "cloze", **CLOZE)
    words.eos_token = None
    with pytest.raises(UserError, match="neither a bos_token nor an eos_token"):
        swept(model, tmp_path, task, tmp_path / "run", tokenizer=words)
    with pytest.raises(UserError, match="prefix_token_id=N"):
        evaluate(AblatedLM(model, tokenizer=words), tmp_path, [task])
    assert evaluate(AblatedLM(model, tokenizer=words, prefix_token_id=1), tmp_path, [task])["samples"][task]
