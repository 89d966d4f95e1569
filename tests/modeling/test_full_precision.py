"""What is recorded as fp32 is computed in fp32, and the caller's settings come back."""

import inspect

import pytest
import torch
from safetensors.torch import load_file
from tiny import DEMO, assert_same_rows, classifier, tokenizer
from training_tools import save_encoder, trained, write_cued
from translation_tools import TINY, toy_files

import ablation_hooks
from ablation_hooks import UserError, sweep
from ablation_hooks.runtime.devices import full_precision

CPU, BACKENDS = torch.device("cpu"), torch.backends
SWITCHES = [BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv]
REDUCING = {
    "nothing": lambda: None,
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
    "all backends": lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
    "cuda": lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
    "onednn": lambda: setattr(BACKENDS.mkldnn.matmul, "fp32_precision", "bf16"),
}


@pytest.fixture(autouse=True)
def defaults_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    for switch in (BACKENDS, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul):
        switch.fp32_precision = "none"


def state():
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:
        older = "at odds with the newer switches"
    return [older, BACKENDS.cudnn.allow_tf32, *(switch.fp32_precision for switch in [BACKENDS, *SWITCHES])]


def swept(model, out, **options):
    return sweep(model, tokenizer(), data=DEMO, languages="en", grid="layer", limit=2, out=out, **options)


@pytest.mark.parametrize("way", REDUCING)
def test_reduced_products_are_off_inside_and_back_afterwards(way):
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    REDUCING[way]()
    before = state()
    with pytest.raises(KeyError), full_precision(CPU):
        assert state() == ["highest", False, *["ieee"] * 5] and not BACKENDS.cuda.matmul.allow_tf32
        assert ((a @ b).double() - a.double() @ b.double()).abs().max() < 1e-3
        raise KeyError
    assert state() == before


def test_mixed_precision_inside_it_sees_each_update_of_the_weights():
    layer, outputs = torch.nn.Linear(1, 1, bias=False), []
    with full_precision(CPU):
        for weight in (1.0, 2.0):
            layer.weight.data.fill_(weight)
            with torch.autocast("cpu", torch.bfloat16):
                outputs.append(layer(torch.ones(1)).item())
    assert outputs == [1, 2]


def test_a_variable_that_cannot_be_undone_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "bf16")
    with pytest.raises(UserError, match="ONEDNN_DEFAULT_FPMATH_MODE=bf16"):
        swept(classifier(), tmp_path)


def test_a_sweep_ignores_the_callers_precision_and_accelerates(tmp_path):
    expected, model = swept(classifier(), tmp_path / "plain"), classifier()
    # As Accelerator.prepare leaves a model.
    model._original_forward, model.forward = model.forward, torch.autocast("cpu", torch.bfloat16)(model.forward)
    torch.set_float32_matmul_precision("medium")
    run = swept(model, tmp_path / "reduced")
    assert_same_rows(run, expected, tolerance=0)
    assert run.manifest["probe"] == expected.manifest["probe"]


def test_training_in_fp32_ignores_a_mixed_precision_config(monkeypatch, tmp_path):
    options = {"model": save_encoder(tmp_path / "encoder"), "data": write_cued(tmp_path / "data"), "dtype": "fp32"}
    options |= {"limit": 32, "epochs": 1, "validations": 1, "validation_limit": 3}
    trained(tmp_path / "plain", **options)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    torch.set_float32_matmul_precision("medium")
    assert trained(tmp_path / "mixed", **options)["precision"] == "fp32"
    weights = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("plain", "mixed"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_threads_hold_for_the_length_of_a_sweep(tmp_path):
    model, before, seen = classifier(), torch.get_num_threads(), set()
    model.register_forward_pre_hook(lambda *_: seen.add(torch.get_num_threads()))
    torch.set_num_threads(2)
    swept(model, tmp_path, threads=1)
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert (seen, after) == ({1}, 2)


@pytest.mark.parametrize(
    "name", ["sweep", "prune", "winograd_heads", "study_language_id", "compare_depths", "probe_translation"]
)
def test_every_commands_function_takes_threads(name):
    function = getattr(ablation_hooks, name)
    assert "progress" in inspect.signature(function).parameters
    with pytest.raises(UserError, match="--threads is 0"):
        function(threads=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_translation_study_trains_in_fp32_too(monkeypatch, tmp_path):
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Linear) and module.training:
            seen.add((output.dtype, torch.get_float32_matmul_precision()))

    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    torch.set_float32_matmul_precision("medium")
    options = toy_files(tmp_path) | TINY | {"out": tmp_path / "out", "dtype": "fp32", "updates": 2}
    with torch.nn.modules.module.register_module_forward_hook(note):
        ablation_hooks.compare_depths(**options)
    assert seen == {(torch.float32, "highest")}
