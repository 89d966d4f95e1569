"""Each condition's paired effect, with its interval and a verdict."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ablation_hooks.analysis import intervals
from ablation_hooks.analysis.intervals import Interval, Totals, q_values
from ablation_hooks.analysis.measures import MacroF1, all_or_nothing, available_measures, changes
from ablation_hooks.analysis.scores import CUSTOM, Block, Scores, positions
from ablation_hooks.analysis.screening import screen_bias, widened
from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import ALPHA, FEWEST_CLUSTERS, FROM_LOGPROB, OVERALL, Settings
from ablation_hooks.hooks.conditions import GRIDS


def effect_table(scores: Scores, settings: Settings) -> pd.DataFrame:
    if len(scores.conditions) == 1:
        raise Absent("Only the baseline was scored: no head was ablated.")
    measures, binary = available_measures(scores), all_or_nothing(scores)
    tables: dict[str, list[pd.DataFrame]] = {measure: [] for measure in measures}
    for grid in (*GRIDS, CUSTOM):
        if not len(columns := scores.columns(grid)):
            continue
        blocks = {language: block.take(columns=columns) for language, block in scores.languages.items()}
        place = pd.DataFrame(positions(scores.names(columns)))
        for measure in measures:
            table = estimates(blocks, scores.clusters, measure, binary).join(place, on="column")
            table = judged(table, settings.margins.get(measure)).assign(measure=measure, grid=grid)
            tables[measure].append(table.assign(temperature_only=_temperature_only(table, blocks, measure)))
    return pd.concat([table for measure in measures for table in tables[measure]], ignore_index=True)


def estimates(blocks: Mapping[str, Block], clusters: int, measure: str, binary: bool) -> pd.DataFrame:
    """A row for each language (and all of them) and each column of the blocks that it has rows for."""
    pooled_f1 = MacroF1(list(blocks.values())) if measure == "macro_f1" else None
    totals, pooled = {}, None
    for language, block in blocks.items():
        part = totals[language] = Totals.of(changes(block, measure), block.clusters, clusters)
        if pooled_f1:
            part = Totals.of(pooled_f1.changes(block), block.clusters, clusters)
        pooled = part if pooled is None else pooled + part
    assert pooled is not None
    totals[OVERALL] = pooled

    approximate = np.zeros((len(totals), len(pooled.n)), bool)
    for row, block in enumerate(blocks.values()):
        if block.estimated is not None:
            approximate[row] = block.estimated[:, 1:].any(axis=0)
    approximate[-1] = approximate.any(axis=0)
    bias = screen_bias(list(blocks.values()), measure) if approximate.any() else None
    approximate &= measure in FROM_LOGPROB

    frames = []
    for row, (language, total) in enumerate(totals.items()):
        interval = _interval(total, measure, binary)
        if bias is not None:
            interval = widened(interval, total.mean, bias.shift[row], bias.error[row])
            if measure == "sensitivity":
                interval = interval._replace(low=interval.low.clip(0))
        columns = {"n": total.n, "clusters": total.clusters, "estimate": total.mean, "standard_error": total.error}
        frame = {"language": language, "column": np.arange(len(total.n)), "approximate": approximate[row]}
        frames.append(pd.DataFrame(frame | columns | interval._asdict()))
    table = pd.concat(frames, ignore_index=True)
    return table[table["n"] > 0].reset_index(drop=True)


def _interval(totals: Totals, measure: str, binary: bool) -> Interval:
    if measure == "logprob":
        return intervals.t_interval(totals.mean, totals.error, totals.df)
    if measure == "sensitivity":
        return intervals.log_interval(totals.mean, totals.error, totals.df)
    return intervals.flip_interval(totals) if measure == "accuracy" and binary else intervals.bounded_interval(totals)


def judged(table: pd.DataFrame, margin: float | None) -> pd.DataFrame:
    """Adds `q`, `verdict` and `direction` to one family of `estimates`. A measure without a margin gets no verdict."""
    q, overall = np.full(len(table), np.nan), (table["language"] == OVERALL).to_numpy()
    for family in (overall, ~overall):
        q[family] = q_values(table["p"].to_numpy()[family])
    if margin is None:
        return table.assign(q=q, verdict="", direction="")
    enough = table["clusters"] >= FEWEST_CLUSTERS
    inside = (table["inner_low"] > -margin) & (table["inner_high"] < margin)
    verdict = np.select([enough & inside, enough & (q < ALPHA)], ["dispensable", "matters"], "undecided")
    direction = np.where(verdict == "matters", np.where(table["estimate"] < 0, "hurts", "helps"), "")
    return table.assign(q=q, verdict=verdict, direction=direction)


def vanishes(estimate: np.ndarray, calibrated: np.ndarray) -> np.ndarray:
    """Whether under half of an effect is left once temperatures are fitted."""
    return calibrated * np.sign(estimate) < np.abs(estimate) / 2


def _temperature_only(table: pd.DataFrame, blocks: Mapping[str, Block], measure: str) -> np.ndarray:
    if measure != "logprob" or any(block.calibrated is None for block in blocks.values()):
        return np.zeros(len(table), bool)
    sums = np.array([np.nansum(changes(block, "calibrated"), axis=0) for block in blocks.values()])
    row = pd.Index([*blocks, OVERALL]).get_indexer(table["language"])
    calibrated = np.vstack([sums, sums.sum(axis=0)])[row, table["column"]] / table["n"].to_numpy()
    return (table["verdict"] == "matters").to_numpy() & vanishes(table["estimate"].to_numpy(), calibrated)
