"""Discovered maps against the census's weight surgery, one model of each structure."""

import copy
import gc
import weakref
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import cpu_offload
from architectures.tiny_models import language_model, saved, tokenizer
from census import head_faults, mismatch, mlp_outcome
from census_models import inputs_for, tiny_model
from census_surgery import mlp_weights, projections, scaled
from peft import LoraConfig, get_peft_model
from torch import nn

from ablation_hooks import UserError, ablate, sweep
from ablation_hooks.cli.main import main
from ablation_hooks.modeling import generators, model_map
from ablation_hooks.modeling.causal_checks import takes_trees
from ablation_hooks.modeling.sites import layout_of
from ablation_hooks.studies.translation.states import FrozenModel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:The fast sweep")

STRUCTURES = {
    "mixtral": "causal",  # A mixture of experts.
    "qwen3_5_text": "causal",  # Attention in some layers only, and gated.
    "deepseek_v3": "causal",  # Latent attention, and a shared expert.
    "got_ocr2": "causal",  # The text side of a multimodal model.
    "bloom": "causal",  # Its MLP returns the residual too,
    "mpt": "causal",  # as does this one.
    "opt": "causal",  # No MLP module, and rows put end to end.
    "albert": "masked",  # Shared layers.
    "electra": "masked",
    "bert": "masked",
    "mbart": "seq2seq",
}
TEXTS = {"en": ["The old man walked his dog.", "Der Zug kam.", "Ja, der Zug kam nicht."]}


@cache
def built(model_type):
    return tiny_model((STRUCTURES | {"mobilebert": "masked"}).get(model_type, "causal"), model_type)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def logit(outputs, batch):
    return (outputs.logits[..., 7] * batch.get("decoder_attention_mask", batch["attention_mask"])).sum(dim=1)


def swept(model, out, **options):
    def encode(text):
        ids = tokenizer()(text)["input_ids"]
        return {"input_ids": ids} | ({"decoder_input_ids": ids[:3]} if model.config.is_encoder_decoder else {})

    return sweep(model, tokenizer(), data=TEXTS, score=logit, encode=encode, out=out, dtype="fp32", **options)


def scores(run, condition):
    rows = run.examples()
    return rows[rows["condition"] == condition].sort_values("item")["logit"].to_numpy()


def logits(model):
    return model(**inputs_for(model)).logits


@pytest.mark.parametrize("model_type", STRUCTURES)
def test_heads_and_mlps_equal_surgery(model_type):
    assert not any(head_faults(built(model_type)))
    assert mlp_outcome(built(model_type)) == ("verified", "")


@pytest.mark.parametrize("model_type", STRUCTURES)
def test_a_sweep_equals_surgery(model_type, tmp_path):
    model = built(model_type)
    heads, mlps = projections(model), mlp_weights(model)
    layer, mlp = list(heads)[-1], list(mlps)[1]
    head_names, mlp_names = (heads, mlps) if model_type == "albert" else ([layer], [mlp])
    cuts = {"+".join(f"{name}H1" for name in head_names): [heads[layer][0].chunk(4)[1]], "+".join(mlp_names): mlps[mlp]}
    run = swept(model, tmp_path / "run", heads=list(cuts))
    assert run.manifest["executor"] == "generic"
    for number, (condition, weights) in enumerate(cuts.items()):
        with scaled(weights, 0):
            expected = scores(swept(model, tmp_path / str(number), grid="none"), "baseline")
        np.testing.assert_allclose(scores(run, condition), expected, atol=1e-4)
        assert np.abs(expected - scores(run, "baseline")).max() > 1e-3


def test_one_of_albert_s_layers_equals_surgery_on_an_unshared_copy(tmp_path):
    model = built("albert")
    apart = copy.deepcopy(model)
    groups, apart.config.num_hidden_groups = apart.albert.encoder.albert_layer_groups, 4
    groups.extend(copy.deepcopy(groups[0]) for _ in range(3))
    groups[1].albert_layers[0].attention.dense.weight.chunk(4, dim=1)[2].zero_()
    for each in groups[2].albert_layers[0].ffn_output.parameters():
        each.zero_()
    with ablate(model, "L1H2+L2-mlp"):
        for _ in range(2):
            torch.testing.assert_close(logits(model), logits(apart))
    run, cut = swept(model, tmp_path / "a", heads=["L1H2+L2-mlp"]), swept(apart, tmp_path / "b", grid="none")
    np.testing.assert_allclose(scores(run, "L1H2+L2-mlp"), scores(cut, "baseline"), atol=1e-4)


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "opt"])
def test_it_holds_through_generation_with_a_cache(model_type):
    model, options = built(model_type), {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    with ablate(model, "L3H1+L1-mlp"):
        ablated = model.generate(inputs_for(model)["input_ids"], **options).logits
    with scaled([projections(model)["L3"][0].chunk(4)[1], *mlp_weights(model)["L1-mlp"]], 0):
        torch.testing.assert_close(ablated, model.generate(inputs_for(model)["input_ids"], **options).logits)


def test_discovery_does_not_double_the_recorded_states():
    model = language_model("olmo", output_hidden_states=True)
    layout_of(model)
    assert len(model(**inputs_for(model)).hidden_states) == 4


@pytest.mark.parametrize("model_type", ["electra", "camembert"])
def test_bert_s_kin_get_the_fused_executor(model_type, tmp_path):
    model = tiny_model("masked", model_type)
    run = swept(model, tmp_path / "run", heads=["L1H1"])
    assert run.manifest["executor"] == "fused"
    with scaled([projections(model)["L1"][0].chunk(4)[1]], 0):
        expected = scores(swept(model, tmp_path / "cut", grid="none"), "baseline")
    np.testing.assert_allclose(scores(run, "L1H1"), expected, atol=1e-4)


def test_a_layer_without_heads_is_refused_and_left_out_of_the_grids(tmp_path):
    model = built("qwen3_5_text")
    with pytest.raises(UserError, match=r"no attention heads\. These have: L3"), ablate(model, "L0"):
        pass
    conditions = swept(model, tmp_path, grid="layer,mlp", limit=1).manifest["plan"]["conditions"]
    assert conditions == ["baseline", "L3", "L0-mlp", "L1-mlp", "L2-mlp", "L3-mlp"]


@pytest.mark.parametrize(
    ("model_type", "heads", "reason"),
    [
        ("mamba", "L0H0", "no softmax attention"),
        ("diffllama", "L0H0", "does not silence its slice"),
        ("mobilebert", "L0-mlp", "whole feed-forward block"),
        ("granitemoeshared", "L0-mlp", "whole feed-forward block"),
    ],
)
def test_what_cannot_be_verified_is_refused(model_type, heads, reason):
    with pytest.raises(UserError, match=reason), ablate(built(model_type), heads):
        pass


def test_heads_that_lie_in_another_order_are_refused():
    model = language_model("olmo")
    attention = model.model.layers[1].self_attn

    class Reversing(nn.Sequential):
        def forward(self, z):
            return super().forward(z.flip(-1))

    attention.o_proj = Reversing(attention.o_proj)
    with pytest.raises(UserError, match=r"layers\.1\.self_attn does not silence its slice"):
        layout_of(model)


def test_discovery_leaves_no_trace_and_runs_once(monkeypatch):
    model, calls, passes = tiny_model("masked", "big_bird").train(), [], []
    model.bert.set_attention_type("block_sparse")
    model.bert.encoder.layer[0].register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.setattr(model_map, "traced", lambda model, own=model_map.traced: passes.append(1) or own(model))
    modules, state = list(model.modules()), torch.get_rng_state()
    assert layout_of(model) == layout_of(model) == {k: v for k, v in layout_of(model, True).items() if k.kind != "mlp"}
    assert (len(passes), calls, list(model.modules())) == (1, [], modules)
    assert all(each.training for each in modules)
    assert model.bert.attention_type == "block_sparse"
    assert torch.equal(torch.get_rng_state(), state)
    assert [len(each._forward_hooks) + len(each._forward_pre_hooks) for each in modules].count(0) == len(modules) - 1
    alive = weakref.ref(model)
    del model, modules
    gc.collect()
    assert alive() is None


def test_the_map_follows_wrapping_merging_copying_and_cutting():
    model = language_model("olmo")
    layout_of(model)
    adapted = get_peft_model(model, LoraConfig(target_modules=["o_proj", "down_proj"], init_lora_weights=False)).eval()
    results = []
    for each in (adapted, copy.deepcopy(adapted)):
        with ablate(each, "L1H2+L0-mlp"):
            results.append(logits(each))
    merged = adapted.merge_and_unload()
    cut = [projections(merged)["L1"][0].chunk(4)[2], *mlp_weights(merged)["L0-mlp"]]
    assert mismatch(merged, ["L1H2+L0-mlp"], cut) is None
    with scaled(cut, 0):
        torch.testing.assert_close(results, [logits(merged)] * 2, atol=1e-4, rtol=0)
    del merged.model.layers[0]
    assert len(layout_of(merged)) == 2


class Int8(nn.Module):
    """A quantised linear layer, as far as discovery can tell: no floating-point weight."""

    def __init__(self, linear):
        super().__init__()
        self.scale = float(linear.weight.abs().max()) / 127
        self.register_buffer("qweight", (linear.weight / self.scale).round().to(torch.int8))

    def forward(self, values):
        return values @ self.qweight.T.to(values) * self.scale


def quantised(model):
    for module in list(model.model.layers.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Linear):
                setattr(module, name, Int8(child))
    return model


def compiled(model):
    for layer in model.model.layers:
        layer.compile(backend="eager")
    return model


def flex(model):
    model.set_attn_implementation("flex_attention")
    return model


@pytest.mark.parametrize(
    "change", [nn.Module.bfloat16, quantised, compiled, flex, lambda model: cpu_offload(model, torch.device("cpu"))]
)
def test_the_map_is_the_same_however_the_model_is_held(change):
    model = change(language_model("olmo"))
    kernel = model.config._attn_implementation
    assert model_map.map_of(model) == model_map.map_of(language_model("olmo"))
    assert model.config._attn_implementation == kernel


@pytest.mark.parametrize(("model_type", "takes"), [("mixtral", True), ("mpt", False), ("qwen3_5_text", False)])
def test_prefix_trees_are_granted_by_behaviour(model_type, takes):
    assert takes_trees(built(model_type)) == takes


def test_a_language_model_that_sees_the_future_is_refused():
    model = tiny_model("causal", "bert-generation")
    generators.language_model(model, tokenizer(), torch.device("cpu"))
    model.config.is_decoder = False
    with pytest.raises(UserError, match="sees the tokens"):
        generators.language_model(type(model)(model.config), tokenizer(), torch.device("cpu"))


def test_translation_probes_read_a_discovered_model_or_refuse_it():
    ids = inputs_for(model := tiny_model("seq2seq", "mbart"))
    batch = SimpleNamespace(inputs={name: ids[name] for name in ("input_ids", "decoder_input_ids")})
    model.set_attn_implementation("eager")
    frozen = FrozenModel(model)
    assert frozen.decoder_norm is model.model.decoder.layer_norm
    assert frozen.states(batch).alignments.shape == (16, 3, 6, 8)
    model.lm_head.register_forward_hook(lambda module, args, output: output.tanh())
    with pytest.raises(UserError, match="no linear function"):
        FrozenModel(model).states(batch)


def test_a_hook_sees_an_mlp_as_one_head():
    model, seen = built("opt"), []
    with ablate(model, "L1-mlp+L1H0", lambda z, site: seen.append((site.kind, site.layer, site.heads, z.shape)) or z):
        logits(model)
    assert seen == [("attention", 1, (0, 1, 2, 3), (3, 8, 4, 16)), ("mlp", 1, (0,), (3, 8, 1, 64))]


def test_a_stored_run_gains_mlps_under_a_hook_with_statistics(tmp_path):
    model, outputs = built("bloom"), []
    before = swept(model, tmp_path, hook="mean", grid="layer")
    heads, rows = before.manifest["heads"], scores(before, "L1")
    run = swept(model, tmp_path, hook="mean", grid="layer,mlp")
    assert run.manifest["heads"] == heads
    np.testing.assert_array_equal(scores(run, "L1"), rows)
    last = model.transformer.h[1].mlp.dense_4h_to_h
    with last.register_forward_hook(lambda module, args, output: outputs.append(output[0])):
        for text in TEXTS["en"]:
            model(**tokenizer()(text, return_tensors="pt"))
    with scaled([last.weight, last.bias], 0):
        last.bias += torch.cat(outputs).mean(dim=0)
        expected = scores(swept(model, tmp_path.with_name("constant"), grid="none"), "baseline")
    np.testing.assert_allclose(scores(run, "L1-mlp"), expected, atol=1e-4)


def test_list_takes_a_model_that_fits_only_in_bf16(tmp_path, monkeypatch):
    model = built("qwen3_5_text")
    monkeypatch.setattr("ablation_hooks.modeling.memory._machine", lambda: 3 * model.num_parameters())
    assert main(["list", "--model", saved(model, tmp_path)]) == 0


def test_list_shows_a_model_s_map(tmp_path, capsys):
    assert main(["list", "--model", saved(built("qwen3_5_text"), tmp_path)]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "L0 to L2 none L3 4 heads in the input of layers.N.self_attn.o_proj" in shown
    assert "L0-mlp to L3-mlp the output of layers.N.mlp" in shown
