"""A study's scores as tables. Every interval is 95%, with the sentences that hide one word as a cluster. No torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.analysis.estimates import Estimate, change_of, mean_of, share_of
from ablation_hooks.studies.language_id.claims import claims_of
from ablation_hooks.studies.language_id.directions import LanguageDirections, load_directions
from ablation_hooks.studies.language_id.scores import CONDITIONS, ELSEWHERE, WORDS, TrialScores

TOP = 100
EFFECT_COLUMNS = ["template", "push", "word", "delta_logprob", "low", "high"]


@dataclass(frozen=True, eq=False)
class LanguageIdResults:
    """`template` is a sentence's language, `push` the one pushed towards, and a delta is after minus before."""

    scores: TrialScores
    directions: LanguageDirections
    predictions: pd.DataFrame | None = None
    """For the typed sentences, which are not stored."""

    @cached_property
    def classifiers(self) -> pd.DataFrame:
        table = pd.DataFrame(self.scores.accuracy, columns=["accuracy", "low", "high"])
        table.insert(0, "classifier", range(1, len(table) + 1))
        return table

    @cached_property
    def effects(self) -> pd.DataFrame:
        """The paper's five words under the push: `effects.csv`."""
        rows = self.changes[(self.changes["intervention"] == "push") & self.changes["word"].isin(WORDS)]
        return rows[EFFECT_COLUMNS].reset_index(drop=True)

    @cached_property
    def changes(self) -> pd.DataFrame:
        """Of every word's log-probability under every intervention. `rose` is the share of sentences where it did."""
        rows = []
        for key, (before, after), clusters in self._cells(self.scores.logprob, untouched=False):
            for column, word in enumerate(WORDS + ELSEWHERE):
                delta = after[:, column] - before[:, column]
                change = mean_of(delta, clusters)
                rose = share_of(np.where(np.isnan(delta), np.nan, delta > 0), clusters)
                rows.append(
                    {**key, "word": word, "n": change.n, "before": mean_of(before[:, column]).value}
                    | _named("delta_logprob", change)
                    | _named("rose", rose, "rose_")
                )
        return pd.DataFrame(rows)

    @cached_property
    def priors(self) -> pd.DataFrame:
        """KL(the unigram distribution of `language` ‖ the prediction), in nats."""
        rows = [
            {**key, "language": code}
            | _named("before", mean_of(before[:, side], clusters), "before_")
            | _named("after", mean_of(after[:, side], clusters), "after_")
            | _named("delta", mean_of(after[:, side] - before[:, side], clusters))
            for key, (before, after), clusters in self._cells(self.scores.divergence, untouched=False)
            for side, code in enumerate(self.directions.languages)
        ]
        return pd.DataFrame(rows)

    @cached_property
    def top100(self) -> pd.DataFrame:
        """How often a subword of the original word is among the first mask's 100 best predictions."""
        rows = [
            {**key, "n": len(after)}
            | _named("accuracy", share_of(after, clusters))
            | _named("delta", change_of(after - before, clusters), "delta_")
            for key, (before, after), clusters in self._cells(self.scores.rank <= TOP, untouched=True)
        ]
        table = pd.DataFrame(rows)
        table.loc[table["intervention"] == "none", ["delta", "delta_low", "delta_high"]] = np.nan
        return table

    @cached_property
    def claims(self) -> pd.DataFrame:
        """The paper's findings, and the direct tests, for the push away from each template's language."""
        return claims_of(self.scores, self.directions.languages)

    @cached_property
    def items(self) -> pd.DataFrame:
        """A row for each sentence and condition, with each word's log-probability: for statistics of your own."""
        scores, codes = self.scores, self.directions.languages
        trial = {"template": np.array(codes)[scores.template], "item": scores.item, "cluster": scores.cluster}
        tables = [
            pd.DataFrame(
                trial
                | self._condition(index)
                | dict(zip(WORDS + ELSEWHERE, scores.logprob[:, index].T, strict=True))
                | {"rank": scores.rank[:, index]}
                | {f"divergence_{code}": scores.divergence[:, index, side] for side, code in enumerate(codes)}
            )
            for index in range(len(CONDITIONS))
        ]
        return pd.concat(tables).sort_values(["template", "item"], kind="stable", ignore_index=True)

    def _cells(self, values: np.ndarray, untouched: bool) -> Iterator[tuple[dict[str, Any], np.ndarray, np.ndarray]]:
        """For each template and condition: its key, the values before and after, and their clusters."""
        for side, code in enumerate(self.directions.languages):
            own = self.scores.template == side
            by_condition = values[own].astype(float).swapaxes(0, 1)
            for index in range(0 if untouched else 1, len(CONDITIONS)):
                yield {"template": code, **self._condition(index)}, by_condition[[0, index]], self.scores.cluster[own]

    def _condition(self, index: int) -> dict[str, Any]:
        intervention, towards = CONDITIONS[index]
        return {"intervention": intervention, "push": "none" if towards is None else self.directions.languages[towards]}


def load_language_id(folder: str | PathLike[str]) -> LanguageIdResults:
    """The results of the latest finished `ablate language-id` in the folder."""
    return LanguageIdResults(TrialScores.read(Path(folder).expanduser()), load_directions(folder))


def _named(name: str, estimate: Estimate, prefix: str = "") -> dict[str, float]:
    return {name: estimate.value, f"{prefix}low": estimate.low, f"{prefix}high": estimate.high}
