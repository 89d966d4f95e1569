"""Files as users have them, and how each model is told its direction."""

from pathlib import Path

import numpy as np
import pytest
from tokenizers import processors
from transformers import NllbTokenizer
from translation_tools import CPU, random_model, toy_pairs, write_pairs

from ablation_hooks import UserError
from ablation_hooks.data.bitext import Bitext, read_bitext
from ablation_hooks.data.directions import Direction, direction_of
from ablation_hooks.studies.translation.batches import by_length, endless
from ablation_hooks.studies.translation.options import DepthOptions, ProbeOptions
from ablation_hooks.studies.translation.parts import read_parts
from ablation_hooks.tasks.teacher_forcing import Encoding

EN_DE = Direction("en", "de")
FILES = {"source": "a", "target": "b", "out": "c"}
ONE = Bitext(["cat dog"], ["Katze Hund"], np.arange(1))


def test_different_numbers_of_lines_are_refused_with_both(tmp_path):
    with pytest.raises(UserError, match=r"train.en has 3 lines, but .*train.de has 2"):
        read_bitext(*write_pairs(tmp_path, "abc", "AB").values())


def test_an_empty_side_is_counted_out_and_shifts_nothing(tmp_path):
    pairs, (note,) = read_bitext(*write_pairs(tmp_path, ["a", "", "c", "d", "e"], ["A", "B", "C", " \t", "E"]).values())
    assert (pairs.sources, pairs.targets, pairs.lines.tolist()) == (list("ace"), list("ACE"), [0, 2, 4])
    assert "2 of the 5 pairs" in note and "line 2" in note
    with pytest.raises(UserError, match="no line with text in both"):
        read_bitext(*write_pairs(tmp_path, ["a", ""], ["", "B"]).values())


def test_files_as_windows_saves_them_give_the_same_pairs(tmp_path):
    files = write_pairs(tmp_path, ["a\u2028b", "NA", '"c'], ["A\x1dB", "null", "C"])
    clean, _ = read_bitext(*files.values())
    files["source"].write_bytes(b"\xef\xbb\xbf" + files["source"].read_bytes().replace(b"\n", b" \r\n").rstrip())
    assert len(clean) == 3 and read_bitext(*files.values())[0].digest() == clean.digest()


def test_a_stray_return_in_each_file_cannot_shift_the_pairs(tmp_path):
    with pytest.raises(UserError, match=r"train.en, line 2: a carriage return"):
        read_bitext(*write_pairs(tmp_path, ["a", "b\rb", "c", "d"], ["A", "B", "C", "D\rD"]).values())


def test_the_direction_is_given_or_read_from_the_names():
    assert direction_of([], Path("news.de-en.en"), Path("news.de-en.de")) == EN_DE
    assert direction_of([], Path("a.src"), Path("a.txt")) is None
    for languages in (["en-de"], ["en", "de"]):
        assert direction_of(languages, Path("a.fr"), Path("a.es")) == EN_DE
    with pytest.raises(UserError, match="Write source-target"):
        direction_of(["../en-de"], Path("a"), Path("b"))


def test_t5_takes_its_own_prefix_or_says_that_it_has_none():
    model, tokenizer = random_model("t5")
    model.config.task_specific_params = {"translation_en_to_de": {"prefix": "to German: "}}
    for direction, prefix, text in [(EN_DE, None, "to German: "), (EN_DE, "own:", "own: "), (None, None, "")]:
        encoding = Encoding(model.config, tokenizer, direction, prefix, 64)
        tokens = encoding.tokens(ONE)
        assert tokenizer.decode(tokens.sources[0].tolist()) == f"{text}cat dog"
        assert any("--languages" in warning for warning in encoding.warnings(tokens, "pairs")) == (not text)


def test_a_languages_tag_is_fed_and_not_scored():
    config = random_model("m2m_100")[0].config
    tokenizer = NllbTokenizer(vocab={token: n for n, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", "▁", *"at"])})
    encoding = Encoding(config, tokenizer, Direction("fra_Latn", "deu_Latn"), None, 64)
    inputs, labels, scored = encoding.batch(encoding.tokens(ONE), [0], CPU)
    french, german = tokenizer.convert_tokens_to_ids(["fra_Latn", "deu_Latn"])
    assert inputs["input_ids"][0, 0] == french and inputs["decoder_input_ids"][0, 1] == german
    assert labels[scored].tolist() == labels[0, 1:].tolist() and tokenizer.tgt_lang is None
    assert any("unknown token" in warning for warning in encoding.warnings(encoding.tokens(ONE), "pairs"))
    for direction, message in [(None, "many directions"), (EN_DE, "no tags for en-de")]:
        with pytest.raises(UserError, match=message):
            Encoding(config, tokenizer, direction, None, 64)


def test_a_cut_sentence_keeps_its_end_and_is_counted():
    model, tokenizer = random_model("bart")
    template = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.backend_tokenizer.post_processor = template
    encoding = Encoding(model.config, tokenizer, None, None, 8)
    tokens = encoding.tokens(Bitext(["a", "a"], ["b " * 20, "b"], np.arange(2)))
    assert len(tokens.targets[0]) == 8 and tokens.targets[0][-1] == 1
    assert list(encoding.warnings(tokens, "pairs")) == ["1 of 2 pairs were cut to 8 tokens."]


def test_the_split_is_seeded_bounded_and_shares_no_source(tmp_path):
    files = write_pairs(tmp_path, *toy_pairs(400)) | {"out": "x"}
    first, again, other = (read_parts(ProbeOptions.of(files | {"limit": 300, "seed": seed})) for seed in (0, 0, 1))
    assert len(first.training) + len(first.test) == 300 and 40 < len(first.test) < 80
    assert not set(first.training.sources) & set(first.test.sources)
    assert first.test.digest() == again.test.digest() != other.test.digest()
    leaking = read_parts(ProbeOptions.of(files | {"test_source": files["source"], "test_target": files["target"]}))
    assert "400 of the 400 test pairs are also in the training text" in leaking.notes[0]


def test_an_epoch_has_every_pair_once_within_the_budget():
    lengths = np.random.default_rng(0).integers(1, 40, (2, 500))
    count, stream = len(by_length(lengths, 30)), endless(lengths, 30, 0)
    epochs = [[next(stream) for _ in range(count)] for _ in range(2)]
    for batches in epochs:
        assert sorted(np.concatenate(batches)) == list(range(500))
        assert all(len(rows) == 1 or len(rows) * lengths[1, rows].max() <= 30 for rows in batches)
    assert not np.array_equal(*map(np.concatenate, epochs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": "6-0"}, "Cannot read the shape '6-0'"),
        ({"shapes": ""}, "Cannot read the shape"),
        ({"preset": "big"}, "Unknown preset"),
        ({"width": 30}, "does not divide"),
        ({"preset": "base", "updates": 100}, "smaller --warmup"),
        ({"test_source": "t"}, "go together"),
        ({"learning_rate": float("nan")}, "above 0"),
        ({"max_length": 10**6}, "the limit is 131,072"),
        ({"update": 3}, "Did you mean 'updates'"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        DepthOptions.of(FILES | options)
