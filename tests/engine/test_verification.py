"""A sweep shows that its conditions reach the model, and does not blame every failed trial on the fast path."""

import pytest
import torch
from tiny import DEMO, classifier, tokenizer

from ablation_hooks import UserError, sweep


def swept(model, out, **options):
    return sweep(model, tokenizer(), data=DEMO, languages="en", limit=3, grid="layer", out=out, **options)


def test_an_ablation_that_never_reaches_the_output_is_refused(tmp_path):
    model = classifier()
    # The layer still calls its attention, and then throws the result away.
    model.bert.encoder.layer[0].register_forward_hook(lambda module, args, output: args[0])
    with pytest.raises(UserError, match="Ablating L0 does not reach the model's output"):
        swept(model, tmp_path)
    assert not list(tmp_path.glob("units/*/*"))


def test_hooks_that_never_fire_are_refused_whatever_the_executors_agree_on(tmp_path, monkeypatch):
    monkeypatch.setattr("ablation_hooks.engine.intervention.editing", lambda *_: torch.no_grad())
    with pytest.raises(UserError, match="does not reach the model's output"):
        swept(classifier(), tmp_path)


def test_a_model_that_is_random_is_refused_and_not_swept_by_the_loop(tmp_path):
    model = classifier()
    model.classifier.register_forward_hook(lambda module, args, output: output + torch.rand_like(output))
    with pytest.raises(UserError, match="scores differently from one pass to the next"):
        swept(model, tmp_path)


def test_a_layer_that_the_fused_executor_does_not_know_goes_to_the_generic_one(tmp_path, recwarn):
    model = classifier()
    model.bert.encoder.layer[1].register_forward_hook(lambda module, args, output: output * 1.5)
    assert swept(model, tmp_path).manifest["executor"] == "generic"
    assert not [each for each in recwarn if "fast sweep" in str(each.message)]
