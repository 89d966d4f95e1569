"""The mixed model against lme4, and the shares of variance against planted ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analysis_tools import heads, table_of

from ablation_hooks import analyze
from ablation_hooks.analysis.mixed_model import fit_mixed_model

LME4 = Path(__file__).parent / "lme4"
GROUPS = {"a": "x", "b": "x", "c": "y", "d": "y"}


@pytest.mark.parametrize(("column", "quieter"), [("effect", "grouped_noise"), ("universal_only", "lone_noise")])
def test_the_mixed_model_equals_lme4(column, quieter):
    rows = pd.read_csv(LME4 / "table.csv").sort_values(["head", "fold", "language"])
    ours = fit_mixed_model(rows[column].to_numpy().reshape(24, 3, 6), rows["group"].to_numpy()[:6])
    reference = pd.read_csv(LME4 / "variances.csv", index_col=["column", "term"])["variance"][column]
    assert ours == pytest.approx(reference.to_dict() | {quieter: 0}, abs=1e-5)


def shares(universal, group, language, groups=GROUPS):
    """The variances are planted exactly. That of the noise is 1, and most of it is shared, in a group most of all."""
    rng, count, items = np.random.default_rng(0), 60, 90
    parts = np.linalg.qr(np.column_stack([np.ones(count), rng.standard_normal((count, 7))]))[0].T[1:]
    parts *= np.sqrt((count - 1) * np.array([universal, group, group, *[language] * 4]))[:, None]
    noise = (
        rng.standard_normal((7, items, count)) * np.sqrt(items * np.array([0.4, 0.4, 0.4, *[0.2] * 4]))[:, None, None]
    )
    values = parts[:, None] + noise
    sizes = (0.06, 0.08, 0.12, 0.14)
    changes = {name: sizes[k] * (values[0] + values[1 + k // 2] + values[3 + k]) for k, name in enumerate(GROUPS)}
    return analyze(table_of(changes, heads(6, 10)), groups=groups).variance.set_index("component")


def test_planted_shares_are_recovered_whatever_each_languages_size():
    found, planted = shares(4, 3, 2), np.array([0.4, 0.3, 0.2, 0.1])
    assert found["share"].to_numpy() == pytest.approx(planted, abs=0.05)
    assert ((found["low"] < planted) & (planted < found["high"])).all()
    assert found["share"].sum() == pytest.approx(1)


def test_noise_that_a_group_shares_is_no_group_effect():
    found = shares(3, 0, 0)
    assert found["share"].to_numpy() == pytest.approx([0.75, 0, 0, 0.25], abs=0.05)
    assert list(found.loc[["group", "language"], "low"]) == [0, 0]


def test_a_variance_at_its_boundary_is_a_result():
    profile, noise = np.random.default_rng(0).standard_normal(20), np.random.default_rng(1).standard_normal((4, 30, 20))
    changes = dict(zip(GROUPS, profile + noise - noise.mean(axis=1, keepdims=True), strict=True))
    found = analyze(table_of(changes, heads(4, 5)), groups=GROUPS).variance.set_index("component")
    assert list(found["at_boundary"]) == [False, True, True, False]
    assert list(found.loc[["group", "language"], "share"]) == [0, 0]


def test_groups_of_one_have_no_group_effect():
    found = shares(6, 0, 3, groups={name: name for name in GROUPS})
    assert found["share"].to_dict() == pytest.approx({"universal": 0.6, "language": 0.3, "noise": 0.1}, abs=0.05)
