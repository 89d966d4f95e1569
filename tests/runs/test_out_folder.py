"""No command replaces or deletes a file that it did not write."""

import json
import shutil
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny import ROOT

import ablation_hooks
from ablation_hooks import LanguageDirections, UserError, load_directions, sweep
from ablation_hooks.cli.main import main
from ablation_hooks.report.document import Column, Document, Section, Table
from ablation_hooks.report.file_names import report_files
from ablation_hooks.report.render.folder import write_folder
from ablation_hooks.runs import files
from ablation_hooks.runs.out_folder import OutFolder
from ablation_hooks.runs.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORED = ROOT / "tests" / "stored" / "format-1"
SWEEP = {"data": STORED / "data", "grid": "layer", "hook": "mean", "limit": 3}
# No model or data of these names exists, so a command that began its work would fail in another way.
TEXTS = "--source none.en --target none.de"
COMMANDS = {
    "run": "run --model none --data none",
    "demo": "demo",
    "report": "report none",
    "prune": "prune --model none --data none",
    "finetune": "finetune --model none --data none",
    "winograd": "winograd --model none --data none",
    "language-id": "language-id --model none --data none --pair en-es",
    "translation probe": f"translation probe --model none {TEXTS}",
    "translation depth": f"translation depth --shapes 1-1 {TEXTS}",
}
FOLDERS = {
    "run": "run",
    "prune": "prune",
    "finetune": "adapter",
    "winograd": "winograd/study",
    "language-id": "language-id",
    "translation probe": "translation/probes",
    "translation depth": "translation/depth",
}


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("out")


@pytest.fixture
def refusal(out, capsys):
    def refusal(command):
        before = contents(out)
        assert main([*COMMANDS.get(command, command).split(), "--out", str(out)]) == 2
        assert contents(out) == before
        return capsys.readouterr().err

    return refusal


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def mine(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


def report(out, *names, value=1, command="report", numbers=None):
    tables = [Table(name, "", "", pd.DataFrame({"x": [value]}), [Column("x", str)]) for name in names]
    write_folder(Document("", "", [], [], [Section("s", "", tables)]), numbers or {}, out, command)


def prune_again(out, **changes):
    options = Store.read(out, "prune").manifest["settings"] | changes
    return ablation_hooks.prune(out / "start", data=out / "data", out=out, **options)


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("run", "summary.csv run.json units/en/000000.parquet prepared/en.safetensors columns/en.parquet .lock"),
        ("demo", "summary.csv"),
        ("report", "report.html report.json tables"),
        ("prune", "pruned.json model model/config.json study.json report.html figures/curve.png tables/scores.tex"),
        ("finetune", "config.json notes.txt training.json"),
        ("winograd", "top_heads.csv kept/attention/0.safetensors figures tables/methods.csv"),
        ("language-id", "effects.csv directions.safetensors scores.safetensors figures/effects.pdf"),
        ("translation probe", "probes.csv report.json"),
        ("translation depth", "translations/source.txt translations/1-1.txt models/1-1/vocab.txt figures/speed.png"),
    ],
)
def test_a_users_file_is_named_before_any_work(command, names, out, refusal):
    for name in names.split():
        path = mine(out / name)
        assert (path.parent.name if name.startswith("model") and "/" in name else path.name) in refusal(command)
        shutil.rmtree(out)


@pytest.mark.parametrize(
    ("function", "options", "name"),
    [
        ("prune", {"model": "none", "data": "none"}, "pruned.json"),
        ("winograd_heads", {"model": "none", "data": "none"}, "top_heads.csv"),
        ("study_language_id", {"model": "none", "data": "none", "pair": "en-es"}, "effects.csv"),
        ("probe_translation", {"model": "none", "source": "none.en", "target": "none.de"}, "probes.csv"),
    ],
)
def test_the_functions_refuse_too(function, options, name, out):
    mine(out / name)
    with pytest.raises(UserError, match=f"{name} would be replaced"):
        getattr(ablation_hooks, function)(out=out, **options)


def test_the_data_and_a_papers_table_stay(out, refusal):
    out.mkdir()
    pd.read_json(STORED / "data/en/test.jsonl", lines=True).to_csv(out / "summary.csv", index=False)
    assert "summary.csv would be replaced" in refusal("run --model none --data out/summary.csv --grid layer")
    mine(out / "tables/baselines.tex")
    shutil.copytree(STORED / "run", "run")
    assert "baselines.tex would be replaced" in refusal("report run")


def test_an_input_stays_even_if_the_command_wrote_it(out, refusal):
    shutil.copytree(STORED / "translation/depth", out)
    assert "is an input" in refusal("translation depth --source out/translations/source.txt --target none.de")


@pytest.mark.parametrize("owner", FOLDERS)
def test_a_folder_is_one_commands(owner, out, refusal):
    shutil.copytree(STORED / FOLDERS[owner], out)
    for command in FOLDERS.keys() - {owner} | ({"report"} if (out / "study.json").exists() else set()):
        assert f"written by `ablate {owner}`" in refusal(command)
    OutFolder(out, owner).check(*report_files(owner))


def test_an_earlier_folder_with_a_sweep_and_a_pruning_serves_both(out):
    for name in ("run", "prune"):
        shutil.copytree(STORED / name, out, dirs_exist_ok=True)
    assert prune_again(out).heads and sweep(STORED / "model", out=out, **SWEEP).languages


def test_a_new_export_keeps_what_a_user_put_beside_the_model(out):
    shutil.copytree(STORED / "prune", out)
    card = mine(out / "model/README.md")
    prune_again(out)
    assert card.read_text() == "mine"
    mine(out / "model/config.json")
    with pytest.raises(UserError, match=r"config\.json has changed"):
        prune_again(out)


@pytest.mark.parametrize(
    ("command", "name"),
    [("run", "summary.csv"), ("language-id", "scores.safetensors"), ("winograd", "top_heads.csv")],
)
def test_an_earlier_folder_does_not_vouch_for_a_users_file(command, name, out, refusal):
    shutil.copytree(STORED / FOLDERS[command], out)
    mine(out / name)
    assert f"{name} would be replaced" in refusal(command)


def test_a_sweep_begun_anew_deletes_only_its_own_files(out):
    shutil.copytree(STORED / "run", out, ignore=shutil.ignore_patterns("units"))
    theirs = [mine(out / name) for name in ("prepared/notes.txt", ".download.partial")]
    leftover = mine(out / ".run.json.123.partial")
    sweep(STORED / "model", out=out, **SWEEP)
    assert all(map(Path.exists, theirs)) and not leftover.exists()


def test_an_edited_file_is_the_users(out):
    report(out, "a", "b")
    edited = mine(out / "tables/a.tex")
    with pytest.raises(UserError, match=r"a\.tex has changed since `ablate report` wrote it"):
        report(out, "a")
    report(out, "c")
    assert sorted(path.name for path in edited.parent.iterdir()) == ["a.tex", "c.csv", "c.tex"]


def test_a_link_that_leads_nowhere_is_the_users(out, refusal):
    out.mkdir()
    (out / "summary.csv").symlink_to("on-another-disk")
    assert "summary.csv would be replaced" in refusal("run")


def test_a_report_without_a_list_is_recognised_by_its_own_command(out):
    report(out, "a", "b", "c", numbers={"format": 1, "measure": "logprob", "tables": {}})
    (out / ".ablate-report.json").unlink()
    mine(out / "tables/c.tex")
    with pytest.raises(UserError, match="`ablate prune` did not write it"):
        report(out, "a", command="prune")
    report(out, "a", value=2)
    assert sorted(path.name for path in (out / "tables").iterdir()) == ["a.csv", "a.tex", "c.tex"]


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_report_that_fails_at_any_step_leaves_the_last_one_whole(fault, out, monkeypatch):
    def write(table, value):
        names = ("report.json", "report.html", f"tables/{table}.csv")
        OutFolder(out, "report").write(dict.fromkeys(names, value), replacing=["tables/*"])

    def shown():
        return {path: content for path, content in contents(out).items() if path.name != ".ablate-report.json"}

    def failing(step):
        def call(*arguments):
            if next(steps) == 0:
                raise fault
            return step(*arguments)

        return call

    write("old", b"1")
    before = shown()
    # Three files and the list are written, three are moved aside, and three are moved in.
    for count in range(10):
        steps = iter(range(-count, 100))
        with monkeypatch.context() as patch, pytest.raises((UserError, KeyboardInterrupt)):
            patch.setattr(files, "_write", failing(files._write))
            patch.setattr(Path, "rename", failing(Path.rename))
            write("new", b"2")
        assert shown() == before
    write("new", b"2")
    assert {path.name for path, content in shown().items() if content} == {"report.json", "report.html", "new.csv"}


def test_a_stored_list_is_read_and_never_reaches_out_of_its_folder(out):
    shutil.copytree(STORED.parent / "written-1", out)
    listed = out / ".ablate-report.json"
    content, outside = json.loads(listed.read_bytes()), shutil.copy(out / "tables/old.csv", "outside.csv")
    listed.write_text(json.dumps(content | {"format": 2}))
    with pytest.raises(UserError, match="has format 2"):
        report(out, "new")
    content["files"]["tables/../../outside.csv"] = content["files"]["tables/old.csv"]
    listed.write_text(json.dumps(content))
    report(out, "new")
    assert Path(outside).exists() and not (out / "tables/old.csv").exists()


def test_saved_directions_replace_only_directions(out):
    for layer in (0, 1):
        LanguageDirections(np.eye(2), ("aa", "bb"), layer).save(out / "directions.safetensors")
    assert load_directions(out).layer == 1
    weights = Path(shutil.copy(STORED / "model/model.safetensors", out))
    with pytest.raises(UserError, match=r"model\.safetensors exists"):
        load_directions(out).save(weights)
    assert weights.read_bytes() == (STORED / "model/model.safetensors").read_bytes()


def test_the_published_studies_files_are_known_beforehand_and_recognised():
    commands = {"pruning": "prune", "winograd": "winograd", "t5-small": "translation probe"}
    commands |= {"multi30k": "translation depth", "language-id": "language-id"}
    runs = [path for path in ROOT.glob("reports/*/runs/*") if {path.name, path.parts[-3]} & commands.keys()]
    if not runs:
        pytest.skip("Restore the reports' runs with: python reports/restore.py")
    for run in runs:
        command = commands.get(run.name) or commands[run.parts[-3]]
        OutFolder(run, command).check(*report_files(command))
        for numbers in run.glob("report.json"):
            for name in json.loads(numbers.read_bytes())["files"]:
                assert any(fnmatchcase(name, pattern) for pattern in report_files(command)), name


@pytest.mark.parametrize(
    ("file", "command", "keys"),
    [
        ("run/run.json", "report out", "format settings settings.mode languages labels plan.examples unit_size"),
        ("run/run.json", "run --model model --data data --out out", "settings.dtype fingerprints.hook warnings"),
        ("adapter/training.json", "run --model out --data data --out run", "finished label_order premises.trained"),
        ("adapter/training.json", "finetune --data data --out out", "task trained_on.en.split best_step"),
        ("prune/study.json", "prune --data data --out out", "command identity"),
        ("prune/pruned.json", "run --model out --data data --out run", "format heads"),
    ],
)
def test_a_manifest_without_a_key_is_refused_in_a_line(file, command, keys, out, capsys):
    for name in ("model", "data"):
        shutil.copytree(STORED / name, name)
    path = shutil.copytree((STORED / file).parent, out) / Path(file).name
    for key in keys.split():
        content = inner = json.loads((STORED / file).read_bytes())
        for outer in key.split(".")[:-1]:
            inner = inner[outer]
        del inner[key.split(".")[-1]]
        path.write_text(json.dumps(content))
        assert main(command.split()) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert f"{path} is not " in line and f"no valid {key}." in line
