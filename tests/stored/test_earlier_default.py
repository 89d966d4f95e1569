"""Work that was begun under an earlier default. A local folder goes before a bundled model of its name."""

import json
import shutil
from pathlib import Path

import pytest
from tiny import save_checkpoint

from ablation_hooks import UserError, prune, sweep
from ablation_hooks.engine.settings import DEFAULT_MODEL
from ablation_hooks.runs.store import Store

FORMAT_1 = Path(__file__).parent / "format-1"
EARLIER = "mbert-nli-en"
OPTIONS = {"data": FORMAT_1 / "data", "grid": "layer", "hook": "mean"}


@pytest.fixture(autouse=True)
def _among_stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint(tmp_path / DEFAULT_MODEL)


def model_of(run):
    return run.manifest["model"]["name"]


def test_a_folder_goes_on_with_the_earlier_default_unless_another_model_is_named():
    shutil.copytree(FORMAT_1 / "model", EARLIER)
    manifest = Path(shutil.copytree(FORMAT_1 / "run", "old"), "run.json")
    manifest.write_text(manifest.read_text().replace('"name": "model"', f'"name": "{EARLIER}"'))
    for limit in (7, 8):
        run = sweep(out="old", limit=limit, **OPTIONS)
        assert (model_of(run), run.examples()["item"].nunique()) == (EARLIER, limit)
    with pytest.raises(UserError, match="the model's weights"):
        sweep(DEFAULT_MODEL, out="old", **OPTIONS)
    assert model_of(sweep(out="new", **OPTIONS)) == DEFAULT_MODEL


def test_without_out_the_same_command_finds_its_run_of_format_1():
    stored = json.loads((FORMAT_1 / "run" / "run.json").read_text())
    stored["settings"]["data"] = str(FORMAT_1 / "data")
    old = Path(shutil.copytree(FORMAT_1 / "run", "runs/sweep-00000000"))
    (old / "run.json").write_text(json.dumps(stored))
    Path("runs/sweep-damaged").mkdir()
    assert sweep(FORMAT_1 / "model", limit=7, dtype=stored["settings"]["dtype"], **OPTIONS).path == old


def test_naming_the_earlier_model_does_not_make_it_the_default():
    shutil.copytree(FORMAT_1 / "model", EARLIER)
    sweep(EARLIER, limit=3, **OPTIONS)
    assert model_of(sweep(limit=3, **OPTIONS)) == DEFAULT_MODEL


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_pruning_goes_on_with_the_earlier_default_and_so_does_one_from_an_earlier_run():
    stored = Path(shutil.copytree(FORMAT_1 / "prune", "stored"))
    shutil.copytree(stored / "start", EARLIER)
    options = Store.read(stored, "prune").manifest["settings"] | {"data": stored / "data"}
    manifest = json.loads((stored / "study.json").read_text())
    (stored / "study.json").write_text(json.dumps(manifest | {"default_model": EARLIER}))
    heads = json.loads((stored / "pruned.json").read_text())["heads"]
    assert [prune(out=stored, **options).heads for _ in range(2)] == [heads, heads]
    sweep(EARLIER, data=stored / "data", split="validation", grid="single", out="run")
    assert prune(out="from-run", run="run", **options).settings["model"] == EARLIER
    assert prune(out="new", **options).settings["model"] == DEFAULT_MODEL
