"""The probes beside the methods that need no training."""

from collections.abc import Iterator
from itertools import product

from ablation_hooks.analysis.settings import OVERALL
from ablation_hooks.report import columns
from ablation_hooks.report.charts import Axis, Dots, series_of
from ablation_hooks.report.document import Figure, Section, Table
from ablation_hooks.report.rows import records, where
from ablation_hooks.report.wording import COUNT, PERCENT, counted, known, listed
from ablation_hooks.studies.winograd.report.probes import accuracy_columns
from ablation_hooks.studies.winograd.results import WinogradResults

_INPUTS = {"masked": "Masked LM", "unmasked": "Unmasked", "pll": "PLL"}
_UNITS = {"sum": "sum", "per_subword": "per subword", "per_word": "per word"}
METHODS = {
    "probe_all_paper": "Probe, all heads",
    "probe_top_paper": "Probe, top five",
    "probe_all_strict": "Probe, all heads, strict",
    "probe_top_strict": "Probe, top five, strict",
    "mas_all": "MAS, all heads",
    "mas_top_paper": "MAS, top five",
    "mas_top_strict": "MAS, top five, strict",
    "candidate": "Masked LM, candidate only",
    **{f"{name}_{unit}": f"{_INPUTS[name]}, {_UNITS[unit]}" for name, unit in product(_INPUTS, _UNITS)},
}
_HEADLINE = ("mas_all", "mas_top_strict", "candidate", "masked_sum", "pll_sum")
_DRAWN = ("probe_top_strict", "mas_top_strict", "candidate", "pll_sum")


def findings(results: WinogradResults) -> Iterator[str]:
    rows = [row for row in records(results.methods, language=OVERALL) if row["method"] in _HEADLINE]
    scores = [
        f"{PERCENT.in_words(row['accuracy'], row['low'], row['high'], '%')} by “{METHODS[row['method']]}”"
        + f" on {counted(row['n'], 'row')}" * (row["n"] < rows[0]["n"])
        for row in rows
        if known(row["accuracy"])
    ]
    mix = " Fewer rows are another mix of languages, so compare those by language." * any(
        row["n"] < rows[0]["n"] for row in rows
    )
    yield f"The baselines' accuracies are {listed(scores)}.{mix}"


def section(results: WinogradResults) -> Section:
    methods = results.methods
    wide, shown = accuracy_columns(methods, "method", "language")
    wide["n"] = where(methods, language=OVERALL)["n"].to_numpy()
    note = (
        f"Accuracy in percent [95% CI]; a tie counts as half. Probes are trained on {results.source}. MAS: the "
        "candidate that attends more to the pronoun, by the heads' majority or the top five's sum. Methods with "
        "fewer rows have another mix of languages under “all”."
    )
    if results.precision:
        note += (
            " The others put each candidate in the pronoun's place, and add up the sentence's log-probabilities with "
            "the candidate masked, nothing masked, or each subword masked in turn (PLL, pseudo-log-likelihood). "
            "Candidate only: the mean over the masked subwords."
        )
    keys = [columns.text("Method", "method", METHODS), columns.number("Rows", "n", COUNT)]
    table = Table("methods", "Probes and baselines", note, wide, [*keys, shown[-1], *shown[:-1]], methods)
    series = [
        series_of(METHODS[name], rows, "language", "accuracy", PERCENT)
        for name in _DRAWN
        if len(rows := where(methods, method=name))
    ]
    chart = Dots("", Axis("Language", list(methods["language"].unique())), "Accuracy (%)", series, reference=50)
    figure = Figure("methods", "Methods by language", "", [chart], "Lines are 95% intervals; 50% is chance.")
    return Section("methods", "Probes and baselines", [table, figure])
