"""The label order is tested on the data, whatever the config says."""

import json
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
from tiny import LABELS, assert_same_rows, batch, classifier, demo_rows, save_checkpoint, tokenizer, write_data

from ablation_hooks import UserError, prune, sweep
from ablation_hooks.data.reuse import reuse_warning
from ablation_hooks.modeling import label_check

TRUE = ["neutral", "contradiction", "entailment"]
RIGHT = "--label-order neutral,contradiction,entailment scores 100%"


def undecided(names=None):
    model = classifier(**{"id2label": dict(enumerate(names))} if names else {})
    with torch.no_grad():
        model.classifier.bias -= model(**batch("en", range(30))).logits.mean(dim=0)
    return model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """On which `undecided` is always right, if its outputs are read in the order TRUE."""
    outputs = undecided()(**batch("en", range(30))).logits.argmax(dim=1).tolist()
    rows = [row | {"label": TRUE[output]} for row, output in zip(demo_rows("en"), outputs, strict=True)]
    folder = write_data(tmp_path_factory.mktemp("data"), {"en": rows})
    (folder / "en" / "validation.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[::-1]))
    return folder


def swept(model, data, out, **options):
    return sweep(model, tokenizer(), data=data, grid="none", out=out, **options)


@pytest.mark.parametrize(("names", "given"), [(None, None), (LABELS[::-1], None), (TRUE, LABELS)])
def test_a_wrong_order_stops_before_any_work_and_names_the_right_one(names, given, data, tmp_path):
    with pytest.raises(UserError, match=RIGHT):
        swept(undecided(names), data, tmp_path / "run", label_order=given, limit=1)
    with pytest.raises(UserError, match=RIGHT):
        prune(undecided(names), tokenizer(), data=data, out=tmp_path / "pruned", label_order=given)
    assert not list(tmp_path.iterdir())


def test_the_users_order_overrides_stale_names_and_is_recorded(data, tmp_path):
    run = swept(undecided(LABELS[::-1]), data, tmp_path, label_order=TRUE)
    assert run.manifest["label_order"] == TRUE and not run.manifest["warnings"]
    assert run.summary()["accuracy"].min() == 1


def test_where_the_user_and_the_config_agree_the_run_goes_on_with_a_warning(data, tmp_path):
    with pytest.warns(UserWarning, match=RIGHT):
        assert swept(undecided(LABELS), data, tmp_path, label_order=LABELS).manifest["warnings"]


@pytest.mark.parametrize("as_object", [False, True])
def test_a_bases_names_hold_for_an_adapters_own_classifier_only_if_the_data_confirms_them(as_object, data, tmp_path):
    base = save_checkpoint(tmp_path / "base", undecided(TRUE))
    model = peft.get_peft_model(type(classifier()).from_pretrained(base), peft.LoraConfig(task_type="SEQ_CLS"))
    few = write_data(tmp_path / "few", {"en": demo_rows("en")[:3]})

    def given():
        model.save_pretrained(tmp_path / "adapter")
        return model if as_object else tmp_path / "adapter"

    kept = swept(given(), few, tmp_path / "kept")
    assert kept.manifest["label_order"] == TRUE
    model.classifier.modules_to_save["default"].bias.data += 1
    with pytest.raises(UserError, match="only the base model names its labels"):
        swept(given(), few, tmp_path / "refused")
    assert_same_rows(swept(given(), few, tmp_path / "told", label_order=TRUE), kept)
    assert swept(given(), data, tmp_path / "confirmed").manifest["label_order"] == TRUE


def verdict(outputs, labels, size):
    found = label_check._gathered(zip(outputs, labels, strict=True), list(range(size)))
    return found.best if found.is_conclusive else None


@pytest.mark.parametrize(("size", "accuracy"), [(2, 0.7), (3, 0.55), (10, 0.8), (60, 0.8)])
def test_two_swapped_labels_are_found_among_any_number_and_a_right_order_passes(size, accuracy):
    swapped = np.array([1, 0, *range(2, size)])
    for seed in range(20):
        draw = np.random.default_rng(seed)
        labels = draw.integers(size, size=4096)
        outputs = np.where(draw.random(4096) < accuracy, labels, (labels + draw.integers(1, size, 4096)) % size)
        assert verdict(outputs, labels, size) is None
        assert verdict(swapped[outputs], labels, size) == swapped.tolist()


@pytest.mark.parametrize("size", [2, 3, 20])
def test_a_model_that_knows_nothing_never_stops_a_run(size):
    """However skewed the labels and the outputs are."""
    draw = np.random.default_rng(0)
    for _ in range(200):
        outputs, labels = (draw.choice(size, 800, p=draw.dirichlet([0.3] * size)) for _ in range(2))
        assert verdict(outputs, labels, size) is None


@pytest.mark.parametrize(
    ("language", "digest", "premises", "warns"),
    [("en", "same", 830, True), ("de", "its own", 830, True), ("en", "other", 830, False), ("und", "x", 3300, False)],
)
def test_only_the_data_that_picked_a_model_or_its_translation_is_said_to_have(language, digest, premises, warns):
    record = {"task": "xnli", "premises": {"trained": [], "validated": list(range(830))}}
    record["fingerprints"] = {"data": {"en/validation": "same"}}
    data = {language: SimpleNamespace(digest=digest, clusters=np.arange(premises).repeat(3))}
    warning = reuse_warning(record, "xnli", "validation", data)
    assert "on 830 premises of this split" in warning if warns else warning is None
