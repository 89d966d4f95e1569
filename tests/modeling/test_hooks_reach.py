"""A hook reaches a compiled or checkpointed model, and its prepared tensors stay as they were."""

import threading
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from tiny import DEMO, HEADS, assert_same_rows, batch, classifier, projections, surgery_logits, tokenizer
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from ablation_hooks import LanguageDirections, UserError, ablate, push_language, sweep
from ablation_hooks.hooks.copies import lazy_copies
from ablation_hooks.hooks.registry import Hook
from ablation_hooks.runtime.eager import eager

WAYS = ["wrapper", "in place", "forward", "layer", "layer's forward"]
DIRECTIONS = LanguageDirections(np.eye(32, dtype=np.float32)[:4], ("aa", "bb"), layer=0)
INPUTS = batch(items=range(2))


def small():
    return classifier(num_hidden_layers=1, hidden_dropout_prob=0, attention_probs_dropout_prob=0)


def compiled(way, backend="eager"):
    model, compile = small(), partial(torch.compile, backend=backend)
    layers = model.bert.encoder.layer
    if way == "wrapper":
        return compile(model)
    if way == "in place":
        model.compile(backend=backend)
    elif way == "forward":
        model.forward = compile(model.forward)
    elif way == "layer":
        layers[0] = compile(layers[0])
    else:
        layers[0].forward = compile(layers[0].forward)
    return model


def swept(model, out, **options):
    return sweep(model, tokenizer(), data=DEMO, languages="en", grid="layer", limit=2, out=out, **options)


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    return swept(small(), tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize("way", WAYS)
@torch.no_grad()
def test_a_compiled_model_that_has_run_is_ablated_and_pushed(way):
    model, plain = compiled(way), small()
    model(**INPUTS)
    with ablate(model, "L0H1"):
        assert_close(model(**INPUTS).logits, surgery_logits(plain, INPUTS, "L0H1"))
    states = []
    for each in (model, plain):
        with push_language(each, DIRECTIONS, "bb"):
            states.append(each(**INPUTS).logits)
    assert_close(*states)
    assert_close(model(**INPUTS).logits, plain(**INPUTS).logits)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_compiled_model_gives_the_plain_models_run(way, dtype, plain_run, tmp_path):
    """In another dtype the sweep takes a copy, which must not call the original."""
    model = compiled(way, backend=lambda *_: pytest.fail("compiled")).to(dtype)
    names = list(model.state_dict())
    run = swept(model, tmp_path)
    assert_same_rows(run, plain_run)
    assert run.manifest["fingerprints"] == plain_run.manifest["fingerprints"]
    assert list(model.state_dict()) == names


def test_compiling_is_back_on_only_when_the_last_thread_is_done():
    graphs, entered, may_leave = [], threading.Event(), threading.Event()
    double = torch.compile(lambda x: 2 * x, backend=lambda graph, _: graphs.append(graph) or graph.forward)

    def other():
        with eager():
            entered.set()
            may_leave.wait()

    with eager():
        (thread := threading.Thread(target=other)).start()
        entered.wait()
    double(torch.ones(1))
    early = len(graphs)
    may_leave.set()
    thread.join()
    double(torch.ones(1))
    assert (early, len(graphs)) == (0, 1)


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_a_traced_model_is_refused():
    model, source = small(), small().requires_grad_(False)
    traced = torch.jit.trace(lambda ids: source(ids).logits, INPUTS["input_ids"], check_trace=False)
    model.forward = lambda input_ids: traced(input_ids)
    for block in (ablate(model, "L0H1"), push_language(model, DIRECTIONS, "bb")):
        with pytest.raises(UserError, match="changed nothing"), block:
            model(INPUTS["input_ids"])


def gradient(model):
    return projections(model)[0].weight.grad.unflatten(1, (HEADS, -1))


def expected_gradient(heads):
    model = small()
    with ablate(model, heads):
        model(**INPUTS).logits.square().sum().backward()
    return gradient(model)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("inside", ["forward", "backward"])
def test_the_forward_pass_decides_the_gradient_under_transformers_checkpointing(reentrant, inside):
    model = small().train()
    model.activation_checkpointing_enable({"use_reentrant": reentrant})
    if inside == "forward":
        with ablate(model, "L0H2"):
            loss = model(**INPUTS).logits.square().sum()
        loss.backward()
    else:
        loss = model(**INPUTS).logits.square().sum()
        with ablate(model, "L0H2"):
            loss.backward()
    assert_close(gradient(model), expected_gradient("L0H2" if inside == "forward" else "baseline"))
    assert gradient(model)[:, 2].any() == (inside == "backward")
    assert model.bert.encoder.layer[0].gradient_checkpointing


@pytest.mark.parametrize("reentrant", [True, False])
def test_under_ones_own_checkpointing_backward_must_be_inside_the_block(reentrant):
    model = small()

    def loss():
        scale = torch.ones(1, requires_grad=True)
        return checkpoint(lambda x: (x * model(**INPUTS).logits).square().sum(), scale, use_reentrant=reentrant)

    with ablate(model, "L0H2"):
        loss().backward()
        with torch.no_grad():
            loss()
    assert_close(gradient(model), expected_gradient("L0H2"))
    for block in (ablate(model, "L0H2"), push_language(model, DIRECTIONS, "bb")):
        with pytest.raises(UserError, match=r"backward\(\) inside the block"), block:
            loss()


@pytest.mark.parametrize("how", ["tensor", "numpy", "mapping"])
@torch.no_grad()
def test_a_hook_that_changes_what_was_prepared_leaves_later_calls_alone(how):
    def halve(z, site):
        if how == "tensor":
            site.prepared["scale"].div_(2)
        elif how == "numpy":
            site.prepared["scale"].numpy()[:] /= 2
        else:
            site.prepared["scale"] = site.prepared["scale"] / 2
        return z * site.prepared["scale"]

    model, hook = (
        small(),
        Hook(name="halve", file=__file__, function=halve, prepare=lambda z, site: {"scale": torch.ones(1)}),
    )
    with ablate(model, "L0H1", hook, reference=INPUTS):
        results = [model(**INPUTS).logits for _ in range(2)]
    for result in results:
        assert_close(result, surgery_logits(model, INPUTS, "L0H1", scale=0.5))


def test_prepared_tensors_are_copied_only_when_written_to():
    stored = safetensors.torch.load(safetensors.torch.save({"donors": torch.ones(100, 4)}))
    own = lazy_copies(stored)["donors"]
    assert own[torch.tensor([1, 2])].expand(3, 2, 4).sum() == 24
    assert torch._C._data_address(own) == torch._C._data_address(stored["donors"])
    own.zero_()
    assert stored["donors"].all()
