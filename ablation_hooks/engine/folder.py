"""Opening a run's folder for writing: the manifest that a command wants, and the one to go on with."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ablation_hooks.data.registry import one_path, one_spelling
from ablation_hooks.digests import digest
from ablation_hooks.engine import default_model, references
from ablation_hooks.engine.settings import DEFAULT_MODEL, Settings
from ablation_hooks.engine.subject import Subject
from ablation_hooks.errors import UserError
from ablation_hooks.hooks.conditions import Condition, Layout
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.runs.identity import library_versions
from ablation_hooks.runs.manifest import FILE_NAME, FORMAT, Manifest, extended, read_manifest

_RUNS, _PREFIX = Path("runs"), "sweep-"


def wanted_manifest(
    settings: Settings, subject: Subject, hook: Hook, layout: Layout, conditions: Sequence[Condition]
) -> Manifest:
    """All but `default_model`, `precision`, `unit_size` and `warnings`."""
    description, samples = subject.description(), subject.samples
    sizes = {code: len(sample.clusters) for code, sample in samples.items()}
    alignment = {code: sample.alignment for code, sample in samples.items()}
    return {
        "format": FORMAT,
        "settings": {"model": description["model"]["name"], **asdict(settings)},
        **description,
        "parallel": description["parallel"] and len(set(alignment.values())) == 1,
        "heads": {str(layer): list(heads) for layer, heads in layout.items()},
        "languages": {code: {**sample.groups, "examples": sizes[code]} for code, sample in samples.items()},
        "plan": {
            "examples": {code: min(size, settings.limit or size) for code, size in sizes.items()},
            "conditions": [condition.name for condition in conditions],
        },
        "fingerprints": {
            **description["fingerprints"],
            "hook": hook.fingerprint(),
            "data": {code: sample.digest for code, sample in samples.items()},
            "alignment": alignment,
        },
        "versions": library_versions(),
    }


def default_folder(manifest: Manifest) -> Path:
    """One folder for all the commands that can extend each other, however they spell their paths."""
    wanted = _default_name(manifest)
    # An earlier release named its folders by the paths as they were typed.
    for folder in () if wanted.exists() else sorted(_RUNS.glob(f"{_PREFIX}*")):
        with suppress(UserError):
            if _default_name(read_manifest(folder)) == wanted:
                return folder
    return wanted


def _default_name(manifest: Manifest) -> Path:
    settings, fingerprints = dict(manifest["settings"]), manifest["fingerprints"]
    settings["task"] = one_spelling(settings["task"])
    settings |= {name: one_path(settings[name]) for name in ("data", "include_path") if settings.get(name)}
    identity = digest(
        [settings[name] for name in ("task", "data", "split", "seed", "max_length", "label_order", "dtype")],
        [settings.get(name) for name in ("include_path", "num_fewshot", "metric")],
        [fingerprints[name] for name in ("weights", "tokenizer", "hook")],
    )
    return _RUNS / f"{_PREFIX}{identity[:8]}"


def model_by_default(settings: Settings, hook: Hook) -> str:
    """Without --out, the folder's name depends on the model. So look for one that this very command began."""
    if settings.out:
        return default_model.default_of_run(Path(settings.out))
    for folder in sorted(_RUNS.glob(f"{_PREFIX}*")):
        with suppress(UserError):  # Another command's folder may be unreadable.
            stored = read_manifest(folder)
            name, fingerprints = stored["model"]["name"], stored["fingerprints"] | {"hook": hook.fingerprint()}
            wanted = _default_name({"settings": asdict(settings), "fingerprints": fingerprints})
            if wanted in (folder, _default_name(stored)) and name == default_model.recorded_default(stored):
                return name
    return DEFAULT_MODEL


def opened(folder: Path, wanted: Manifest) -> tuple[Manifest, bool]:
    """The manifest to go on with, and whether the folder already holds results. Claim the folder first."""
    has_results = any(folder.glob("units/*/*.parquet"))
    is_run = (folder / FILE_NAME).exists()
    stored = read_manifest(folder) if is_run else wanted
    manifest = extended(folder, stored, wanted) if has_results else wanted
    manifest[default_model.KEY] = default_model.recorded_default(stored) if is_run else DEFAULT_MODEL
    if is_run and not has_results:
        # Nothing is lost, and a hook that failed on its first example can be mended and tried again.
        for language in stored["languages"]:
            (folder / references.FOLDER / f"{language}.safetensors").unlink(missing_ok=True)
    return manifest, has_results
