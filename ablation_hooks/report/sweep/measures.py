"""What the measures, grids and verdicts are called, and how their numbers are written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from ablation_hooks.analysis.results import Analysis
from ablation_hooks.analysis.settings import ALPHA, OVERALL
from ablation_hooks.report import columns
from ablation_hooks.report.document import Column, Row
from ablation_hooks.report.rows import where
from ablation_hooks.report.sweep.heading import is_translation
from ablation_hooks.report.wording import POINTS, Unit, equation, known, listed

ABLATED = {
    "single": "one head ablated",
    "all-but-one": "one head kept in its layer",
    "layer": "a whole layer ablated",
    "custom": "the named heads ablated",
}
CAUSES = {
    "information": "information",
    "label_bias": "label bias",
    "confidence": "confidence",
    "mixed": "mixed",
    "unknown": "unknown",
}
NOUN = {"single": "head", "all-but-one": "all-but-one condition", "layer": "layer", "custom": "named condition"}


@dataclass(frozen=True)
class Measure:
    name: str
    noun: str
    header: str
    unit: Unit
    after: str = ""
    margin: float | None = None
    approximate: bool = False

    @property
    def signed(self) -> bool:
        return self.name != "sensitivity"

    @property
    def change(self) -> str:
        """For the middle of a sentence."""
        change = f"change in {self.noun}" if self.signed else "mean absolute change in gold log-probability"
        return f"approximate {change}" if self.approximate else change

    @property
    def harm(self) -> str:
        """What the most important head has the most of."""
        return "loss" if self.signed else "sensitivity"

    @property
    def harmed(self) -> str:
        return f"lowered {self.noun}" if self.signed else "changed anything"

    @property
    def title(self) -> str:
        return self.change[0].upper() + self.change[1:] + (" (points)" if self.after else "")

    @property
    def within_margin(self) -> str:
        size = (self.margin or 0) * self.unit.factor
        return f"within ±{size:g}{' point' if self.after and size == 1 else self.after}"

    def in_words(self, row: Row, key: str = "estimate") -> str:
        return self.unit.in_words(row[key], row["low"], row["high"], self.after)

    def column(self, key: str = "estimate") -> Column:
        return columns.estimate(f"{self.header} [95% CI]", key, self.unit)

    def key(self, *, undone: bool) -> str:
        """What the marks mean."""
        if self.margin is None:
            return "Sensitivity gets no verdict."
        flagged = "† matters, but mostly through label bias or confidence; " * undone
        return f"* matters (q < {ALPHA}); {flagged}? undecided; no mark: {self.within_margin}."


_MEASURES = {
    "accuracy": Measure("accuracy", "accuracy", "Δ accuracy", POINTS, " points"),
    "macro_f1": Measure("macro_f1", "macro-F1", "Δ macro-F1", POINTS, " points"),
    "logprob": Measure("logprob", "gold log-probability", "Δ log-prob", Unit(4, signed=True)),
    "calibrated": Measure("calibrated", "calibrated log-probability", "Δ calibrated", Unit(4, signed=True)),
    "sensitivity": Measure("sensitivity", "sensitivity", "Sensitivity", Unit(4)),
}
_UNDONE = ("label_bias", "confidence")
_IN_TRANSLATION = {"accuracy": "token accuracy", "logprob": "log-probability per token"}


def measure_of(analysis: Analysis, name: str | None = None, grid: str | None = None) -> Measure:
    """By default the chosen measure. It is approximate if a screen's estimates enter it in `grid`, or in any grid."""
    name, effects = name or analysis.settings.measure, analysis.effects
    estimated = effects[effects["approximate"].astype(bool) & (effects["measure"] == name)]
    approximate = len(estimated) > 0 if grid is None else bool((estimated["grid"] == grid).any())
    noun = (_IN_TRANSLATION.get(name) if is_translation(analysis) else None) or _MEASURES[name].noun
    return replace(_MEASURES[name], noun=noun, margin=analysis.settings.margins.get(name), approximate=approximate)


def headline_grid(analysis: Analysis) -> str:
    return analysis.grids[0] if analysis.grids else "single"


def overall(analysis: Analysis) -> str:
    """The language whose rows stand for the whole run."""
    return OVERALL if len(analysis.languages) > 1 else analysis.languages[0]


def pooled(analysis: Analysis, table: pd.DataFrame, **values: object) -> pd.DataFrame:
    return where(table, language=overall(analysis), **values)


def scope(analysis: Analysis, rows: pd.DataFrame) -> str:
    """Opens a sentence on some rows of `overall`."""
    name = rests_on(analysis, rows)
    return f"With {name}" if " pooled" in name else f"In {name}"


def rests_on(analysis: Analysis, rows: pd.DataFrame) -> str:
    """The languages behind some rows of `overall`."""
    return pool_name(analysis.languages, rows["languages"].unique())


def pool_name(languages: Sequence[str], pools: Sequence[str]) -> str:
    """`pools` are values of a column `languages`."""
    inside = [name for name in languages if any(f", {name}, " in f", {pool}, " for pool in pools)]
    outside = [name for name in languages if name not in inside]
    if len(pools) > 1:
        return f"{pool_name(languages, [', '.join(inside)])}, where scored"
    if len(inside) == 1:
        return inside[0] + " alone" * bool(outside)
    if len(outside) < min(len(inside), 4) or not inside:
        return f"all languages but {listed(outside)} pooled" if outside and inside else "all languages pooled"
    return f"{listed(inside)} pooled" if len(inside) < 5 else f"{len(inside)} of {len(languages)} languages pooled"


def claims_nothing(analysis: Analysis) -> bool:
    """Whether every language is at chance."""
    return len(analysis.excluded) == len(analysis.languages)


def shown_languages(analysis: Analysis) -> list[str]:
    """With one language, `all` would only repeat it."""
    return list(dict.fromkeys([*analysis.languages, overall(analysis)]))


def in_language(language: str, rows: pd.DataFrame) -> str:
    """`rows` are those of every language, in one grid."""
    own = rows[rows["language"] == language]
    if language == OVERALL:
        return pool_name([name for name in rows["language"].unique() if name != OVERALL], own["languages"].unique())
    return language + " (at chance)" * bool(own["at_chance"].any())


def is_undone(effects: pd.DataFrame) -> pd.Series:
    """Whether calibration undoes most of each effect; where the cause is unknown, whether a temperature does."""
    return effects["cause"].isin(_UNDONE) | (effects["temperature_only"] & (effects["cause"] == "unknown"))


def _dagger(effect: Row) -> str:
    cause = effect.get("cause")
    return "†" * bool(cause in _UNDONE or (cause == "unknown" and effect["temperature_only"]))


def mark(effect: Row) -> str:
    if effect["verdict"] == "matters":
        return _dagger(effect) or "*"
    return "?" if effect["verdict"] == "undecided" else ""


def verdict(effect: Row) -> str:
    """`hurts` and `helps` are the two ways to matter. Only a head's `role` can call it dispensable."""
    small = effect["verdict"] == "dispensable" and effect["role"] != "dispensable"
    return "small" if small else (effect["direction"] or effect["verdict"]) + _dagger(effect)


def effect_details(effect: Row, measure: Measure) -> str:
    """For hover."""
    language = "pooled" if effect["language"] == OVERALL else effect["language"]
    lines = [f"{effect['condition']}, {language}" + " (at chance)" * effect["at_chance"], measure.in_words(effect)]
    if known(effect["q"]):
        lines.append(equation("q", effect["q"]))
    if effect["verdict"]:
        lines.append(effect["verdict"] + (f": ablating {effect['direction']}" if effect["direction"] else ""))
    if effect["cause"]:
        lines.append(f"cause: {CAUSES[effect['cause']]}")
    return "\n".join([*lines, f"n = {effect['n']:,}" + ", approximate" * bool(effect["approximate"])])
