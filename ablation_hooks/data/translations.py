"""Which rows of different languages are one item, by the data's id column, and which items form a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ablation_hooks.data.definition import TaskConfig
from ablation_hooks.data.gold import NO_GOLD
from ablation_hooks.data.parallel import LEAST_AGREEMENT
from ablation_hooks.data.rows import Rows
from ablation_hooks.errors import UserError


@dataclass(frozen=True)
class Alignment:
    items: Mapping[str, np.ndarray]
    """For each labelled row of a language, its item. Items are numbered as they first appear."""
    clusters: np.ndarray
    """Each item's."""


def labelled(rows: Rows) -> Rows:
    return rows.where(rows.about["label"] != NO_GOLD)


def has_clusters(rows: Rows) -> bool:
    return "cluster" in rows.about and rows.about["cluster"].ne("").any()


def own_clusters(task: TaskConfig, rows: Rows) -> np.ndarray:
    """By the cluster column, or else by the first text."""
    if not has_clusters(rows):
        return first_texts(task, rows)
    if (lacking := rows.about["cluster"] == "").any():
        raise UserError(f"{rows.place(lacking)} has no cluster, though other rows have. Fill it in.")
    return pd.factorize(rows.about["cluster"])[0]


def first_texts(task: TaskConfig, rows: Rows) -> np.ndarray:
    """A number for each row's first text."""
    return pd.factorize(rows.texts.with_format("arrow")[:][task.texts[0]].to_pandas())[0]


def align(task: TaskConfig, every: Mapping[str, Rows], warnings: list[str]) -> Alignment | None:
    """None if the ids do not join the languages."""
    every = {language: kept for language, rows in every.items() if len((kept := labelled(rows)).about)}
    if lacking := [language for language, rows in every.items() if "id" not in rows.about]:
        warnings.append(f"The data has no id column in {', '.join(lacking)}, so no items count as translations.")
        return None
    ids = pd.concat({language: rows.about[["id", "label"]] for language, rows in every.items()})
    items = pd.Series(pd.factorize(ids["id"])[0], ids.index)
    by_language = {language: items[language].to_numpy() for language in every}
    if ids["id"].eq("").all() or sum(len(set(own)) for own in by_language.values()) == items.max() + 1:
        return None
    for language, rows in every.items():
        blank, again = rows.about["id"] == "", rows.about["id"].duplicated()
        if (wrong := blank if blank.any() else again).any():
            fault = "has no id" if blank.any() else f"repeats the id {rows.about['id'][again].iloc[0]!r} in {language}"
            warnings.append(
                f"{rows.place(wrong)} {fault}, so no items count as translations. Give each example an id of its own, "
                "shared only with its translations."
            )
            return None
    agrees = (ids["label"] == ids.groupby("id")["label"].transform("first"))[ids["id"].duplicated()]
    if agrees.mean() < LEAST_AGREEMENT:
        warnings.append(
            f"Rows that share an id differ in their label {1 - agrees.mean():.0%} of the time, so they do not count "
            "as translations."
        )
        return None
    return Alignment(by_language, _clusters(items.to_numpy(), [own_clusters(task, rows) for rows in every.values()]))


def _clusters(items: np.ndarray, own: list[np.ndarray]) -> np.ndarray:
    """Two items belong together if any language puts them in one cluster."""
    offsets = items.max() + 1 + np.cumsum([0, *(numbers.max() + 1 for numbers in own)])
    nodes = np.concatenate([numbers + offset for numbers, offset in zip(own, offsets, strict=False)])
    graph = coo_array((np.ones(len(items), bool), (items, nodes)), shape=(offsets[-1],) * 2)
    return pd.factorize(connected_components(graph, directed=False)[1][: items.max() + 1])[0]
