"""One file, however it was saved, gives the rows that were written, or a message with its line."""

import csv
import json
import re

import pandas as pd
import pytest
from data_tools import COLUMNS, quoted, raw, read, rows_of, saved
from tiny import LABELS, demo_rows

from ablation_hooks import UserError
from ablation_hooks.data.delimited import LONGEST_CELL


def awkward(*texts):
    rows = demo_rows("de")[:12]
    for place, text in enumerate(texts):
        rows[place][COLUMNS[place % 2]] = text
    return rows


ROWS = awkward("NA", "null", "007", '"Open, and never closed', 'Er sagte "nein"; ja', "a\x1db\u2028c", 'closed"', "#1")


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def relabelled(rows, spell):
    return [row | {"label": spell(row["label"])} for row in rows]


FORMS = {
    "plain.csv": quoted,
    "windows.csv": lambda rows: "\ufeff" + quoted(rows, delimiter=";", lineterminator="\r\n"),
    "old mac.csv": lambda rows: quoted(rows).replace("\n", "\r"),
    "hinted.CSV": lambda rows: "sep=;\n" + quoted(rows, delimiter=";"),
    "titled.csv": lambda rows: "My label study,,\n\n" + quoted(rows).replace("\n", "\n,,\n\n"),
    "header.csv": lambda rows: " Sentence1 ,SENTENCE2,Gold Label \n" + quoted(rows).partition("\n")[2],
    "labels.csv": lambda rows: quoted(relabelled(rows, lambda label: f" {label.upper()} ")),
    "floats.csv": lambda rows: quoted(relabelled(rows, lambda label: float(LABELS.index(label)))),
    "pandas.csv": lambda rows: pd.DataFrame(rows).iloc[:, ::-1].to_csv(),
    "bare.csv": lambda rows: quoted(rows).partition("\n")[2],
    "[raw].tsv": raw,
    "bare.tsv": lambda rows: "\ufeff" + raw(rows, header=False).replace("\n", "\r\n"),
    "quoted.tsv": lambda rows: quoted(rows, delimiter="\t"),
    "r.txt": lambda rows: quoted(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "plain.jsonl": lines,
    "windows.jsonl": lambda rows: "\ufeff" + lines(rows).replace("\n", "\r\n\r\n"),
    "mixed.jsonl": lambda rows: lines(relabelled(rows, lambda label: label if label != "neutral" else 1)),
    "list.json": lambda rows: json.dumps(rows, indent=1),
    "[plain].parquet": lambda rows: pd.DataFrame(rows).rename(columns=str.title).to_parquet(),
    "categories.parquet": lambda rows: pd.DataFrame(rows).astype("category").to_parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_gives_the_rows_that_were_written(name, tmp_path):
    (split,) = read(saved(tmp_path / name, FORMS[name](ROWS))).values()
    assert rows_of(split) == ROWS and not split.warnings


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("text", ["Two\nlines", "One, two, three,\nfour, five, six", "A\ttab", '"Wrapped"', " Space "])
def test_a_quoted_cell_may_hold_anything(text, separator, tmp_path):
    rows = awkward("Plain", text, text)
    assert rows_of(read(saved(tmp_path / "a.txt", quoted(rows, delimiter=separator)))["und"]) == rows


def test_excels_quotes_around_commas_are_no_text(tmp_path):
    rows = awkward("One, two", "Three, four")
    text = re.sub(r"[^\t\n]*,[^\t\n]*", r'"\g<0>"', raw(rows))
    assert rows_of(read(saved(tmp_path / "a.txt", text))["und"]) == rows


@pytest.mark.parametrize("texts", [('"Open', "a", 'closed"'), ('"Go," he said.', '"Stay."'), ('"',)])
def test_the_quotes_of_an_unquoted_tsv_are_text(texts, tmp_path):
    (split,) = read(saved(tmp_path / "a.tsv", raw(awkward(*texts)))).values()
    assert rows_of(split) == awkward(*texts) and not split.warnings


def test_quotes_that_could_be_either_are_pointed_out(tmp_path):
    (split,) = read(saved(tmp_path / "a.tsv", raw(awkward("a", '"Stay."')))).values()
    assert rows_of(split) == awkward("a", '"Stay."') and "a.tsv has a cell in quotes on line 3" in split.warnings[0]


HEADER, ROW = "premise,hypothesis,label\n", "a,b,neutral\n"
LONG = "x" * (LONGEST_CELL + 1)
FAULTS = [
    ("a.csv", HEADER + ROW + '"a,b,neutral\n' + ROW, "unmatched quote on line 3"),
    ("a.csv", HEADER + '"a,b,neutral\n' + ROW + 'a",b,neutral\n', "line 2, which would merge the rows up to line 4"),
    ("a.csv", HEADER + '"Go" he said,b,neutral\n', "unmatched quote on line 2"),
    ("a.csv", HEADER + '"a\na",b,neutral\na,b,c,neutral\n', "4 cells on line 4, but 3 columns"),
    ("a.csv", HEADER + ROW + "a\nb,c,neutral\n", "1 cells on line 3, but 3 on line 2"),
    ("a.csv", HEADER + "a,b\n", "only 2 of its 3 cells on line 2"),
    ("a.csv", "Title\n\n" + HEADER + ROW + "a,b,NA\n", "line 5 of .*a.csv has the label 'NA'"),
    ("a.csv", HEADER + "a,b,3\n", "line 2 .* the label '3'"),
    ("a.csv", "Title\n" + ROW + HEADER + ROW, "example on line 2, above its header"),
    ("a.csv", "premise,label\na,neutral\n", "no column 'hypothesis'"),
    ("a.csv", "premise,hypothesis,label,Label\na,b,0,1\n", "two columns named 'label'"),
    ("a.csv", "premise,hypothesis,label,lang\na,b,0,en\na,b,0,\n", "line 3 .* has the language ''"),
    ("a.csv", "premise,hypothesis,label,lang\na,b,0,en/us\n", "line 2 .* has the language 'en/us'"),
    ("a.csv", "premise,hypothesis,label,split\na,b,0,tset\n", "line 2 .* has the split 'tset'"),
    ("a.csv", HEADER, "holds no examples"),
    ("a.csv", "", "has no header"),
    ("a.csv", HEADER + "a,b,-\n", "no gold label in the test split"),
    ("a.csv", (HEADER + "ü,b,0\n").encode("cp1252"), "not UTF-8"),
    ("a.csv", HEADER + f"a,{LONG},0\n", "line 2 .* 100,001 characters in 'hypothesis'. The limit is 100,000"),
    ("a.tsv", f"a\tb\t0\na\t{LONG * 2}\t0\n", "line 2 that is longer than the limit of 100,000"),
    ("a.jsonl", lines(awkward("a", LONG)), r"\(line 2\) has a text of 100,001"),
    ("a.jsonl", lines(ROWS[:2]) + '\n{"premise": \n', "not JSON on line 4"),
    ("a.jsonl", lines([ROWS[0], {"premise": "a", "label": 0}]), r"\(line 2\) has no column 'hypothesis'"),
    ("a.jsonl", lines([ROWS[0], 7]), r"\(line 2\) is no JSON object"),
    ("a.jsonl", "", "holds no examples"),
    ("a.parquet", pd.DataFrame(awkward("a", LONG)).to_parquet(), "Item 1 of .* 100,001 characters"),
    ("a.parquet", pd.DataFrame(awkward("a", None)).to_parquet(), "Item 1 of .* lacks a text"),
    ("a.parquet", HEADER, "Cannot read .*a.parquet"),
]


@pytest.mark.parametrize(("name", "content", "message"), FAULTS, ids=[message for *_, message in FAULTS])
def test_a_fault_is_named_with_its_file_and_line(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message) as caught:
        read(saved(tmp_path / name, content))
    assert name in str(caught.value) and len(str(caught.value)) < 400


@pytest.mark.parametrize("name", ["plain.csv", "plain.jsonl", "[plain].parquet"])
def test_rows_without_a_gold_label_are_counted_out(name, tmp_path):
    rows = relabelled(ROWS, LABELS.index)
    rows[1]["label"], rows[4]["label"], rows[5]["label"] = -1, None, -1 if "parquet" in name else "-"
    (split,) = read(saved(tmp_path / name, FORMS[name](rows))).values()
    assert rows_of(split) == [row for item, row in enumerate(ROWS) if item not in (1, 4, 5)]
    assert split.unlabelled == 3 and "3 of 12 rows in und have no gold label" in split.warnings[0]


def test_a_parquet_file_that_was_saved_again_is_read_again(tmp_path):
    for rows in (ROWS, ROWS[::-1]):
        assert rows_of(read(saved(tmp_path / "a.parquet", pd.DataFrame(rows).to_parquet()))["und"]) == rows


def test_multinli_keeps_every_quote(shared):
    path = shared / "data" / "mnli" / "dev_matched.tsv"
    cells = [line.split("\t")[:3] for line in path.read_bytes().decode().split("\n")[1:-1]]
    (split,) = read(path, split="validation").values()
    assert [list(row.values()) for row in rows_of(split)] == cells and not split.warnings
