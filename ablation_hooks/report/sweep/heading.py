"""What a run is, and what a reader must know before trusting its numbers."""

from ablation_hooks.analysis.results import Analysis
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS, OVERALL
from ablation_hooks.report.wording import COUNT, counted, listed, rate
from ablation_hooks.runs.audit import Audit
from ablation_hooks.runs.counts import token_warnings, truncation


def model_name(analysis: Analysis) -> str | None:
    return (analysis.manifest or {}).get("model", {}).get("name")


def is_translation(analysis: Analysis) -> bool:
    return option(analysis, "task") == "translation"


def title(analysis: Analysis) -> str:
    return f"Head ablation: {model_name(analysis) or analysis.name}"


def subtitle(analysis: Analysis) -> str:
    size = f"{counted(len(analysis.languages), 'language')}, {items(analysis)}"
    conditions = f"{counted(analysis.effects['condition'].nunique(), 'condition')} besides the baseline"
    if analysis.manifest is None:
        return f"A table of scores: {size}, {conditions}."
    return f"Run {analysis.name}: {data_name(analysis)}; {size}; {conditions}; hook {option(analysis, 'hook')}."


def option(analysis: Analysis, name: str) -> str:
    """One of the run's settings; empty if it has none."""
    value = (analysis.manifest or {}).get("settings", {}).get(name)
    return "" if value is None else str(value)


def data_name(analysis: Analysis) -> str:
    source = f" of {data}" if (data := option(analysis, "data")) else ""
    shots = f", {count}-shot" if (count := option(analysis, "num_fewshot")) else ""
    metric = f", scored by {name}" if (name := option(analysis, "metric")) else ""
    split = f", {name} split" if (name := option(analysis, "split")) else ""
    return f"task {option(analysis, 'task')}{split}{source}{shots}{metric}"


def items(analysis: Analysis) -> str:
    sizes = analysis.baselines.loc[analysis.baselines["language"] != OVERALL, "n"]
    if sizes.min() < sizes.max():
        return f"{COUNT(sizes.min())} to {COUNT(sizes.max())} items each"
    return counted(sizes.min(), "item") + " each" * (len(sizes) > 1)


def doubts(analysis: Analysis) -> list[str]:
    """What the sweep told its user to doubt, such as the order of the labels."""
    manifest = analysis.manifest or {}
    # The warnings are the latest command's, and the counts are of every language.
    return list(dict.fromkeys([*(manifest.get("warnings") or ()), *token_warnings(manifest.get("counts", {}))]))


def warnings(analysis: Analysis) -> list[str]:
    sentences = list(dict.fromkeys([*doubts(analysis), *analysis.notes]))
    counts = (analysis.manifest or {}).get("counts", {})
    if any(own["truncated"] for own in counts.values()):
        sentences.append(truncation(counts))
    if audit := analysis.audit:
        # The audit's own warning, which the notes hold, belongs after its figures.
        sentences = [sentence for sentence in sentences if sentence != audit.warning]
        sentences.append(f"{audit_in_words(audit)} {audit.warning or ''}".rstrip())
    baselines = analysis.baselines[analysis.baselines["language"] != OVERALL]
    if len(few := baselines.loc[baselines["clusters"] < FEWEST_CLUSTERS, "language"]):
        sentences.append(
            f"Too few items for a verdict in {listed(few)}: one needs {FEWEST_CLUSTERS} independent clusters of items."
        )
    return sentences


def audit_in_words(audit: Audit) -> str:
    estimated = f"The screen estimated {audit.estimated:,} of {audit.pairs:,} (example, head) pairs."
    bound = f"95% upper bound {rate(audit.upper_bound)}"
    if not audit.audited:
        return f"{estimated} No pair was audited, so the miss rate is unknown ({bound})."
    return (
        f"{estimated} Its audit computed {audit.audited:,} skipped pairs and found {audit.missed:,} with a changed "
        f"prediction: an estimated miss rate of {rate(audit.miss_rate)} of all pairs ({bound})."
    )


def stamps(analysis: Analysis) -> list[str]:
    sentences = doubts(analysis)
    if analysis.progress and analysis.progress[0] < analysis.progress[1]:
        sentences.append(f"Unfinished run: {analysis.progress[0]:,} of {analysis.progress[1]:,} rows.")
    if analysis.audit:
        sentences.append("Screened run: log-probabilities are approximate.")
        if analysis.audit.warning:
            sentences.append(f"The screen's miss rate may be as high as {rate(analysis.audit.upper_bound)}.")
    return sentences
