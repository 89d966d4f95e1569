import pytest

pytest.importorskip("lm_eval", reason="needs the extra lm-eval")


@pytest.fixture(autouse=True)
def few_of_its_tasks(monkeypatch):
    """Indexing all of the harness's own files takes seconds, each time."""
    from lm_eval.tasks._index import TaskIndex

    def files(root, every=TaskIndex._iter_yaml_files):
        folders = [root / "xnli", root / "hellaswag"] if root.parent.name == "lm_eval" else [root]
        return [path for folder in folders for path in every(folder)]

    monkeypatch.setattr(TaskIndex, "_iter_yaml_files", files)


@pytest.fixture(autouse=True)
def quick_harness(monkeypatch):
    """Every evaluation would otherwise spend a second on a description of the machine, and ask the hub for a hash."""
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
    monkeypatch.setattr("lm_eval.models.huggingface.HfApi", None)
