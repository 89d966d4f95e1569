"""`--keep`: columns of the data in a run's examples."""

import pandas as pd
import pytest
from data_tools import quoted, saved, with_languages
from tiny import demo_rows

from ablation_hooks import UserError, analyze, sweep

GENRES = ["fiction", "travel", "", "NA"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_finished_run_gains_columns_that_follow_its_items(suffix, checkpoint, tmp_path):
    rows = pd.DataFrame(with_languages({"de": "de", "en": "en"}, ids=True))
    rows["Genre"] = [GENRES[int(name[1:]) % 4] for name in rows["id"]]
    rows.loc[rows["id"] == "x2", "label"] = "-"
    rows, data = rows.sample(frac=1, random_state=0, ignore_index=True), tmp_path / f"nli.{suffix}"
    writers = {"csv": rows.to_csv, "parquet": rows.to_parquet}
    writers.get(suffix, lambda path: rows.to_json(path, orient="records", lines=True))(data)
    options = {"data": data, "heads": "L0H0", "limit": 12, "out": tmp_path / "run"}
    with pytest.warns(UserWarning, match="no gold label"):
        assert sweep(checkpoint, **options).kept_columns().empty
        units = {path: path.stat().st_mtime_ns for path in tmp_path.glob("run/units/*/*")}
        sweep(checkpoint, keep="id", **options)
        run = sweep(checkpoint, keep=["genre"], languages="en", **options)
    assert units == {path: path.stat().st_mtime_ns for path in tmp_path.glob("run/units/*/*")}
    examples, truth = run.examples("en"), rows.set_index(["language", "id"]).loc["en"]
    assert examples["label"].tolist() == truth["label"][examples["id"]].tolist()
    assert examples["genre"].astype(object).fillna("").tolist() == truth["Genre"][examples["id"]].tolist()
    assert run.examples("de")["genre"].isna().all() and run.examples()["id"].notna().all()
    by_genre = analyze(run, by="genre").by_column.query("measure == 'logprob' and language == 'en'")
    counts = examples.query("condition == 'L0H0'")["genre"].astype(object).fillna("(empty)").value_counts()
    assert dict(zip(by_genre["value"], by_genre["n"], strict=True)) == counts.to_dict()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("Premise", "holds texts"),
        ("sentence2", "holds texts"),
        ("tokenized", "holds texts"),
        ("story", "holds texts"),
        ("score", "column 'score' of its own"),
        ("genre", "no column 'genre' to keep.* tokenized, story"),
    ],
)
def test_what_cannot_be_kept_is_refused_before_any_work(column, message, tmp_path):
    rows = [
        row | {"tokenized": row["hypothesis"].lower().replace(".", " ."), "story": other["premise"] * 2}
        for row, other in zip(demo_rows("en"), demo_rows("de"), strict=True)
    ]
    with pytest.raises(UserError, match=message):
        sweep("./no/model", data=saved(tmp_path / "nli.csv", quoted(rows)), keep=column, out=tmp_path / "run")
