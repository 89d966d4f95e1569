"""The classifiers' directions, and their file. Needs no torch."""

from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path

import numpy as np

from ablation_hooks.errors import UserError
from ablation_hooks.studies.language_id.described import read_described, write_described
from ablation_hooks.studies.language_id.settings import ALPHA

FILE_NAME = "directions.safetensors"
_KIND = "language directions"


@dataclass(frozen=True, eq=False)
class LanguageDirections:
    """`layer`, `alpha` and `count` are the defaults of a push: from a study, those that it measured."""

    vectors: np.ndarray
    """`[direction, width]`, orthonormal, the best classifier first. Each is positive towards the second language."""
    languages: tuple[str, str]
    layer: int
    alpha: float = ALPHA
    count: int | None = None
    fit_layer: int | None = None
    model: str | None = None
    weights: str | None = None
    """The fingerprint of that model."""
    vocabulary: int | None = None
    """Its size, by which a push tells that model, or one fine-tuned from it, from others of its width."""

    def __post_init__(self) -> None:
        vectors = np.asarray(self.vectors, np.float32)
        if vectors.ndim != 2 or not np.allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=1e-4):
            raise UserError("The directions must be the rows of a matrix, of length 1 and at right angles.")
        object.__setattr__(self, "vectors", vectors)
        object.__setattr__(self, "languages", tuple(code.lower() for code in self.languages))

    def save(self, path: str | PathLike[str]) -> None:
        description = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "vectors"}
        write_described(Path(path), _KIND, {"vectors": self.vectors}, description)


def load_directions(path: str | PathLike[str]) -> LanguageDirections:
    """From the folder of an `ablate language-id`, or from its `directions.safetensors`."""
    path = Path(path).expanduser()
    arrays, description = read_described(path if path.is_file() else path / FILE_NAME, _KIND)
    return LanguageDirections(arrays["vectors"], **description)
