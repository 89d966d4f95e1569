"""Restores the reports' raw runs and the second seed's adapter from git's history, into folders that git ignores."""

import io
import subprocess
import sys
import tarfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMIT = "5036a52508389f0ff94dc05797ab72878c6f6536"
ADVICE = "The reports' runs are kept in git's history. Restore them with: python reports/restore.py"
_STORED = (":(glob)reports/*/runs/**", ":(glob)reports/*/models/**")
# Of a run's or an adapter's folder, such as reports/xnli/runs/english.
_DEPTH = 4


def require(*paths: Path) -> None:
    """Ends a page builder that lacks its input."""
    for path in paths:
        if not path.exists():
            sys.exit(f"{path} is missing. {ADVICE}")


def restore(root: Path = ROOT, commit: str = COMMIT) -> None:
    """Only adds files. A folder that was computed again gets none, as old results would be mixed with its new ones."""
    restored = 0
    for folder, files in _stored(root, commit).items():
        missing = [path for path in files if not path.exists()]
        if missing and any(path.exists() and path.read_bytes() != content for path, content in files.items()):
            print(f"Left {folder.relative_to(root)} as it is: it has changed. Remove it to get the published one.")
            continue
        for path in missing:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{path.name}.tmp")
            partial.write_bytes(files[path])
            partial.replace(path)
        restored += len(missing)
    print(f"Restored {restored:,} files from commit {commit[:7]}.")


def _stored(root: Path, commit: str) -> dict[Path, dict[Path, bytes]]:
    folders: dict[Path, dict[Path, bytes]] = defaultdict(dict)
    with tarfile.open(fileobj=io.BytesIO(_archive(root, commit))) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                folders[root.joinpath(*Path(member.name).parts[:_DEPTH])][root / member.name] = file.read()
    return folders


def _archive(root: Path, commit: str) -> bytes:
    cause = f"The reports' runs are in commit {commit[:7]}"
    if not (root / ".git").exists():
        sys.exit(f"{cause}, and this copy has no git history. Get the project with `git clone`, and run this there.")
    command = ["git", "-c", "core.autocrlf=false", "archive", commit, "--", *_STORED]
    try:
        done = subprocess.run(command, cwd=root, capture_output=True, check=False)
    except FileNotFoundError:
        sys.exit(f"{cause}, and reading it needs git. Install git.")
    if done.returncode:
        sys.exit(
            f"{cause}, which git cannot read here ({done.stderr.decode().strip()}). "
            "In a shallow clone, first run: git fetch --unshallow"
        )
    return done.stdout


if __name__ == "__main__":
    restore()
