"""The data's files as people save them, and the words that are drawn for a sentence."""

import csv
import io
import json

import pytest
from language_id_tools import tokenizer, word, write, write_data

from ablation_hooks import UserError
from ablation_hooks.studies.language_id.cloze import Cloze, Clozes, read_clozes, read_masked
from ablation_hooks.studies.language_id.corpus import NEITHER, read_corpus, read_labelled
from ablation_hooks.studies.language_id.dictionaries import read_dictionaries, words_by_language
from ablation_hooks.studies.language_id.mlama import read_templates
from ablation_hooks.studies.language_id.settings import LanguageIdSettings
from ablation_hooks.studies.language_id.subwords import Subwords
from ablation_hooks.studies.language_id.trials import DRAWS, pools_of, trials_of

HEADER = ["masked_sent", "true_answer", "transl_answer"]
ROWS = [['" Yes , [MASK] [MASK] said', "she", "ella"], ["[MASK] ; NA", "null", "nulo"]]
CLOZES = [Cloze(0, '" Yes , ', " said", "she", "ella"), Cloze(1, "", " ; NA", "null", "nulo")]


def as_table(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map("\t".join, [HEADER, *ROWS])),
        "\ufeff" + "\r\n\t\t\r\n".join(map("\t".join, [HEADER, *ROWS])).replace("[MASK]", "<mask>"),
        "My sentences\n\n" + "\n".join("\t".join(row[::-1]) for row in [[name.upper() for name in HEADER], *ROWS]),
        *(as_table([HEADER, *ROWS], separator) for separator in "\t,;"),
    ],
)
def test_masked_sentences_however_saved(text, tmp_path):
    (tmp_path / "en-test.tsv").write_bytes(text.encode())
    assert read_clozes(tmp_path / "en-test.tsv") == CLOZES


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("no gap\ta\tb", "line 3.*0 places"),
        ("[MASK] and [MASK]\ta\tb", "line 3.*2 places"),
        ("[MASK]\t\tb", "line 3.*empty"),
        ("[MASK]\ta", "line 3"),
        ("[MASK]\ta\tb\tc", "line 3"),
    ],
)
def test_a_bad_sentence_is_named(row, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_clozes(write(tmp_path / "en-test.tsv", ["\t".join(HEADER), "[MASK]\ta\tb", row]))


def test_labelled_words_however_saved(tmp_path):
    path = tmp_path / "train.txt"
    path.write_bytes('\ufeff\r\n"\tEN\r\nNew York\tOther\t\r\n\t\r\n\r\nsí es\r\n'.encode())
    assert read_labelled(path, ["en", "es"]) == [[('"', 0), ("New York", NEITHER)], [("sí", 1)]]
    for line in ("word\tFI", "word", "word,EN", "1\tword\tEN"):
        with pytest.raises(UserError, match=r"train\.txt, line 2"):
            read_labelled(write(path, ["sí\tES", line]), ["en", "es"])
    with pytest.raises(UserError, match="no word labelled EN"):
        read_labelled(write(path, ["sí\tES"]), ["en", "es"])


@pytest.mark.parametrize("separator", "\t;,")
def test_labelled_words_from_a_spreadsheet(separator, tmp_path):
    rows = [["My words", ""], ["word", "language"], ['"', "EN"], [",", "OTHER"], ["", ""], [";", "es"]]
    (path := tmp_path / "train.txt").write_bytes(as_table(rows, separator).encode())
    with pytest.warns(UserWarning, match="line [12]: .* taken for a title") as said:
        assert read_labelled(path, ["en", "es"]) == [[('"', 0), (",", NEITHER)], [(";", 1)]]
    assert len(said) == 2


def test_a_pairs_folder_is_found_or_its_absence_explained(tmp_path):
    clean = read_corpus(write_data(tmp_path), ["aa", "bb"], False)
    (tmp_path / "monolingual" / "aa-bb").rename(tmp_path / "monolingual" / "BB_AA")
    assert read_corpus(tmp_path, ["aa", "bb"], False) == clean
    for folder, pair, message in [
        (tmp_path, ["aa", "dd"], "It has BB_AA"),
        (tmp_path, ["bb", "cc"], "add --code-mixed"),
        (tmp_path / "nowhere", ["aa", "bb"], "github.com/venkatasg"),
    ]:
        with pytest.raises(UserError, match=message):
            read_corpus(folder, pair, False)


def test_a_word_to_draw_belongs_to_one_language(tmp_path):
    write(tmp_path / "en-es.txt", ["\ufeffred rojo", "Paris paris", "net red", ""])
    write(tmp_path / "EN_FI-filtered.txt", ["ice cream\tjäätelö\r"])
    write(tmp_path / "README.txt", ["not a dictionary at all"])
    assert words_by_language(read_dictionaries(tmp_path)) == {
        "en": ["ice cream", "net"],
        "es": ["rojo"],
        "fi": ["jäätelö"],
    }
    write(tmp_path / "en-ko.txt", ["a b", "a,b", "c d"])
    with pytest.raises(UserError, match=r"en-ko\.txt, line 2"):
        read_dictionaries(tmp_path)


def test_a_pair_without_sentences_is_translated_through_a_third_language(tmp_path):
    dictionaries = read_dictionaries(write_data(tmp_path) / "dictionaries")
    dictionaries["aa", "cc"] = [*dictionaries["aa", "cc"][1:], (word("aa", 2), "second choice")]
    first, second = read_masked(tmp_path, ["bb", "cc"], dictionaries)
    assert [(one.original, one.translation) for one in first.usable[:2]] == [
        (word("bb", n), word("cc", n)) for n in (1, 2)
    ]
    assert (first.left_out, second.left_out) == ({"no translation through aa": 1}, {})
    assert second.usable[0].translation == word("bb", 0)


def test_mlama(tmp_path):
    for code, template, lines in (("en", "[X] is in [Y].", (7, 8)), ("es", "[Y] tiene [X].", (8, 9))):
        templates = [{"relation": "P17", "template": template}, {"relation": "P19", "template": "[X] nació."}]
        write(tmp_path / code / "templates.jsonl", map(json.dumps, templates))
        facts = [json.dumps({"lineid": n, "sub_label": f"{code} s{n}", "obj_label": f"{code} o{n}"}) for n in lines]
        for name in ("P17", "P19", "date_of_birth"):
            write(tmp_path / code / f"{name}.jsonl", facts)
    english, spanish = read_templates(tmp_path, ["en", "es"])
    assert english.usable == [Cloze(1, "en s8 is in ", ".", "en o8", "es o8")]
    assert spanish.usable == [Cloze(0, "", " tiene es s8.", "es o8", "en o8")]
    assert english.left_out == {"the other language lacks the fact": 1, "no template with [X] and one [Y]": 2}
    write(tmp_path / "es" / "P17.jsonl", [facts[0], '{"lineid": 1}'])
    with pytest.raises(UserError, match=r"P17\.jsonl, line 2"):
        read_templates(tmp_path, ["en", "es"])
    with pytest.raises(UserError, match="norakassner"):
        read_templates(tmp_path, ["en", "ko"])


def trials(clozes, **options):
    subwords, words = Subwords(tokenizer()), {code: [word(code, n) for n in range(60)] for code in ("aa", "bb", "cc")}
    settings = LanguageIdSettings(data=".", pair="aa-bb", **options)
    return trials_of(Clozes("", clozes), 0, pools_of(words, ["aa", "bb"], subwords), subwords, settings)


def test_random_words_have_the_language_and_length_of_what_they_stand_for():
    clozes = [Cloze(n, "aa1", "", word("aa", n % 20), word("bb", n % 20)) for n in range(30)]
    found, _ = trials(clozes)
    for trial in found:
        for name, code, like in [
            ("random_template", "aa", "original"),
            ("random_other", "bb", "translation"),
            ("third", "cc", "translation"),
        ]:
            (true,), drawn = trial.words[like], trial.words[name]
            assert len(drawn) == DRAWS and true not in drawn and {len(ids) for ids in drawn} == {len(true)}
            assert all(text.startswith(code) for text in tokenizer().batch_decode(drawn))
        assert trial.cluster == trial.item % 20
        assert trial.guests and all(item % 20 != trial.cluster for item in trial.guests)
    assert [(one.item, one.words) for one in trials(clozes, limit=5)[0]] == [(one.item, one.words) for one in found[:5]]


def test_sentences_are_cut_around_the_gap_or_counted_out():
    left, right = (" ".join(f"aa{n}" for n in numbers) for numbers in (range(10), range(10, 20)))
    pairs = [("aa1", "bb3xbb"), ("aa1", "unheard"), ("aa1", "aa1"), ("aa1", "bb1 " * 8)]
    (trial,), account = trials([Cloze(n, left, right, *pair) for n, pair in enumerate(pairs)], max_length=10)
    assert tokenizer().decode(trial.left + trial.right) == "[CLS] aa7 aa8 aa9 aa10 aa11 aa12 [SEP]"
    assert (account["sentences"], account["shortened"], list(account["left_out"].values())) == (4, 1, [1, 1, 1])
    with pytest.raises(UserError, match=r"No test sentence in aa.*does not know"):
        trials([Cloze(0, "", "", "aa1", "unheard")])


def test_the_published_data_is_read_whole(shared):
    data = shared / "data" / "language-id"
    for path in sorted(data.glob("masked/*/*.tsv")):
        rows = [line.split("\t") for line in path.read_text("utf-8").splitlines()[1:]]
        found = [(one.left, one.original, one.translation) for one in read_clozes(path)]
        assert found == [(sentence.partition("[MASK]")[0], *words) for sentence, *words in rows]
    assert [len(part) for part in read_corpus(data, ["hi", "ko"], True).values()] == [3000, 500]
