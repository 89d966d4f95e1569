"""Tables from other tools give the same numbers, however they were saved, or a message that names the fault."""

import numpy as np
import pandas as pd
import pytest
from analysis_tools import assert_same, heads, noisy, table_of
from simulated_runs import Simulation

from ablation_hooks import UserError, analyze

TABLES = ("baselines", "effects", "agreement", "families")


@pytest.fixture(scope="module")
def table():
    rows = Simulation(("de", "en", "es", "fr"), 45, 2, 2, ("single",), universal=0.03).examples()
    rows = rows[["language", "item", "cluster", "condition", "label", "prediction", "logprob"]]
    return rows.astype(dict.fromkeys(["language", "condition", "label", "prediction"], str))


@pytest.fixture(scope="module")
def clean(table):
    return analyze(table, include_chance=True)


def csv(table, **options):
    return table.to_csv(index=False, **options)


SAVED = {
    "plain": csv,
    "with pandas' index": lambda table: table.to_csv(),
    "tabs": lambda table: csv(table, sep="\t"),
    "a German spreadsheet": lambda table: "\ufeff" + csv(table, sep=";", decimal=",", lineterminator="\r\n"),
    "spaces after commas": lambda table: csv(table).replace(",", ", "),
    "a title and empty rows": lambda table: "Scores, by language\n\n" + csv(table).replace("\nen", "\n\n,,,,,,\nen"),
    "upper-case header": lambda table: csv(table.rename(columns=str.upper)),
    "lower-case conditions": lambda table: csv(table.assign(condition=table["condition"].str.lower())),
    "capital predictions": lambda table: csv(table.assign(prediction=table["prediction"].str.title())),
    "items as floats": lambda table: csv(table.astype({"item": float})),
    "shuffled": lambda table: csv(table.sample(frac=1, random_state=0).iloc[:, ::-1]),
    "true and false": lambda table: csv(table.assign(score=table["label"] == table["prediction"])),
    "R's empty columns": lambda table: csv(table.assign(score="NA", family="NA", exact="NA")),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_gives_the_same_result(table, clean, tmp_path, form):
    (path := tmp_path / "scores.csv").write_bytes(SAVED[form](table).encode())
    assert_same(analyze(path, include_chance=True), clean, TABLES)


def test_parquet_gives_the_same_result(table, clean, tmp_path):
    table.rename(columns=str.title).set_index(["Language", "Item"]).to_parquet(path := tmp_path / "scores.parquet")
    assert_same(analyze(path, include_chance=True), clean, TABLES)


def changed(table, column, value):
    table = table.astype({column: object})
    table.loc[7, column] = value
    return table


FAULTS = {
    "missing the column `item`": lambda table: table.drop(columns="item"),
    "missing the column `logprob`": lambda table: table.drop(columns="logprob"),
    "missing `prediction`": lambda table: table.drop(columns="prediction"),
    "two columns named `label`": lambda table: table.assign(Label=table["label"]),
    "duplicate row: language de, item 1, condition L0H1": lambda table: pd.concat([table, table.loc[[7]]]),
    "language es has no baseline": lambda table: table.query("language != 'es' or condition != 'baseline'"),
    "Item 1 of the language de has no baseline": lambda table: table.drop(index=5),
    "no rows": lambda table: table[:0],
    "`logprob` is empty": lambda table: changed(table, "logprob", None),
    "`logprob` holds 'error'": lambda table: changed(table, "logprob", "error"),
    "`logprob` holds '-inf'": lambda table: changed(table, "logprob", -np.inf),
    "natural log of a probability": lambda table: table.assign(logprob=np.exp(table["logprob"])),
    "fraction from 0 to 1": lambda table: table.assign(score=100),
    "`language` is empty": lambda table: changed(table, "language", None),
    "another label under `baseline`": lambda table: changed(table, "label", "entailment"),
    "another cluster under `baseline`": lambda table: changed(table, "cluster", 9),
    "spell both alike": lambda table: table.assign(prediction=pd.factorize(table["prediction"])[0]),
    "`all` names the pooled results": lambda table: table.replace({"language": {"fr": "all"}}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_in_a_frame_and_in_a_file(table, tmp_path, message):
    faulty = FAULTS[message](table)
    faulty.to_csv(path := tmp_path / "scores.csv", index=False)
    for source in (faulty, path):
        with pytest.raises(UserError, match=message):
            analyze(source)


def test_a_wrong_cell_is_named_by_its_line(table, tmp_path):
    (path := tmp_path / "scores.csv").write_text("A title\n\n" + csv(changed(table, "logprob", "#REF!")))
    with pytest.raises(UserError, match=r"scores\.csv: The column `logprob` holds '#REF!' on line 11\."):
        analyze(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("scores.csv", b"", "no header"),
        ("scores.csv", b"de,0,baseline,-0.5\n", "no header"),
        ("scores.csv", "language,itém\n".encode("cp1252"), "not UTF-8"),
        ("scores.csv", b"language,item,condition\nde,0,baseline,-0.5\n", "line 2"),
        ("scores.parquet", b"language,item\n", "as Parquet"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        analyze(tmp_path / name)


def test_what_is_assumed_is_said(table):
    notes = " ".join(analyze(changed(table, "prediction", None).drop(columns="cluster")).notes)
    for assumed in ("items count as independent", "count as translations", "by the language codes", "count as wrong"):
        assert assumed in notes


def test_a_label_that_is_spelled_unlike_its_prediction_is_named(table, clean):
    respelled = table.assign(score=table["label"] == table["prediction"])
    notes = " ".join(analyze(respelled.replace({"label": {"contradiction": "contradictory"}})).notes)
    assert "'contradictory' is never predicted" in notes and "contradicts their `label`" in notes
    assert "contradict" not in " ".join(clean.notes)


def test_labels_that_are_all_na_are_no_labels(table):
    analysis = analyze(table.assign(score=table["label"] == table["prediction"], label="NA", prediction="NA"))
    assert "macro_f1" not in analysis.measures
    assert any("chance is unknown" in note for note in analysis.notes)


def test_translations_are_resampled_together_whatever_their_clusters_are_called(table, clean):
    renamed = table.assign(cluster=table["language"] + (table["cluster"] * 7 % 15).astype(str))
    assert_same(analyze(renamed, include_chance=True), clean, TABLES)


def test_languages_with_items_of_their_own_have_no_same_items_figure():
    table = table_of(noisy(dict.fromkeys("ab", np.arange(8.0))), heads(2, 4))
    own = table.assign(item=table["language"] + table["item"].astype(str)).drop(columns="cluster")
    for source in (own, table.assign(parallel=False)):
        row = analyze(source).agreement.iloc[0]
        assert np.isnan(row["same_items"]) and row["disjoint_items"] > 0.9


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("groups.csv", "My groups\nLanguage;Group\nDE;north\nno;north\n\nen;North\nfr;south\n"),
        ("groups.yaml", "north: [de, no, en]\nsouth: [fr]\n"),
        ("groups.json", '{"de": "north", "no": "north", "en": "north", "fr": "south"}'),
    ],
)
def test_groups_of_ones_own(table, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    analysis = analyze(table.replace({"language": {"es": "no"}}), groups=tmp_path / name)
    assert analysis.groupings["group"] == {"de": "north", "en": "north", "fr": "south", "no": "north"}


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"x": ["de", "en"], "y": ["en"]}, "en is in two groups"),
        ({"German": "x", "French": "y"}, "names none of the languages"),
        ({"x": ["de"], "en": "y"}, "mixes forms"),
        ("missing.yaml", "does not exist"),
    ],
)
def test_a_wrong_grouping_is_named(table, groups, message):
    with pytest.raises(UserError, match=message):
        analyze(table, groups=groups)
