"""No row gets another label or language than its data gave it."""

import json
import unicodedata

import datasets
import pandas as pd
import pytest
from data_tools import quoted, read, rows_of, saved, with_languages
from tiny import LABELS, classifier, demo_rows, tokenizer

from ablation_hooks import UserError, analyze, sweep
from ablation_hooks.data.splits import data_notes, data_warnings

NLI = "texts: [premise, hypothesis]\nlabels: [entailment, neutral, contradiction]\n"


def moods(folder, labels, cells, more=""):
    task = saved(folder / "mood.yaml", f"texts: text\nlabels: [{labels}]\n{more}")
    data = saved(folder / "moods.csv", "text,label\n" + "".join(f"t{row},{cell}\n" for row, cell in enumerate(cells)))
    return read(data, task=task)["und"].labels.tolist()


@pytest.mark.parametrize(
    ("labels", "cells", "right"),
    [("bad, mixed, good", [1, -1, 0, -1], [2, 0, 1, 0]), ("bad, good", [1, -1, 1], [1, 0, 1])],
)
def test_a_scale_from_minus_one_is_refused_with_a_cure_that_works(labels, cells, right, tmp_path):
    with pytest.raises(UserError, match=r"line 3 .* has the label -1") as caught:
        moods(tmp_path, labels, cells)
    assert moods(tmp_path, labels, cells, str(caught.value).split("`")[1]) == right


def test_minus_one_beside_every_label_is_no_gold_label(tmp_path):
    assert moods(tmp_path, "bad, mixed, good", [0, -1, 1, 2]) == [0, 1, 2]


@pytest.mark.parametrize("own_task", [False, True])
def test_nlis_letters_are_its_labels(own_task, tmp_path):
    data = saved(tmp_path / "a.csv", quoted([row | {"label": row["label"][0]} for row in demo_rows("en")]))
    task = saved(tmp_path / "nli.yaml", NLI) if own_task else "xnli"
    assert rows_of(read(data, task=task)["und"]) == demo_rows("en")


def test_accents_match_however_they_are_encoded(tmp_path):
    assert moods(tmp_path, "négatif, positif", ["positif", unicodedata.normalize("NFD", "Négatif")]) == [1, 0]
    names = ["हिन्दी", "தமிழ்", "français"]
    rows = with_languages(dict(zip(names, ["de", "en", "es"], strict=True)))
    decomposed = [unicodedata.normalize("NFD", name) for name in names]
    for name, other in zip(names, decomposed, strict=True):
        saved(tmp_path / "folders" / other / "test.csv", quoted(demo_rows("en")))
        rows += [demo_rows("ru")[0] | {"language": spelling} for spelling in (name, other)]
    assert [len(split.labels) for split in read(saved(tmp_path / "a.csv", quoted(rows)), decomposed).values()] == [
        32
    ] * 3
    assert sorted(read(tmp_path / "folders")) == sorted(names)


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_a_language_column_of_another_name_is_read_or_named(suffix, tmp_path):
    def written(column, name="a", codes=("en", "de")):
        rows = pd.DataFrame(with_languages({code: code for code in codes})).rename(columns={"language": column})
        getattr(rows, f"to_{suffix}")(path := tmp_path / f"{name}.{suffix}")
        return path

    assert rows_of(read(written("Locale"), ["en"])["en"]) == demo_rows("en")
    assert list(read(written("locale"))) == ["de", "en"]
    with pytest.raises(UserError, match=r"no test split in en\. Choose from: de"):
        read(written("locale", codes=["de"]), ["en"])
    for asked in ([], ["en"]):
        with pytest.raises(UserError, match="'sprache' seems to hold languages"):
            read(written("sprache"), asked)
    assert len(read(written("translated_from", "test-fr"))["fr"].labels) == 60


def test_a_locale_that_agrees_with_the_files_name_is_no_warning(tmp_path):
    for code, column in {"de": "locale", "en": "language"}.items():
        saved(tmp_path / code / "test.csv", quoted([row | {column: f"{code}-CH"} for row in demo_rows(code)]))
    assert [split.warnings for split in read(tmp_path).values()] == [[], []]


def test_languages_does_not_rename_a_file_that_is_named_for_another(tmp_path):
    data = saved(tmp_path / "test_hausa.csv", quoted(demo_rows("en")))
    with pytest.raises(UserError, match="named for hausa"):
        read(data, ["en"])
    assert list(read(data, ["ha"])) == ["ha"]


ALL, FIRST, LAST = slice(None), slice(15), slice(15, None)


@pytest.mark.parametrize(
    ("files", "language"),
    [
        ({"test": ALL, "test_crowd": FIRST, "test_expert": LAST}, "und"),
        ({"test": ALL, "test_old": FIRST}, "und"),
        ({"test_part1": FIRST, "test_part2": LAST}, "und"),
        ({"test": ALL, "test_en": ALL}, "en"),
        ({"test_en": ALL, "test_en_hard": FIRST}, "en"),
        ({"en/test": ALL, "en/test_crowd": FIRST, "en/test_expert": LAST}, "en"),
        ({"en/test_crowd": FIRST, "en/test_expert": LAST}, "en"),
    ],
)
def test_subsets_are_no_languages_and_no_row_counts_twice(files, language, tmp_path):
    for name, part in files.items():
        saved(tmp_path / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in demo_rows("en")[part]))
    splits = read(tmp_path)
    assert {code: rows_of(split) for code, split in splits.items()} == {language: demo_rows("en")}
    assert all(name in " ".join(data_notes(splits.values())) for name in files if files[name] != ALL)


def test_files_that_may_be_subsets_or_languages_are_refused_until_the_user_says(tmp_path):
    for name, code in {"test_bribri": "de", "test_wixarika": "es"}.items():
        saved(tmp_path / f"{name}.csv", quoted(demo_rows(code)))
    with pytest.raises(UserError, match="may be subsets or languages"):
        read(tmp_path)
    assert rows_of(read(tmp_path, ["bribri", "wixarika"])["wixarika"]) == demo_rows("es")


def test_files_that_overlap_are_refused(tmp_path):
    for name, part in {"easy": slice(20), "hard": slice(10, None)}.items():
        saved(tmp_path / "en" / f"test_{name}.csv", quoted(demo_rows("en")[part]))
    with pytest.raises(UserError, match="share 10 examples"):
        read(tmp_path)


@pytest.mark.parametrize(("own_task", "codes"), [(False, ["en", "yoruba"]), (True, ["english", "yoruba"])])
def test_folders_may_be_named_in_full(own_task, codes, tmp_path):
    for name in ("English", "yoruba", "drafts"):
        saved(tmp_path / "data" / name / "test.csv", quoted(demo_rows("en")))
    splits = read(tmp_path / "data", task=saved(tmp_path / "nli.yaml", NLI) if own_task else "xnli")
    assert list(splits) == codes and "drafts" in data_notes(splits.values())[0]


def test_a_missing_split_is_answered_with_those_that_are_there(tmp_path):
    saved(tmp_path / "en" / "dev.csv", quoted(demo_rows("en")))
    with pytest.raises(UserError, match="It has validation"):
        read(tmp_path)


def test_ids_that_failed_are_not_asked_for_again(tmp_path):
    rows = [row | {"id": "same"} for row in with_languages({"ha": "en", "yo": "de"})]
    (warning,) = data_warnings(read(saved(tmp_path / "a.csv", quoted(rows))))
    assert "repeats the id" in warning


def test_a_run_raises_no_alarm_of_spelling_but_names_a_stray_language_of_its_groups(tmp_path):
    model = classifier(id2label=dict(enumerate(LABELS)))
    model.classifier.bias.data[1] = 50
    rows = [row for row in with_languages({"français": "fr", "en": "en"}) if row["label"] != "neutral"]
    run = sweep(model, tokenizer(), data=saved(tmp_path / "a.csv", quoted(rows)), grid="none", out=tmp_path / "run")
    analysis = analyze(run, groups={unicodedata.normalize("NFD", "Français"): "south", "eng": "north"})
    notes = " ".join(analysis.notes)
    assert "spell both" not in notes and "names eng, which run lacks. It gives no group to en" in notes
    assert analysis.groupings["group"] == {"français": "south"}


def test_minus_one_is_no_missing_label_under_names_that_are_numbers(tmp_path):
    rows = [row | {"label": item % 3 - 1} for item, row in enumerate(demo_rows("en"))]
    datasets.Dataset.from_list(rows).class_encode_column("label").save_to_disk(tmp_path / "test")
    with pytest.raises(UserError, match="label_aliases"):
        read(tmp_path / "test")


def test_of_two_language_columns_the_one_that_varies_counts(tmp_path):
    rows = [row | {"src_lang": "en", "tgt_lang": code} for code in ("en", "de") for row in demo_rows(code)]
    with pytest.raises(UserError, match="tgt_lang"):
        read(saved(tmp_path / "table.csv", quoted(rows)), ["en"])


def test_countries_are_not_languages(tmp_path):
    rows = [row | {"country": ["CA", "UK", "US"][item % 3]} for item, row in enumerate(demo_rows("en"))]
    assert list(read(saved(tmp_path / "table.csv", quoted(rows)), ["en"])) == ["en"]
