import pytest

pytest.importorskip("lm_eval", reason="needs the extra lm-eval")


@pytest.fixture(autouse=True)
def quick_harness(monkeypatch):
    """Every evaluation would otherwise spend a second on a description of the machine, and ask the hub for a hash."""
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
    monkeypatch.setattr("lm_eval.models.huggingface.HfApi", None)
