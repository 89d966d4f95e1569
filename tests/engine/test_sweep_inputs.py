"""Checkpoints, adapters, label orders and data files as users have them."""

import datasets
import peft
import pytest
import torch
from tiny import DEMO, LABELS, assert_same_rows, classifier, demo_rows, save_checkpoint, tokenizer, write_data

from ablation_hooks import UserError, sweep


def swept(model, out, **options):
    words = tokenizer() if isinstance(model, torch.nn.Module) else None
    return sweep(model, words, **{"data": DEMO, "languages": "en", "grid": "layer", "out": out} | options)


def reordered(order, named):
    model = classifier()
    places = [LABELS.index(label) for label in order]
    model.classifier.load_state_dict({name: value[places] for name, value in model.classifier.state_dict().items()})
    if named:
        model.config.id2label = dict(enumerate(label.upper() for label in order))
    return model


@pytest.mark.parametrize("named", [True, False])
def test_another_label_order_scores_the_same(named, checkpoint, tmp_path):
    order = ["contradiction", "entailment", "neutral"]
    folder = save_checkpoint(tmp_path / "model", reordered(order, named))
    run = swept(folder, tmp_path / "other", label_order=None if named else order)
    assert_same_rows(run, swept(checkpoint, tmp_path / "plain"))


def test_a_saved_adapter_equals_its_merged_model(checkpoint, tmp_path):
    base = type(classifier()).from_pretrained(checkpoint)
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(base, config)
    model.classifier.modules_to_save["default"].bias.data += torch.tensor([0.5, 0.0, -0.5])
    model.save_pretrained(tmp_path / "adapter")
    assert_same_rows(swept(tmp_path / "adapter", tmp_path / "a"), swept(model.merge_and_unload(), tmp_path / "b"))


def test_a_model_with_no_trained_classifier_is_refused(tmp_path):
    folder = save_checkpoint(tmp_path / "encoder", classifier().bert)
    for model in (folder, type(classifier()).from_pretrained(folder, num_labels=3)):
        with pytest.raises(UserError, match="no trained classifier"):
            swept(model, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_classifier_that_was_saved_untrained_is_warned_of(tmp_path):
    model = type(classifier()).from_pretrained(save_checkpoint(tmp_path / "encoder", classifier().bert), num_labels=3)
    with pytest.warns(UserWarning, match="before any training"):
        assert swept(save_checkpoint(tmp_path / "model", model), tmp_path / "run", limit=1).manifest["warnings"]


@pytest.mark.parametrize("option", [{"hook": print}, {"dtype": torch.float32}, {"heads": [(0, 1)]}, {"heads": 3}])
def test_an_option_of_the_wrong_type_is_named(option, checkpoint, tmp_path):
    with pytest.raises(UserError, match=next(iter(option))):
        swept(checkpoint, tmp_path, **option)


def test_an_adapter_with_no_classifier_is_refused(tmp_path):
    base = type(classifier().bert).from_pretrained(save_checkpoint(tmp_path / "encoder", classifier().bert))
    peft.get_peft_model(base, peft.LoraConfig(target_modules=["query"])).save_pretrained(tmp_path / "adapter")
    with pytest.raises(UserError, match="no trained classifier"):
        swept(tmp_path / "adapter", tmp_path / "run")


def test_a_checkpoint_without_its_tokenizer_is_refused(tmp_path):
    classifier().save_pretrained(tmp_path / "model")
    with pytest.raises(UserError, match="tokenizer"):
        swept(tmp_path / "model", tmp_path / "run")


def test_a_classifier_for_another_task_is_refused(tmp_path):
    with pytest.raises(UserError, match="has 2 outputs, but xnli has 3"):
        swept(classifier(num_labels=2), tmp_path)


def test_labels_as_numbers_class_names_or_other_spellings_give_one_result(checkpoint, tmp_path):
    rows, backwards = demo_rows("en"), LABELS[::-1]
    spelled = [row | {"label": row["label"].replace("contradiction", "contradictory").title()} for row in rows]
    write_data(tmp_path / "spelled", {"en": spelled})
    write_data(tmp_path / "numbers", {"en": [row | {"label": LABELS.index(row["label"])} for row in rows]})
    named = datasets.Dataset.from_list([row | {"label": backwards.index(row["label"])} for row in rows])
    named = named.cast_column("label", datasets.ClassLabel(names=backwards))
    (tmp_path / "named" / "en").mkdir(parents=True)
    named.to_parquet(tmp_path / "named" / "en" / "test-00000-of-00001.parquet")
    clean = swept(checkpoint, tmp_path / "clean")
    for name in ("spelled", "numbers", "named"):
        assert_same_rows(swept(checkpoint, tmp_path / f"run-{name}", data=tmp_path / name), clean, 0)


def test_a_stray_quote_or_control_character_swallows_no_rows(checkpoint, tmp_path):
    rows = demo_rows("en")
    rows[2]["premise"] = '"An open quote\x1d and a separator\u2028'
    run = swept(checkpoint, tmp_path / "run", data=write_data(tmp_path / "data", {"en": rows}), grid="none")
    assert list(run.examples()["label"]) == [row["label"] for row in rows]


@pytest.mark.parametrize(
    ("change", "message"), [({"label": "maybe"}, "Item 4 .* has the label 'maybe'"), ({"premise": None}, "Item 4 ")]
)
def test_a_bad_row_is_named(change, message, checkpoint, tmp_path):
    rows = demo_rows("en")
    rows[4] |= change
    with pytest.raises(UserError, match=message):
        swept(checkpoint, tmp_path / "run", data=write_data(tmp_path / "data", {"en": rows}))


def test_languages_whose_labels_do_not_line_up_are_not_called_parallel(checkpoint, tmp_path):
    data = write_data(tmp_path / "data", {"en": demo_rows("en"), "de": demo_rows("de")[::-1], "es": demo_rows("es")})
    assert swept(checkpoint, tmp_path / "run", data=data, languages="en,es", grid="none").manifest["parallel"]
    assert not swept(checkpoint, tmp_path / "run", data=data, languages="de", grid="none").manifest["parallel"]


def test_the_default_data_is_the_hubs(checkpoint, tmp_path, monkeypatch):
    asked = []

    def hub(*names, split):
        asked.append((*names, split))
        return datasets.Dataset.from_list(demo_rows(names[1]))

    monkeypatch.setattr(datasets, "load_dataset", hub)
    assert len(swept(checkpoint, tmp_path, data=None, languages="de", grid="none").examples()) == 30
    assert asked == [("facebook/xnli", "de", "test")]
