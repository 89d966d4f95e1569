"""reports/xnli/run.sh asks for the adapters and runs that are published. Its programs are replaced by a recorder."""

import os
import shutil
import subprocess
from dataclasses import asdict

import pytest
from pages import REPORTS

from ablation_hooks import load_run
from ablation_hooks.analysis.scores import grid_of
from ablation_hooks.cli import flags
from ablation_hooks.cli.main import _parser
from ablation_hooks.conditions import BASELINE
from ablation_hooks.engine.settings import Settings
from ablation_hooks.runs.training_record import FILE_NAME, read_record
from ablation_hooks.training.recipe import Recipe

STUDY = REPORTS / "xnli"
ADAPTERS = ("../../models/mbert-xnli-english", "../../models/mbert-xnli-all", "models/english-again")


@pytest.fixture
def study(tmp_path):
    """A checkout in which the study's adapters and a run are in place."""
    folder = tmp_path / "reports" / "xnli"
    (folder / "runs" / "english").mkdir(parents=True)
    shutil.copy(STUDY / "run.sh", folder)
    for adapter in (*ADAPTERS, "../../models/mbert-nli-en"):
        (folder / adapter).mkdir(parents=True)
        (folder / adapter / "adapter_model.safetensors").touch()
    for program in ("accelerate", "python"):
        (folder / program).write_text('#!/bin/sh\necho "$@"\n')
        (folder / program).chmod(0o755)
    return folder


def commands(study, *words):
    environment = os.environ | {"PATH": f"{study}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output([study / "run.sh", study.parent, *words], env=environment, text=True)
    return [line.removeprefix("launch -m ablation_hooks ").split() for line in printed.splitlines()]


def parsed(lines, command):
    return [_parser().parse_args(line) for line in lines if line[0] == command]


@pytest.mark.usefixtures("restored")
def test_it_trains_by_the_recipes_of_the_published_adapters(study):
    lines = commands(study, "--anew")
    kept = {line[2]: line[3] for line in lines if line[:2] == ["../shrink.py", "adapter"]}
    assert tuple(kept.values()) == ADAPTERS
    for arguments, adapter in zip(parsed(lines, "finetune"), ADAPTERS, strict=True):
        record = read_record(STUDY / kept[arguments.out] / FILE_NAME)
        recipe = asdict(Recipe.of(flags.given(arguments, Recipe)))
        assert recipe == record["recipe"] | {"dtype": record["precision"]}, adapter


@pytest.mark.usefixtures("restored")
def test_it_sweeps_the_items_and_grids_of_the_published_runs(study):
    asked = {}
    for arguments in parsed(commands(study), "run"):
        settings, manifest = Settings.of(flags.given(arguments, Settings)), load_run(STUDY / arguments.out).manifest
        same = ("split", "languages", "seed", "max_length", "hook", "mode", "unit_size")
        assert [getattr(settings, name) for name in same] == [manifest["settings"][name] for name in same]
        assert (arguments.model, settings.dtype) == (manifest["settings"]["model"], manifest["precision"])
        asked.setdefault(arguments.out, {}).update(dict.fromkeys([BASELINE, *settings.grid], settings.limit or 5010))

    assert set(asked) == {f"runs/{run.name}" for run in (STUDY / "runs").iterdir()}
    for out, sizes in asked.items():
        items = load_run(STUDY / out).examples().groupby(["language", "condition"], observed=True).size()
        held = {(name if name == BASELINE else grid_of(name), size) for (_, name), size in items.items()}
        assert held == {(grid, size) for grid, size in sizes.items() if grid != "none"}


def test_it_keeps_what_is_there_unless_it_is_to_begin_anew(study):
    lines = commands(study)
    assert not parsed(lines, "finetune") and lines[-1] == ["../build_xnli.py"]
    assert [arguments.out for arguments in parsed(commands(study, "english-again"), "run")] == ["runs/english-again"]
    with pytest.raises(subprocess.CalledProcessError):
        commands(study, "--anew", "english")
    assert (study / "runs" / "english").is_dir()

    assert commands(study, "--anew")[-1] == ["../build_xnli.py"]
    assert not (study / "runs").exists()
    assert [path.name for path in (study / "../../models").iterdir()] == ["mbert-nli-en"]
