import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def needs_a_gpu():
    """Of the widest scope, so that it skips before any model is trained."""
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def on_both(tmp_path, monkeypatch):
    """`on_both(work)`: what `work(out)` gives on the GPU, and then on the CPU."""

    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    def both(work):
        before = allocations()
        on_gpu = work(tmp_path / "gpu")
        between = allocations()
        monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
        on_cpu = work(tmp_path / "cpu")
        assert before < between == allocations()
        return on_gpu, on_cpu

    return both
