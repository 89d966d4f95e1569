"""The one table of languages."""

import pandas as pd
import pytest

from ablation_hooks import analyze
from ablation_hooks.data.directions import Direction
from ablation_hooks.data.languages import groups_of, groups_of_direction
from ablation_hooks.data.registry import get_task


def test_the_table_has_xnlis_groups():
    known = get_task("xnli").languages
    assert {code: groups_of(code) for code in known} == known


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("de deu deu_Latn DE de-AT German Deutsch", "German, Indo-European, Germanic, Latin"),
        ("zh zho cmn zho-CN zho-TW zh-tw zho_Hans cmn_Hant", "Chinese, Sino-Tibetan, Sinitic, Han"),
        ("pt pt-br por_latn_braz", "Portuguese, Indo-European, Romance, Latin"),
        ("sr srp srp_Cyrl", "Serbian, Indo-European, Slavic, Cyrillic"),
        ("sr-Latn srp_latn", "Serbian, Indo-European, Slavic, Latin"),
        ("swa swh_Latn sw_KE", "Swahili, Niger-Congo, Bantu, Latin"),
        ("bak bak_Cyrl", "Bashkir, Turkic, Kipchak, Cyrillic"),
        ("est ekk et", "Estonian, Uralic, Finnic, Latin"),
        ("eu eus", "Basque, Basque, Basque, Latin"),
        ("ja jp jpn_Jpan", "Japanese, Japonic, Japanesic, Japanese"),
        ("kbp_Latn", "Kabiyé, Niger-Congo, North Volta-Congo, Latin"),
    ],
)
def test_all_spellings_resolve(spellings, expected):
    assert {", ".join(groups_of(each).values()) for each in spellings.split()} == {expected}


@pytest.mark.parametrize(
    "word", ["", "all", "dev", "und", "xx", "en-de", "de-en", "eng-deu", "eng_Latn-deu_Latn", "en_easy", "lang1"]
)
def test_what_is_not_one_language_has_no_groups(word):
    assert groups_of(word) == {}


def test_a_direction_has_the_groups_of_the_side_that_is_not_english():
    assert groups_of_direction(Direction("en", "ru")) == groups_of_direction(Direction("ru", "en")) == groups_of("ru")


@pytest.mark.parametrize(
    ("languages", "branches"),
    [("nld_Latn ukr Yoruba", "Germanic Slavic Defoid"), ("en-nl uk-en", "Germanic Slavic"), ("med bio law", "")],
)
def test_a_table_without_groups_gets_them(languages, branches):
    rows = [(code, item, "baseline", item / 3) for code in languages.split() for item in range(3)]
    analysis = analyze(pd.DataFrame(rows, columns=["language", "item", "condition", "chrf"]), measure="chrf")
    assert analysis.groupings.get("branch", {}) == dict(zip(languages.split(), branches.split(), strict=False))
