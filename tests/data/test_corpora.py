"""Plain text and tagged sentences, as they are published and as people save them."""

import gzip
import json

import datasets
import pandas as pd
import pytest

from ablation_hooks import UserError
from ablation_hooks.data.corpus import without_empty
from ablation_hooks.data.language_files import chosen_files, chosen_languages, find_files
from ablation_hooks.data.plain_text import read_plain_text
from ablation_hooks.data.tagged import read_tagged


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder)


def texts(data, parallel=False, asked=(), split=""):
    corpus = without_empty(read_plain_text(str(data), split, list(asked), True), parallel)
    return {code: [each.content for each in own] for code, own in corpus.entries.items()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("de.txt en.txt README.txt", "de en"),
        ("newstest2019-ref.deu.txt newstest2019-ref.zho-CN.txt newstest2019-src.eng.txt", "deu zho-CN eng"),
        ("devtest/ace_Arab.devtest devtest/deu_Latn.devtest dev/fra_Latn.dev", "ace_Arab deu_Latn"),
        ("test.de test.en train.fr", "de en"),
        ("dev-de.tsv dev-en.tsv", "de en"),
        ("de/test-00000-of-00002.parquet de/test-00001-of-00002.parquet en/test.parquet", "de en"),
        ("my_de.txt my_pt-BR.txt", "de pt-BR"),
        ("es_ar.txt es_mx.txt", "es_ar es_mx"),
        ("doc.txt", "und"),
        ("de_wiki.txt en_wiki.txt", "de en"),
        ("ner.de.txt ner.kbp.txt", "de kbp"),
        ("German.txt Swahili.txt notes.txt", "German Swahili"),
        ("UD_English-PUD/en_pud-ud-test.conllu UD_German-GSD/de_gsd-ud-test.conllu", "en de"),
        ("my_text.txt", "und"),
        ("dev-de.tsv", "de"),
    ],
)
def test_names_give_languages(names, expected, tmp_path):
    found = find_files(
        write(tmp_path, dict.fromkeys(names.split(), "")), [".txt", ".tsv", ".parquet", ".conllu"], "", []
    )
    assert list(chosen_files(found, [])) == expected.split()


def test_a_language_is_found_by_any_spelling_and_keeps_its_code():
    found = ["arb", "deu", "rus_Cyrl", "zho-CN", "zho-TW"]
    assert chosen_languages(["de", "ru", "zh-CN", "Arabic"], found) == ["deu", "rus_Cyrl", "zho-CN", "arb"]
    with pytest.raises(UserError, match="zho-CN or zho-TW"):
        chosen_languages(["zh"], found)
    with pytest.raises(UserError, match="zh-TW"):
        chosen_languages(["zh-TW"], found[:4])


def test_text_as_people_save_it(tmp_path):
    lines = ['"Hi," she said.', "Second\u2028line"]
    files = {
        "en.txt": "\n".join(lines),
        "de.txt": ("\r\n".join(lines) + "\r\n\r\n").encode("utf-8-sig"),
        "fr.txt": "\r\n".join(lines).encode("utf-16"),
        "es.txt.gz": gzip.compress(" \n".join(lines).encode()),
        "it.jsonl": "\n".join(json.dumps({"text": each}) for each in lines),
        "nl.csv": pd.DataFrame({"Text": lines}).to_csv(),
        "pl.tsv": "n\tsentence\n" + "".join(f"1\t{each}\n" for each in lines),
    }
    assert texts(write(tmp_path, files), parallel=True) == {name[:2]: lines for name in files}


def test_an_empty_line_never_shifts_the_alignment(tmp_path):
    write(tmp_path, {"en.txt": "a\n\nc\nd\n", "de.txt": "A\nB\n \nD\n", "DOCUMENT_IDS.tsv": "w\nx\ny\nz\n"})
    assert texts(tmp_path) == {"de": ["A", "B", "D"], "en": ["a", "c", "d"]}
    corpus = without_empty(read_plain_text(str(tmp_path), "", [], True), True)
    assert [(each.content, each.line, each.cluster) for each in corpus.entries["en"]] == [("a", 1, "w"), ("d", 4, "z")]
    assert [each.content for each in corpus.entries["de"]] == ["A", "D"]
    assert "en.txt, line 2" in corpus.notes[-1]


@pytest.mark.parametrize("form", ["text\n{}\n\n", "genre,text\n{}\n"])
def test_an_empty_row_of_a_table_never_shifts_the_alignment(form, tmp_path):
    start = "x," * ("," in form)
    rows = {"en.csv": "a cd", "de.csv": "AB D"}
    write(tmp_path, {n: form.format("\n".join(c.strip() and start + c for c in own)) for n, own in rows.items()})
    assert texts(tmp_path, parallel=True) == {"de": ["A", "D"], "en": ["a", "d"]}


def test_a_table_gives_languages_splits_and_ids(tmp_path):
    rows = "id,lang,split,text\n1,en,test,a\n2,en,test,b\n\n2,de,test,B\n1,de,test,A\n3,de,train,C\n"
    write(tmp_path, {"texts.csv": rows})
    assert texts(tmp_path / "texts.csv", parallel=True) == {"en": ["a", "b"], "de": ["A", "B"]}
    assert texts(tmp_path, asked=["German"], split="train") == {"de": ["C"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"de.txt": "A\nB\nC\n", "en.txt": "a\nb\n"}, r"de has 3 in .*de.txt and en has 2 in .*en.txt"),
        ({"de.csv": "id,text\n1,A\n2,B\n2,C", "en.csv": "id,text\n2,b\n2,c\n1,a"}, "en.csv, line 3: an earlier row"),
        ({"de.txt": "A\nB\rC\n"}, r"de.txt, line 2"),
        ({"de.txt": "Käse".encode("latin-1")}, "not UTF-8"),
        ({"de.txt": "\n"}, "de has no examples"),
        ({"de.jsonl": '{"text": "a"}\n{"text": 3}\n'}, r"de.jsonl, line 2"),
        ({"de.jsonl": '{"text": "a"}\n{"body": "b"}\n'}, r"de.jsonl, line 2: there is no column `text`"),
        ({"a.de.txt": "a", "b.de.txt": "b"}, "Both .* could hold de"),
        ({"de.txt": "a\nb\n", "DOCUMENT_IDS.tsv": "x\n"}, "has 1 lines, but .* has 2"),
        ({"picture.png": ""}, "no file that this task reads"),
    ],
)
def test_faulty_text_is_refused(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        texts(write(tmp_path, files), parallel=True)


def conllu(*rows):
    return "".join("\t".join([*row.split()[:2], "_", row.split()[2], *"______"]) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("de.tsv", "#\tO\nUlm\tB-LOC\n\nja\tO\n"),
        ("de.tsv", "\ufefftoken\ttag\r\n#\tO\r\nUlm\tB-LOC\t\r\n\t\r\n\r\nja\tO"),
        ("de.txt", "-DOCSTART- -X- O\n\n# SYM O\nUlm  NNP B-LOC\n\n# id = 2\nja UH O\n"),
        ("de.txt", "de:#\tO\nde:Ulm\tB-LOC\n\nde:ja\tO\n"),
        ("de.conllu", f"# text = x\n{conllu('1-2 x _', '1 # O', '2 Ulm B-LOC', '2.1 y _')}\n{conllu('1 ja O')}"),
        ("de.jsonl", '{"tokens": ["#", "Ulm"], "tags": ["O", "B-LOC"]}\n{"tokens": ["ja"], "tags": ["O"]}'),
        ("de/test.parquet", None),
    ],
)
def test_tagged_sentences_in_every_format(name, content, tmp_path):
    write(tmp_path, {name: content or ""})
    if content is None:
        rows = datasets.Dataset.from_dict({"tokens": [["#", "Ulm"], ["ja"]], "ner_tags": [[1, 0], [1]]})
        rows.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=["B-LOC", "O"]))).to_parquet(
            tmp_path / name
        )
    sentences = [each.content for each in read_tagged(str(tmp_path), "", []).entries["de"]]
    assert [each.words for each in sentences] == [["#", "Ulm"], ["ja"]]
    assert [next(iter(each.tags.values())) for each in sentences] == [["O", "B-LOC"], ["O"]]


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("de.tsv", "a\tO\nb\nc\tO\n", 2),
        ("de.txt", "a\nb\n", 1),
        ("de.conllu", conllu("1 a X", "2 b X", "1 c X"), 3),
        ("de.conllu", conllu("1 a X") + "2\tb\t_\tX\n", 2),
        ("de.jsonl", '{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ["a"], "tags": []}', 2),
    ],
)
def test_faulty_tags_are_refused_with_their_line(name, content, line, tmp_path):
    with pytest.raises(UserError, match=f"{name}, line {line}"):
        read_tagged(write(tmp_path, {name: content}), "", [])


def test_the_published_files(shared):
    ntrex = read_plain_text(str(shared / "data/ntrex"), "", [], True).entries
    assert [len(own) for own in ntrex.values()] == [1997] * 18
    assert len({each.cluster for each in ntrex["zho-CN"]}) == 123
    (pud,) = read_tagged(str(shared / "data/pud"), "", ["en"]).entries.values()
    assert (len(pud), sum(len(each.content.words) for each in pud)) == (1000, 21180)
