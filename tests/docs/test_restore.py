"""reports/restore.py, on a small repository whose runs have left the tree."""

import shutil
import subprocess

import pytest
from pages import numbers_of
from restore import restore

STORED = ["xnli/runs/a/run.json", "xnli/runs/a/units/en/0.parquet", "xnli/runs/b/run.json", "xnli/models/c/weights"]


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "checkout"
    for name in [*STORED, "xnli/README.md"]:
        (root / "reports" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "reports" / name).write_text(name)
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "With runs")
    commit = git(root, "rev-parse", "HEAD")
    git(root, "rm", "-rq", "reports")
    git(root, "commit", "-qm", "Without")
    return root, commit


def held(root):
    files = (path for path in (root / "reports").rglob("*") if path.is_file())
    return {path.relative_to(root / "reports").as_posix(): path.read_text() for path in files}


def test_it_restores_runs_and_adapters_and_nothing_else(checkout, capsys):
    for count in (4, 0):
        restore(*checkout)
        assert held(checkout[0]) == {name: name for name in STORED}
        assert f"Restored {count} files" in capsys.readouterr().out


def test_a_run_that_was_begun_anew_gets_none_of_the_old_units(checkout, capsys):
    restore(*checkout)
    reports = checkout[0] / "reports"
    (reports / STORED[0]).write_text("newer")
    (reports / STORED[1]).unlink()
    (reports / STORED[2]).unlink()
    restore(*checkout)
    assert held(checkout[0]) == {STORED[0]: "newer"} | {name: name for name in STORED[2:]}
    assert "Left reports/xnli/runs/a as it is" in capsys.readouterr().out


def test_it_says_what_to_do_without_the_history(checkout, tmp_path):
    root, commit = checkout
    git(tmp_path, "clone", "-q", "--depth", "1", root.as_uri(), "shallow")
    with pytest.raises(SystemExit, match="git fetch --unshallow"):
        restore(tmp_path / "shallow", commit)
    shutil.rmtree(root / ".git")
    with pytest.raises(SystemExit, match="no git history"):
        restore(root, commit)


def test_a_builder_without_its_runs_names_the_command(tmp_path):
    with pytest.raises(SystemExit, match=r"python reports/restore\.py"):
        numbers_of(tmp_path)
