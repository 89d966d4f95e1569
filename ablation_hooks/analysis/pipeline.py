"""`analyze`: from runs or tables to their statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack, overload

from ablation_hooks.analysis.caveats import caveats
from ablation_hooks.analysis.comparison import Comparison
from ablation_hooks.analysis.groups import GroupSource, groupings_of, read_groups
from ablation_hooks.analysis.harness_logs import gathered
from ablation_hooks.analysis.measures import available_measures, why_not_calibrated
from ablation_hooks.analysis.reading import Source, read_scores
from ablation_hooks.analysis.results import Analysis
from ablation_hooks.analysis.scores import ItemScores
from ablation_hooks.analysis.settings import FROM_LOGPROB, MARGINS, AnalysisSettings
from ablation_hooks.analysis.subsets import MOST_SUBSETS
from ablation_hooks.errors import UserError, unknown
from ablation_hooks.runs.metrics import Metric


class _Options(TypedDict, total=False):
    measure: str | Metric | None
    groups: GroupSource | None
    include_chance: bool
    margins: Mapping[str, float] | None
    reference: str
    seed: int
    by: str | None


@overload
def analyze(source: list | tuple, **options: Unpack[_Options]) -> Analysis | Comparison: ...
@overload
def analyze(source: Source, **options: Unpack[_Options]) -> Analysis: ...
def analyze(
    source: Source | Sequence[Source | Sequence[Source]],
    *,
    measure: str | Metric | None = None,
    groups: GroupSource | None = None,
    include_chance: bool = False,
    margins: Mapping[str, float] | None = None,
    reference: str = "en",
    seed: int = 0,
    by: str | None = None,
) -> Analysis | Comparison:
    """The statistics of a run, as an `Analysis`; of a list of two or more, as a `Comparison`.

    Args:
        source: A run, its folder, a DataFrame with the columns of `run.examples()`, or such a table as a CSV or
            Parquet file. In a list, an inner list holds runs that differ only in the training seed. The harness's
            `--log_samples` folders or files in one list are the conditions of one run.
        measure: What languages and runs are compared by: logprob (the default), calibrated, accuracy, macro_f1 or
            sensitivity. Or one of a task's metrics (by default its first), or any numeric column of a table: by name,
            or as a `Metric` that gives its direction, unit, margin and weight.
        groups: Groups of languages, besides family, branch and script: a mapping, or a CSV, YAML or JSON file.
        include_chance: Judge, pool and compare the languages that are not clearly above chance like any other.
        margins: By measure, the size below which an effect is dispensable. Accuracy and F1 are fractions.
        reference: The language that transfer starts from.
        seed: Of the splits, permutations and bootstraps.
        by: A column of the data, such as `genre`, by whose values the table `by_column` splits the effects.
    """
    name = measure.name if isinstance(measure, Metric) else measure
    if measure is not None and not (isinstance(name, str) and name):
        raise UserError(f"Cannot measure {measure!r}. Give one name, or one Metric.")
    if not isinstance(seed, int) or seed < 0:
        raise UserError(f"The seed is {seed!r}. Give a whole number, 0 or more.")
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise UserError(f"Cannot split by {by!r}. Name one column, such as by='genre'.")
    own_groups = read_groups(groups)
    entries = [entry[0] if isinstance(entry, list | tuple) and len(entry) == 1 else entry for entry in _listed(source)]
    sets = [gathered(_listed(entry)) for entry in gathered(entries)]
    if not sets or not all(sets):
        raise UserError("There is nothing to analyse. Name a run's folder, or a table.")

    read: dict[str, tuple[ItemScores, list[str]]] = {}
    replicates = []
    for sources in sets:
        for one in sources:
            notes: list[str] = []
            scores = read_scores(one, notes, measure, by)
            measure = measure or next(iter(scores.metrics), None)
            if len(scores.subsets) > MOST_SUBSETS:
                raise UserError(
                    f"The column `{by}` has {len(scores.subsets):,} values, and effects are split by {MOST_SUBSETS} at "
                    "most. Put its values into fewer groups."
                )
            name, copies = scores.name, 1
            while name in read:
                name = f"{scores.name} {(copies := copies + 1)}"
            read[name] = replace(scores, name=name), [*notes, *caveats(scores)]
        if len(sources) > 1:
            replicates.append(list(read)[-len(sources) :])

    all_scores = [scores for scores, _ in read.values()]
    chosen = _shared_metric(all_scores) or str(measure or "logprob")
    settings = AnalysisSettings(chosen, _margins(margins or {}, all_scores), include_chance, reference, seed, by)
    if lacking := [name for name, (scores, _) in read.items() if settings.measure not in available_measures(scores)]:
        cause = "no labels and predictions" if measure == "macro_f1" else "a `logprob` that is empty or constant"
        if measure == "calibrated" and (reason := why_not_calibrated(read[lacking[0]][0])):
            raise UserError(f"Cannot measure calibrated in {lacking[0]}: {reason}. Choose --measure logprob.")
        if measure is not None:
            raise UserError(f"Cannot measure {measure}: {lacking[0]} has {cause}. Choose --measure accuracy.")
        settings = replace(settings, measure="accuracy")
        for _, notes in read.values():
            notes.append(f"Languages are compared by accuracy, because {lacking[0]} has {cause}.")
    runs = {
        name: Analysis(scores, groupings_of(scores, own_groups, notes), settings, notes)
        for name, (scores, notes) in read.items()
    }
    return Comparison(runs, replicates) if len(runs) > 1 else next(iter(runs.values()))


def _listed(value: object) -> list:
    return list(value) if isinstance(value, list | tuple) else [value]


def _shared_metric(runs: list[ItemScores]) -> str | None:
    """The name of the chosen metric, which must mean the same in every run; None for classifiers."""
    leads = [next(iter(run.metrics.values()), None) for run in runs]
    meanings = [lead and (lead.name, lead.higher_is_better, lead.unit, lead.weight) for lead in leads]
    if other := next((run for run, own in zip(runs, meanings, strict=True) if own != meanings[0]), None):
        raise UserError(
            f"{runs[0].name} and {other.name} are not measured alike: their metrics differ in name, direction, unit "
            "or weight. Name one that both have with --measure, or report each alone."
        )
    return leads[0].name if leads[0] else None


def _margins(own: Mapping[str, float], runs: list[ItemScores]) -> dict[str, float]:
    """Runs side by side share a metric's margin: the smallest."""
    of_metrics: dict[str, float] = {}
    for metric in (metric for run in runs for metric in run.metrics.values()):
        assert metric.margin is not None
        of_metrics[metric.name] = min(metric.margin, of_metrics.get(metric.name, metric.margin))
    usual = of_metrics or MARGINS | {"calibrated": own.get("logprob", MARGINS["logprob"]) / 2}
    for measure, margin in (dict(own) | usual | dict(own)).items():
        if measure not in usual:
            raise unknown("measure with a margin", measure, usual)
        if not 0 < margin < (float("inf") if of_metrics or measure in FROM_LOGPROB else 1):
            point = "" if of_metrics else "; one point is 0.01"
            raise UserError(f"The margin of {measure} is {margin}. Give a positive number{point}.")
    return usual | dict(own)
