import copy

import peft
import pytest
import torch
from tiny import FAMILIES, HEADS, LAYERS, batch, classifier, projections, surgery_logits
from torch.testing import assert_close

from ablation_hooks import UserError, ablate, register_hook

CONDITIONS = [f"L{layer}H{head}" for layer in range(LAYERS) for head in range(HEADS)] + [
    "L1",
    "L0-only-H2",
    "L0H1+L2H3",
]


@torch.no_grad()
def logits(model, inputs=None):
    return model(**(inputs or batch())).logits


def hook_count(model):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_hook_equals_weight_surgery(family):
    model = classifier(family)
    baseline = logits(model)
    for condition in CONDITIONS:
        with ablate(model, condition):
            ablated = logits(model)
        assert_close(ablated, surgery_logits(model, batch(), condition), atol=1e-5, rtol=0)
        assert (ablated - baseline).abs().max() > 1e-3


def test_eager_and_sdpa_agree():
    results = []
    for implementation in ("eager", "sdpa"):
        model = classifier()
        model.set_attn_implementation(implementation)
        with ablate(model, ["L0H1", "L1H2"]):
            results.append(logits(model))
    assert_close(*results, atol=1e-5, rtol=0)
    assert (results[0] - logits(model)).abs().max() > 1e-2


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_an_ablated_lora_model_equals_the_ablated_merged_model(family):
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(classifier(family), config).eval()
    merged = copy.deepcopy(model).merge_and_unload()
    with ablate(model, "L0H1+L2H0"):
        assert_close(logits(model), surgery_logits(merged, batch(), "L0H1+L2H0"), atol=1e-4, rtol=0)


def test_blocks_nest_and_leave_the_users_hooks():
    model, calls = classifier(), []
    model.bert.encoder.layer[0].attention.self.register_forward_hook(lambda *_: calls.append(1))
    baseline, hooks = logits(model), hook_count(model)
    with ablate(model, "L0H1"):
        outer = logits(model)
        with ablate(model, ["L0H2", "L1H0"]):
            both = logits(model)
        assert torch.equal(logits(model), outer)
    assert torch.equal(logits(model), baseline)
    assert (hook_count(model), len(calls)) == (hooks, 5)
    assert_close(both, surgery_logits(model, batch(), "L0H1+L0H2+L1H0"), atol=1e-5, rtol=0)


def test_a_hook_that_raises_leaves_the_model_as_it_was():
    @register_hook("test-raises")
    def raises(z, site):
        z.zero_()
        raise RuntimeError("broken")

    model = classifier()
    baseline, hooks = logits(model), hook_count(model)
    with pytest.raises(RuntimeError, match="broken"), ablate(model, "L1H1", hook="test-raises"):
        logits(model)
    assert torch.equal(logits(model), baseline)
    assert hook_count(model) == hooks


def test_a_hook_changes_only_the_named_heads_even_in_place():
    @register_hook("test-halve-in-place")
    def halve(z, site):
        return z.mul_(0.5)

    model = classifier()
    with ablate(model, "L1H3", hook="test-halve-in-place"):
        halved = logits(model)
    assert_close(halved, surgery_logits(model, batch(), "L1H3", scale=0.5), atol=1e-5, rtol=0)


def test_gradients_are_the_same_with_checkpointing():
    gradients = []
    for checkpointing in (False, True):
        model = classifier(hidden_dropout_prob=0, attention_probs_dropout_prob=0).train()
        if checkpointing:
            model.activation_checkpointing_enable()
        with ablate(model, "L1H2"):
            model(**batch()).logits.square().sum().backward()
        gradients.append(projections(model)[1].weight.grad.unflatten(1, (HEADS, -1)))
    assert_close(*gradients)
    assert not gradients[0][:, 2].any() and gradients[0][:, 1].any()


def head_outputs(model, inputs, layer):
    """`[batch, position, head, d_head]`, as the output projection receives them."""
    seen = []
    with projections(model)[layer].register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        logits(model, inputs)
    return seen[0].unflatten(2, (HEADS, -1))


def test_mean_equals_moving_the_heads_mean_into_the_bias():
    model, reference = classifier(), batch("de", range(9))
    mean = head_outputs(model, reference, 1)[reference["attention_mask"].bool()].mean(dim=0)[2]
    with ablate(model, "L1H2", hook="mean", reference=reference):
        ablated = logits(model)
    projection = projections(model)[1]
    projection.bias.data += projection.weight.data.unflatten(1, (HEADS, -1))[:, 2] @ mean
    assert_close(ablated, surgery_logits(model, batch(), "L1H2"), atol=1e-5, rtol=0)


def test_resample_stretches_another_example_from_first_token_to_last():
    model, reference = classifier(), batch("en", [0, 13])
    own = batch("en", [0])
    donor = head_outputs(model, batch("en", [13]), 1)[0, :, 2]
    with ablate(model, "L1H2", hook="resample", reference=reference):
        got = head_outputs(model, own, 1)[0, :, 2]
    assert len(got) != len(donor)
    nearest = (torch.linspace(0, len(donor) - 1, len(got), dtype=torch.float64) + 0.5).floor().long()
    assert_close(got, donor[nearest], atol=1e-5, rtol=0)


@pytest.mark.parametrize("hook", ["mean", "resample"])
def test_a_result_does_not_depend_on_the_batch(hook):
    model = classifier()
    with ablate(model, "L0H1+L1H2", hook=hook, reference=batch("de", range(12))):
        alone = torch.cat([logits(model, batch("en", [item])) for item in range(6)])
        assert_close(logits(model), alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("heads", "options", "message"),
    [
        ("L3H0", {}, "layers are L0 to L2"),
        ("L0H4", {}, "heads of L0 are 0, 1, 2, 3"),
        ("3.10", {}, "Write L3H10"),
        ("L0H0", {"hook": "zeros"}, "Did you mean 'zero'"),
        ("L0H0", {"hook": "mean"}, "Pass reference="),
    ],
)
def test_mistakes_are_named(heads, options, message):
    with pytest.raises(UserError, match=message), ablate(classifier(), heads, **options):
        pass
