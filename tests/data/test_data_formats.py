"""Examples, scores, groups and plain text, as other programs write them."""

import gzip

import datasets
import pandas as pd
import pytest
from data_tools import read, rows_of, saved, with_languages
from tiny import LABELS, demo_rows

from ablation_hooks import UserError
from ablation_hooks.analysis.groups import read_groups
from ablation_hooks.analysis.reading import read_scores
from ablation_hooks.data.bitext import read_bitext

WRITERS = {
    "a.csv.gz": lambda rows, path: rows.to_csv(path, index=False),
    "a.tsv.gz": lambda rows, path: rows.to_csv(path, index=False, sep="\t"),
    "a.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "a.xlsx": lambda rows, path: rows.to_excel(path, index=False, startrow=2, startcol=1),
    "unicode.txt": lambda rows, path: rows.to_csv(
        path, index=False, sep="\t", encoding="utf-16", lineterminator="\r\n"
    ),
    "default.json": lambda rows, path: rows.to_json(path),
    "indented.json": lambda rows, path: rows.to_json(path, indent=1),
    "records.json": lambda rows, path: rows.to_json(path, orient="records"),
}
BEYOND_GROUPS = {
    **{f"{way}.json": lambda rows, path: rows.to_json(path, orient=path.stem) for way in ("split", "index", "table")},
    "saved": lambda rows, path: datasets.Dataset.from_pandas(rows).save_to_disk(path),
    "partitions": lambda rows, path: rows.to_parquet(path, partition_cols=["language"], index=False),
}


@pytest.mark.parametrize("name", WRITERS | BEYOND_GROUPS)
def test_examples_and_scores_are_those_that_were_written(name, tmp_path):
    write, rows = (WRITERS | BEYOND_GROUPS)[name], pd.DataFrame(with_languages({"de": "de", "ru": "ru"}))
    rows.loc[:2, "premise"] = ["NA", "007", 'Er sagte "nein", ja']
    write(rows, tmp_path / name)
    found = [row | {"language": code} for code, split in read(tmp_path / name).items() for row in rows_of(split)]
    assert found == rows.to_dict("records")
    scores = pd.DataFrame({"language": ["de"] * 4 + ["no"] * 4, "item": [0, 0, 1, 1] * 2})
    scores = scores.assign(condition=["baseline", "L0H1"] * 4, score=[1, 0, 0.5, 1, 0, 0.25, 1, 1])
    (tmp_path / "scores").mkdir()
    write(scores, tmp_path / "scores" / name)
    blocks = read_scores(tmp_path / "scores" / name, [], "accuracy").languages
    assert [value for block in blocks.values() for value in block.score.flat] == scores["score"].tolist()


@pytest.mark.parametrize("name", WRITERS)
def test_groups_are_those_that_were_written(name, tmp_path):
    WRITERS[name](pd.DataFrame({"language": ["de", "no"], "region": ["south", "north"]}), tmp_path / name)
    assert read_groups(tmp_path / name) == {"region": {"de": "south", "no": "north"}}


@pytest.mark.parametrize(
    "pattern", ["test-{}.csv.gz", "{}.xlsx", "{}.json", "{}/test.jsonl.gz", "lang={}/test.parquet"]
)
def test_a_folder_may_hold_any_of_them(pattern, tmp_path):
    writers = {name.partition(".")[2]: write for name, write in WRITERS.items()} | {"parquet": pd.DataFrame.to_parquet}
    for code in ("de", "en"):
        writers[pattern.partition(".")[2]](pd.DataFrame(demo_rows(code)), saved(tmp_path / pattern.format(code), ""))
    assert {code: rows_of(split) for code, split in read(tmp_path).items()} == {c: demo_rows(c) for c in ("de", "en")}


def test_saved_splits_and_partitioned_ones_stay_apart(tmp_path):
    parts = {"train": demo_rows("en")[:12], "test": demo_rows("en")[12:]}
    own = {name: datasets.Dataset.from_list(rows).class_encode_column("label") for name, rows in parts.items()}
    assert own["test"].features["label"].names != LABELS
    datasets.DatasetDict(own).save_to_disk(tmp_path / "saved" / "en")
    both = pd.concat(pd.DataFrame(rows).assign(split=name, language="en") for name, rows in parts.items())
    both.to_parquet(tmp_path / "nli.parquet", partition_cols=["split", "language"], index=False)
    for data in ("saved", "saved/en", "nli.parquet"):
        assert {name: rows_of(read(tmp_path / data, split=name)["en"]) for name in parts} == parts


def test_parallel_text_may_be_zipped_or_in_utf_16(tmp_path):
    source = saved(tmp_path / "a.en.gz", gzip.compress(b"One.\nTwo.\n"))
    pairs, _ = read_bitext(source, saved(tmp_path / "a.de", "Eins.\r\nZwölf.\r\n".encode("utf-16")))
    assert (pairs.sources, pairs.targets) == (["One.", "Two."], ["Eins.", "Zwölf."])


def test_what_cannot_be_read_is_given_its_own_cause(tmp_path):
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        for code in ("de", "en"):
            pd.DataFrame(demo_rows(code)).to_excel(book, sheet_name=code)
    saved(tmp_path / "cut.csv.gz", gzip.compress(pd.DataFrame(demo_rows("en")).to_csv().encode())[:-20])
    saved(tmp_path / "old.xls", b"\xd0\xcf\x11\xe0")
    causes = {"two.xlsx": "both sheets 'de' and 'en'", "cut.csv.gz": "Cannot unzip", "old.xls": "Save it as .xlsx"}
    for name, cause in (causes | {"tw0.xlsx": "Did you mean .*two.xlsx"}).items():
        with pytest.raises(UserError, match=cause):
            read(tmp_path / name)
