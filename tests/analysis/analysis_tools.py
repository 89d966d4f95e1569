"""Tables made by hand, so that the tests do not rest on the simulator alone, and checks that every result must pass."""

import numpy as np
import pandas as pd

from ablation_hooks.analysis.columns import COLUMNS


def heads(layers, per_layer, form="L{}H{}"):
    return [form.format(layer, head) for layer in range(layers) for head in range(per_layer)]


def table_of(changes, conditions, cluster_size=1, measure="logprob"):
    """Rows with exactly these changes, [item, condition] by language, from a baseline that is always right."""
    frames = []
    for language, change in changes.items():
        values = np.column_stack([np.zeros(len(change)), change])
        item = np.arange(len(change)).repeat(values.shape[1])
        rows = {"language": language, "item": item, "cluster": item // cluster_size}
        rows["condition"] = ["baseline", *conditions] * len(change)
        if measure == "logprob":
            rows |= {"score": 1.0, "logprob": values.ravel() - 50}
        else:
            rows["score"] = 1 + values.ravel()
        frames.append(pd.DataFrame(rows))
    return pd.concat(frames, ignore_index=True)


def noisy(profiles, items=60, noise=1.0, seed=0):
    """For `table_of`: each language's true profile, plus noise of its own."""
    rng = np.random.default_rng(seed)
    return {name: profile + noise * rng.standard_normal((items, len(profile))) for name, profile in profiles.items()}


def paired(examples):
    """Each ablated row beside its baseline's columns, which end in _0."""
    base = examples[examples["condition"] == "baseline"]
    return examples[examples["condition"] != "baseline"].merge(base, on=["language", "item"], suffixes=("", "_0"))


def effects_of(analysis, measure):
    return analysis.effects[analysis.effects["measure"] == measure].set_index(["language", "condition"])


def assert_same(first, second, tables=None):
    for name in tables or first.TABLES:
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name), obj=name, rtol=1e-6, atol=1e-9)


def assert_sound(result):
    """Every table has its columns, NaN only where one is withheld, ordered intervals, and a reason if it is empty."""
    for name in result.TABLES:
        table = getattr(result, name)
        assert list(table.columns) == list(COLUMNS[name])
        if table.empty:
            assert name == "left_out" or result.why_absent(name).endswith(".")
            continue
        required = [column for column, meaning in COLUMNS[name].items() if not meaning.endswith("(may be missing)")]
        assert not table[required].isna().any().any(), name
        assert not np.isinf(table.select_dtypes("number")).any().any(), name
        for low in (column for column in table if column.endswith("low")):
            assert not (table[low] > table[low.removesuffix("low") + "high"]).any(), name
