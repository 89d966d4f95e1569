"""Makes adapters and run folders small enough to commit: `shrink.py adapter FROM TO`, or `shrink.py run FOLDER`."""

import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from ablation_hooks.runs.files import write_atomically
from ablation_hooks.runs.lock import locked
from ablation_hooks.runs.manifest import read_manifest
from ablation_hooks.runs.training_record import FILE_NAME
from ablation_hooks.runs.units import read_units, unit_paths, write_unit

WEIGHTS = "adapter_model.safetensors"
# fp32 has 24. The rest is mostly rounding noise, which does not compress and would fill over a quarter of a run.
SIGNIFICANT_BITS = 16


def shrink_adapter(trained: Path, kept: Path) -> None:
    """In fp16, and without the tokenizer, which is its base's. The weights come last, and so mark a whole copy."""
    kept.mkdir(parents=True, exist_ok=True)
    for name in ("adapter_config.json", FILE_NAME):
        shutil.copyfile(trained / name, kept / name)
    halves = {name: weight.astype(np.float16) for name, weight in load_file(trained / WEIGHTS).items()}
    write_atomically(kept / WEIGHTS, save(halves, metadata={"format": "pt"}))


def shrink_run(folder: Path) -> None:
    """Rounds the log-probabilities in place, by at most 1 part in 65,536. Predictions stay, and the run can go on."""
    languages = read_manifest(folder)["languages"]
    with locked(folder):
        for path in (path for language in languages for path in unit_paths(folder, language)):
            rows = read_units([path])
            exact = rows.filter(regex="^logprob")
            fraction, exponent = np.frexp(exact.to_numpy())
            rounded = np.ldexp(np.round(np.ldexp(fraction, SIGNIFICANT_BITS)), exponent - SIGNIFICANT_BITS)
            if not np.array_equal(rounded, exact):
                rows[exact.columns] = rounded
                write_unit(path, rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["adapter", trained, kept]:
            shrink_adapter(Path(trained), Path(kept))
        case ["run", folder]:
            shrink_run(Path(folder))
        case _:
            sys.exit(__doc__)
