"""Tables that can be absent, in whole or in part, and say why."""

from collections.abc import Callable

import pandas as pd

from ablation_hooks.analysis.columns import COLUMNS
from ablation_hooks.errors import unknown


class Absent(Exception):
    """The data cannot answer this question. The message is one sentence or two for the reader."""


class Sections:
    """A result whose tables are properties, named in `TABLES`."""

    TABLES: tuple[str, ...] = ()

    def __init__(self, *, of_metrics: bool) -> None:
        self.level_column = "baseline" if of_metrics else "accuracy"
        """Stands for `accuracy` in the names of the columns that compare baselines."""
        self._absent: dict[str, list[tuple[dict[str, str], str]]] = {}

    def absent(self, table: str) -> list[tuple[dict[str, str], str]]:
        """Each part of a table that is missing, such as `{"grid": "layer"}`, with the reason."""
        if table not in type(self).TABLES:
            raise unknown("table", table, self.TABLES)
        getattr(self, table)
        return list(self._absent[table])

    def why_absent(self, table: str, **part: str) -> str | None:
        """Why a table has no rows, or none for a `grid`, `grouping` or run. None if it has, or if none are due."""
        missing = self.absent(table)
        rows = getattr(self, table)
        for column, value in part.items():
            if column not in rows:
                raise unknown("column", column, rows.columns)
            rows = rows[rows[column] == value]
        if len(rows):
            return None
        # An empty key stands for every value: without groups, no grouping has a name.
        reasons = (why for keys, why in missing if all(keys.get(key) in (None, "", part[key]) for key in part))
        unmatched = f"Nothing was analysed with {', '.join(f'{key} {value!r}' for key, value in part.items())}."
        return next(reasons, unmatched if part else None)

    def _table(self, table: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        return self._parts(table, [{}], compute)

    def _parts(self, table: str, parts: list[dict[str, str]], compute: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        frames, missing = [], []
        for part in parts:
            try:
                frames.append(compute(*part.values()).assign(**part))
            except Absent as reason:
                missing.append((part, str(reason)))
        self._absent[table] = missing
        columns = list(COLUMNS[table])
        frames = [frame[columns] for frame in frames if len(frame)]
        rows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)
        return rows.rename(columns=lambda name: name.replace("accuracy", self.level_column))
