"""What the driver needs from a model and its task. A new kind of task implements these, and gets the rest."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from torch import Tensor, nn

from ablation_hooks.engine.examples import Intervention
from ablation_hooks.hooks.conditions import Condition


@dataclass(frozen=True)
class Sample:
    """One language's items."""

    groups: Mapping[str, str]
    """The language's name, family, branch and script, where known."""
    clusters: np.ndarray
    """Each item's cluster."""
    digest: str
    alignment: str
    """A digest of what parallel items share, such as their labels."""
    columns: pd.DataFrame | None = None
    """Those of the data that `--keep` names."""


@dataclass(frozen=True)
class Scorer:
    score: Callable[[str, Mapping[int, Sequence[Condition]], Intervention], pd.DataFrame]
    """From a language and its items' conditions to a row for each pair: a unit, less `language` and `cluster`."""
    precision: str
    """As really used."""


class Subject(Protocol):
    @property
    def model(self) -> nn.Module:
        """In fp32, on the device."""

    @property
    def samples(self) -> Mapping[str, Sample]: ...

    def description(self) -> dict[str, Any]:
        """The manifest's `model`, `labels`, `label_order`, `parallel`, `probe`, and the model's `fingerprints`."""

    def doubts(self) -> list[str]:
        """What the user should know before trusting the run. May run the model a little."""

    def reference(self, language: str, items: Sequence[int]) -> Iterable[Mapping[str, Tensor]]:
        """The model's inputs for a hook's `prepare` step, in batches."""

    def scorer(
        self, language: str, conditions: Sequence[Condition], intervention: Intervention, precision: str
    ) -> Scorer:
        """The fastest way to score that agrees with the plain loop on an example of `language`."""
