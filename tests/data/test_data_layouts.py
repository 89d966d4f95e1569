"""Folders and tables of several languages: which rows are whose, and which are translations."""

import json
import random
import re

import numpy as np
import pandas as pd
import pytest
from data_tools import quoted, raw, read, rows_of, saved, with_languages
from tiny import DEMO, demo_rows

from ablation_hooks import UserError
from ablation_hooks.data.splits import are_parallel, data_warnings

CODES = ["de", "en", "ru"]


def official(rows_by_language):
    parses = dict.fromkeys(
        ["sentence1_binary_parse", "sentence2_binary_parse", "sentence1_parse", "sentence2_parse"], ""
    )
    return [
        {"language": code, "gold_label": row["label"], **parses}
        | {"sentence1": row["premise"], "sentence2": row["hypothesis"], "promptID": 2 + item // 3 * 2}
        | {"pairID": 4 + item, "genre": "fiction", **{f"label{number}": "neutral" for number in range(1, 6)}}
        | {"sentence1_tokenized": "a", "sentence2_tokenized": "b", "match": True}
        for code, rows in rows_by_language.items()
        for item, row in enumerate(rows)
    ]


def assert_same(splits, others):
    assert list(splits) == list(others)
    for code, split in splits.items():
        assert (split.digest, split.alignment) == (others[code].digest, others[code].alignment)
        assert np.array_equal(split.clusters, others[code].clusters)


def test_the_hubs_layout_keeps_the_fingerprints_of_the_first_release():
    splits = read(DEMO, ["en", "ru"])
    assert [split.digest for split in splits.values()] == ["b0029f53bca7e1f4", "fc794636d95cef7a"]
    assert splits["en"].alignment == "879778ddadc27214" and np.array_equal(splits["en"].clusters, np.arange(30) // 3)


def test_xnlis_downloads_equal_the_hubs_layout(tmp_path):
    rows = official({code: demo_rows(code) for code in CODES})
    for name in ("test", "dev"):
        saved(tmp_path / "XNLI-1.0" / f"xnli.{name}.tsv", raw(rows))
        saved(tmp_path / "XNLI-1.0" / f"xnli.{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    for code in CODES:
        saved(tmp_path / "xtreme" / "tsv" / f"test-{code}.tsv", raw(demo_rows(code), header=False))
        text = raw(demo_rows(code)).replace("hypothesis", "hypo").replace("contradiction", "contradictory")
        saved(tmp_path / "XNLI-MT-1.0" / "multinli" / f"multinli.train.{code}.tsv", text)
    hub = read(DEMO, CODES)
    for path in ("XNLI-1.0", "XNLI-1.0/xnli.test.tsv", "XNLI-1.0/xnli.test.jsonl", "xtreme/tsv", "xtreme", "."):
        assert_same(splits := read(tmp_path / path), hub)
        assert not data_warnings(splits)
    assert_same(read(tmp_path, split="validation"), hub)
    assert_same(read(tmp_path / "xtreme" / "tsv" / "test-en.tsv"), {"en": hub["en"]})
    training = read(tmp_path, split="train")
    assert [split.digest for split in training.values()] == [split.digest for split in hub.values()]
    assert not are_parallel(training)


def test_real_xnli_is_the_same_in_every_layout(shared, tmp_path):
    codes = ["el", "en", "ur"]
    hub = read(shared / "data" / "xnli", codes)
    assert hub["el"].digest == "8da0226e262637af"
    assert read(shared / "data" / "xnli", ["de"], "train")["de"].digest == "bebcf2a61584944e"
    assert_same(read(shared / "data" / "xnli-tsv", codes), hub)
    rows = official({code: rows_of(split) for code, split in hub.items()})
    assert_same(read(saved(tmp_path / "xnli.test.tsv", raw(rows))), hub)
    assert not data_warnings(hub)


@pytest.mark.parametrize(
    ("pattern", "codes"),
    [
        ("{}.csv", ["en", "no"]),
        ("test_{}.csv", ["pt-br", "yor"]),
        ("{}.test.csv", ["de", "na"]),
        ("my_nli_{}.csv", ["hausa", "yoruba"]),
        ("nli_{}.csv", ["ha", "yo"]),
        ("nli_{}_test.csv", ["en", "yor"]),
        ("{}/test.csv", ["hau", "yor"]),
        ("test/{}.csv", ["ha", "yo"]),
    ],
)
def test_a_file_for_each_language(pattern, codes, tmp_path):
    for code, source in zip(codes, CODES, strict=False):
        saved(tmp_path / pattern.format(code), quoted(demo_rows(source)))
    splits = read(tmp_path)
    assert {code: rows_of(split) for code, split in splits.items()} == {
        code: demo_rows(source) for code, source in zip(codes, CODES, strict=False)
    }
    assert not are_parallel(splits)


def test_shards_are_one_language_and_the_hubs_pooled_folder_is_none(tmp_path):
    rows = pd.DataFrame(demo_rows("en"))
    for folder in ("own/data", "hub/en", "hub/all_languages"):
        for number, part in enumerate([rows[:10], rows[10:]]):
            saved(tmp_path / folder / f"test-0000{number}-of-00002.parquet", part.to_parquet())
    for folder, code in (("own", "und"), ("hub", "en")):
        assert {name: rows_of(split) for name, split in read(tmp_path / folder).items()} == {code: demo_rows("en")}


def test_a_language_column_without_ids_makes_nothing_parallel(tmp_path):
    rows = with_languages({"NA": "de", "English": "en", "no": "es"})
    rows[3]["language"], rows[4]["language"] = " na ", "\uff4e\uff41"
    splits = read(saved(tmp_path / "nli.csv", quoted(rows)))
    assert list(splits) == ["en", "na", "no"] and rows_of(splits["na"]) == demo_rows("de")
    assert not are_parallel(splits) and "give them an id column" in data_warnings(splits)[0]
    assert np.array_equal(splits["no"].clusters, np.arange(30) // 3)


def test_a_file_without_a_language_takes_the_one_asked_for_unless_its_name_has_one(tmp_path):
    assert list(read(saved(tmp_path / "nli.csv", quoted(demo_rows("en"))), ["YO"])) == ["yo"]
    with pytest.raises(UserError, match=r"no test split in en\. Choose from: yo"):
        read(saved(tmp_path / "test-yo.csv", quoted(demo_rows("en"))), ["en"])


@pytest.mark.parametrize("together", [True, False])
def test_ids_line_up_shuffled_translations_whichever_languages_are_asked_for(together, tmp_path):
    rows = with_languages({"yo": "de", "ha": "en"}, ids=True)
    random.Random(0).shuffle(rows)
    for code in ["both"] if together else ["yo", "ha"]:
        saved(tmp_path / f"{code}.csv", quoted([row for row in rows if code in (row["language"], "both")]))
    splits = read(tmp_path)
    items = [demo_rows("de").index(row) for row in rows_of(splits["yo"])]
    assert sorted(items) == list(range(30)) and rows_of(splits["ha"]) == [demo_rows("en")[item] for item in items]
    assert np.array_equal(splits["ha"].clusters, pd.factorize(np.array(items) // 3)[0])
    assert are_parallel(splits) and not data_warnings(splits)
    assert_same(read(tmp_path, ["yo"]), {"yo": splits["yo"]})


def test_a_language_that_lacks_items_keeps_the_clusters_of_their_translations(tmp_path):
    rows = with_languages({"ha": "en", "yo": "de"}, ids=True)
    splits = read(saved(tmp_path / "nli.csv", quoted(rows[:30] + rows[34:])))
    assert np.array_equal(splits["yo"].clusters, np.arange(4, 30) // 3)
    assert not are_parallel(splits) and "yo do not line up" in data_warnings(splits)[0]


def test_row_numbers_of_unrelated_languages_are_no_ids(tmp_path):
    rows = with_languages({"ha": "en", "yo": "de"}, ids=True)
    for row, number in zip(rows[30:], random.Random(0).sample(range(30), 30), strict=True):
        row["id"] = f"x{number}"
    splits = read(saved(tmp_path / "nli.csv", quoted(rows)))
    assert rows_of(splits["yo"]) == demo_rows("de")
    assert not are_parallel(splits) and "do not count as translations" in data_warnings(splits)[0]


@pytest.mark.parametrize(("value", "message"), [("x0", "line 7 .* repeats the id 'x0' in ha"), ("", "line 7 .* no id")])
def test_an_id_that_cannot_join_is_named(value, message, tmp_path):
    rows = with_languages({"ha": "en", "yo": "de"}, ids=True)
    rows[5]["id"] = value
    splits = read(saved(tmp_path / "nli.csv", quoted(rows)))
    assert not are_parallel(splits) and re.search(message, data_warnings(splits)[0])


def test_id_and_cluster_columns_go_before_the_order_of_xnlis_own_files(tmp_path):
    rows = {code: [row | {"id": n, "cluster": n // 15} for n, row in enumerate(demo_rows(code))] for code in CODES}
    saved(tmp_path / "test-en.tsv", raw(rows["en"]))
    saved(tmp_path / "test-de.tsv", raw(rows["de"][3:] + rows["de"][:3]))
    splits = read(tmp_path)
    turned = demo_rows("en")[3:] + demo_rows("en")[:3]
    assert are_parallel(splits) and rows_of(splits["en"]) == turned and splits["en"].clusters.max() == 1
    saved(tmp_path / "test-de.tsv", raw([row | {"id": f"de-{row['id']}"} for row in rows["de"]]))
    assert not are_parallel(splits := read(tmp_path)) and splits["de"].clusters.max() == 1


def test_a_split_column_is_heeded_or_named(tmp_path):
    rows = [row | {"split": "train" if item < 18 else "test"} for item, row in enumerate(demo_rows("en"))]
    assert rows_of(read(saved(tmp_path / "train_dev_test.csv", quoted(rows)))["und"]) == demo_rows("en")[18:]
    assert "also says test" in data_warnings(read(saved(tmp_path / "train.csv", quoted(rows)), split="train"))[0]


def test_a_stray_folder_is_no_language(tmp_path):
    for name in ("own/test.csv", "own/yor/test.csv", "hub/en/test.csv", "hub/en/test copy.csv", "hub/yor/test.csv"):
        saved(tmp_path / name, quoted(demo_rows("en")))
    with pytest.raises(UserError, match=r"Both .* hold a test split"):
        read(tmp_path / "own")
    ((code, split),) = read(tmp_path / "hub").items()
    assert code == "en" and "test copy.csv is not read" in split.notes[1] and split.notes[0].endswith("yor.")
    assert list(read(tmp_path / "hub", ["en", "yor"])) == ["en", "yor"]


def test_a_language_column_is_heeded_or_named(tmp_path):
    for name, code in {"nli.csv": "yo", "en.csv": "de"}.items():
        saved(tmp_path / name, quoted(with_languages({code: "de"})))
    assert list(splits := read(tmp_path)) == ["en", "yo"] and "its rows say 'de'" in data_warnings(splits)[0]


@pytest.mark.parametrize("row", ["neutral,E f.,fiction", "neutral,Yes, he came.,He came.,"])
def test_a_cell_more_or_less_cannot_shift_the_texts(row, tmp_path):
    with pytest.raises(UserError, match="cells on line 3, but 4 on line 2"):
        read(saved(tmp_path / "nli.csv", f"label,premise,hypothesis,genre\nneutral,A b.,C d.,news\n{row}\n"))


def test_a_header_that_ends_in_a_labels_name_is_no_example(tmp_path):
    task = saved(tmp_path / "spam.yaml", "texts: [text]\nlabel: spam\nlabels: [ham, spam]\n")
    assert read(saved(tmp_path / "mail.csv", "text,spam\nHello,0\nBuy,1\n"), task=task)["und"].labels.tolist() == [0, 1]


def test_a_row_without_a_label_moves_no_cluster(tmp_path):
    for code in CODES:
        rows = demo_rows(code)
        rows[1]["label"] = "-"
        saved(tmp_path / f"test-{code}.tsv", raw(rows, header=False))
    splits = read(tmp_path)
    assert are_parallel(splits) and np.array_equal(splits["en"].clusters, np.delete(np.arange(30) // 3, 1))


def test_rows_that_do_not_come_in_threes_are_pointed_out(tmp_path):
    splits = read(saved(tmp_path / "test-en.tsv", raw(random.Random(0).sample(demo_rows("en"), 30))))
    assert "intervals may be too narrow" in data_warnings(splits)[0]


def test_a_split_column_chooses_the_rows(tmp_path):
    rows = [row | {"Split": ["train", "Dev", "test"][item // 10]} for item, row in enumerate(demo_rows("en"))]
    path = saved(tmp_path / "nli.csv", quoted(rows))
    assert rows_of(read(path, split="validation")["und"]) == demo_rows("en")[10:20]
    assert rows_of(read(path)["und"]) == demo_rows("en")[20:]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/set/test.csv", "b/set/test.csv"], "Both .* hold a test split"),
        (["en/test.csv", "en/test.tsv"], "several formats"),
        (["train.csv"], "holds no test split"),
        (["test-de.csv", "test-en.csv"], "line 32 .* another language"),
    ],
)
def test_an_ambiguous_folder_is_refused(names, message, tmp_path):
    for name in names:
        saved(tmp_path / name, quoted(with_languages({"de": "de", "en": "en"})))
    with pytest.raises(UserError, match=message):
        read(tmp_path)
