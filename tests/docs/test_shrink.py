"""What is committed of a study still says what the study found."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from shrink import WEIGHTS, shrink_adapter, shrink_run
from tiny import DEMO

from ablation_hooks import load_run, sweep

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"


def units_of(folder):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.glob("units/*/*")}


def test_a_shrunk_run_is_smaller_keeps_its_predictions_and_needs_no_more_work(checkpoint, tmp_path):
    options = {"data": DEMO, "languages": "en,de", "grid": "single", "unit_size": 30, "out": tmp_path}
    before, whole = sweep(checkpoint, **options).examples(), units_of(tmp_path)
    shrink_run(tmp_path)
    after, shrunk = load_run(tmp_path).examples(), units_of(tmp_path)
    graded = before.filter(like="logprob").columns
    pd.testing.assert_frame_equal(after.drop(columns=graded), before.drop(columns=graded), check_exact=True)
    np.testing.assert_allclose(after[graded], before[graded], rtol=2**-16, atol=0)
    assert not (after[graded].to_numpy(np.float32).view(np.uint32) & 0xFF).any()
    assert len(whole) == 2 and all(shrunk[path][0] < size for path, (size, _) in whole.items())
    sweep(checkpoint, **options)
    shrink_run(tmp_path)
    assert units_of(tmp_path) == shrunk


def test_a_shrunk_adapter_scores_as_the_trained_one_and_knows_its_past(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "stored"))  # It names its base by a relative path.
    shrink_adapter(Path("adapter"), Path("kept"))
    assert {weight.dtype.name for weight in load_file(Path("kept", WEIGHTS)).values()} == {"float16"}
    trained, kept = (sweep(name, data="data", grid="layer", out=tmp_path / name) for name in ("adapter", "kept"))
    np.testing.assert_allclose(kept.examples()["logprob"], trained.examples()["logprob"], atol=5e-3)
    assert kept.manifest["model"] | {"name": "adapter"} == trained.manifest["model"]
