"""One description of each head, so that a reader need not reconcile the verdicts of several tables."""

import numpy as np
import pandas as pd

from ablation_hooks.analysis.settings import OVERALL, Measure

ROLES = {
    "needed": "needed: carries information",
    "harmful": "harmful: obscures information",
    "label_bias": "shifts labels",
    "confidence": "sets confidence",
    "mixed": "matters, no one cause shown",
    "matters": "matters, cause unknown",
    "specific": "stands out in some languages",
    "dispensable": "dispensable",
    "undecided": "undecided",
}
"""A head gets the first that holds."""
_FOUND = ("universal", "group-specific", "language-specific")


def role_table(effects: pd.DataFrame, by_label: pd.DataFrame, kinds: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    pooled = effects[effects["language"] == OVERALL]
    table = pooled.drop_duplicates("condition").set_index("condition")[["grid", "layer", "head", "languages"]]

    def of(name: str, column: str) -> pd.Series:
        return pooled[pooled["measure"] == name].set_index("condition")[column].reindex(table.index, fill_value="")

    found = kinds[kinds["kind"].isin(_FOUND)].set_index("condition")[["kind", "where"]]
    table = table.join(found.reindex(table.index, fill_value=""))
    calibrated = "" if measure.is_metric else "calibrated"
    information, cause = of(calibrated, "direction"), of("logprob", "cause")
    opposed = by_label.loc[by_label["opposed"].astype(bool) & (by_label["language"] == OVERALL), "condition"]
    matters = table.index.isin(pooled.loc[pooled["verdict"] == "matters", "condition"])
    lead = "logprob" if measure.builtin == "sensitivity" else measure.name
    holds = {
        "needed": information == "hurts",
        "harmful": information == "helps",
        "label_bias": (cause == "label_bias") | ((cause == "") & table.index.isin(opposed)),
        "confidence": cause == "confidence",
        # The cause is unknown only without calibration, not where a head matters by accuracy or F1 alone.
        "mixed": (cause == "mixed") | (matters & (of(calibrated, "verdict") != "")),
        "matters": matters,
        "specific": table["where"] != "",
        "dispensable": of(lead, "verdict") == "dispensable",
    }
    table["role"] = np.select(list(holds.values()), list(holds), "undecided")
    place = np.select(
        [table["where"] != "", table["kind"] != ""], ["; stands out in " + table["where"], "; universal"], ""
    )
    description = (table["role"].map(ROLES) + place).mask(
        table["role"] == "specific", "stands out in " + table["where"]
    )
    return table.assign(description=description).reset_index()
