"""Every task under every executor against the loop, and the loop against weight surgery."""

import copy
from functools import partial

import pandas as pd
import pytest
import tiny
import tiny_models
import torch
from harness.harness_tools import CLOZE, QUESTION, short_rows, write_task
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
)
from translation_tools import toy_pairs, write_pairs

from ablation_hooks import register_hook, sweep
from ablation_hooks.engine import verification
from ablation_hooks.engine.fused.executor import Fused
from ablation_hooks.engine.generic import Generic

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:.*so the run uses fp32")

EXECUTORS = {"fused": Fused, "generic": Generic, "unpadded": partial(Generic, pads=False)}
ONE_STACK = ["L0H1", "L0H2", "L1H3", "L2H0", "L0H0+L0H3+L2H1"]
STACKS = ["enc:L0H1", "enc:L2H0", "dec:L0H1", "cross:L1H0", "enc:L1H0+cross:L0H1", "dec:L1H0+cross:L1H1"]
TEXTS = {"en": [row["hypothesis"] for row in tiny.demo_rows("en")[:5]]}


def bert(auto):
    """With every weight random, as `tiny.classifier` has them."""
    model = auto.from_config(tiny.classifier().config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float(parameter.dim() == 1 and name.endswith("weight")), 0.2)
    return model


def pooled(outputs, batch):
    mask = batch["attention_mask"][..., None]
    return (outputs.last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)


def similarity(outputs, batch):
    states = pooled(outputs, batch)
    return torch.stack([torch.cosine_similarity(*states[rows], dim=0) for rows in batch.rows])


def tags(outputs, batch):
    logprobs = outputs.logits.log_softmax(dim=2)[..., 0]
    return {"first": logprobs[:, 1], "all": (logprobs * batch["attention_mask"]).sum(dim=1)}


def masked(text):
    encoding = tiny.tokenizer()(text)
    encoding["scored"] = [(position, encoding["input_ids"][position]) for position in (1, 3)]
    for position in (1, 3):
        encoding["input_ids"][position] = tiny.tokenizer().mask_token_id
    return encoding


def logprob(outputs, batch):
    return outputs.logprobs.sum(dim=1)


def last_logit(outputs, batch):
    return outputs.logits[torch.arange(len(outputs.logits)), batch["attention_mask"].sum(dim=1) - 1, 7]


def harness(prompt, folder):
    pytest.importorskip("lm_eval", reason="needs the extra lm-eval")
    write_task(folder, "own", short_rows(count=4), **prompt)
    return {"task": "lm-eval:own", "include_path": folder}


def plain_text(task, folder):
    """The last text takes several windows."""
    (folder / "en.txt").write_text("\n".join([*TEXTS["en"][:3], " ".join(TEXTS["en"][1:])]))
    return {"task": task, "data": folder / "en.txt", "max_length": 24}


def tagged(folder):
    tags = ["O", "B-X", "I-X"]
    texts = [*TEXTS["en"][:3], " ".join(TEXTS["en"][1:])]
    sentences = ["".join(f"{word} {tags[len(word) % 3]}\n" for word in text.split()) for text in texts]
    (folder / "en.conll").write_text("\n".join(sentences))
    return {"task": "tagging", "data": folder / "en.conll", "label_order": tags, "max_length": 24}


def decoder_classifier():
    return tiny_models.language_model("gpt2", AutoModelForSequenceClassification, num_labels=3, pad_token_id=None)


xnli = lambda _: {"data": tiny.DEMO, "languages": "en", "limit": 5}  # noqa: E731
lm = tiny_models.language_model
PAIRS = {"en": list(zip(TEXTS["en"], TEXTS["en"][1:] + TEXTS["en"][:1], strict=True))}
# The model, the options, and the executors that must serve it.
CASES = {
    "classification": (tiny.classifier, xnli, ["fused", "generic", "unpadded"]),
    "classification-deberta": (partial(tiny.classifier, "deberta-v2"), xnli, ["fused", "generic"]),
    "classification-gpt2": (decoder_classifier, xnli, ["generic", "unpadded"]),
    "multiple-choice": (partial(lm, "llama"), partial(harness, CLOZE), ["generic", "unpadded"]),
    "multiple-choice-t5": (partial(lm, "t5"), partial(harness, QUESTION), ["generic"]),
    "translation": (
        partial(lm, "marian"),
        lambda folder: {"task": "translation", **write_pairs(folder, *toy_pairs(5))},
        ["generic", "unpadded"],
    ),
    "perplexity": (partial(lm, "llama"), partial(plain_text, "perplexity"), ["generic", "unpadded"]),
    "masked-lm": (partial(bert, AutoModelForMaskedLM), partial(plain_text, "masked-lm"), ["fused", "generic"]),
    "tagging": (partial(bert, AutoModelForTokenClassification), tagged, ["fused", "generic"]),
    "own-tags": (
        partial(bert, AutoModelForTokenClassification),
        lambda _: {"data": TEXTS, "score": tags},
        ["fused", "generic"],
    ),
    "embedding": (
        partial(bert, AutoModel),
        lambda _: {"data": PAIRS, "score": similarity, "encode": lambda pair: [*map(tiny.tokenizer(), pair)]},
        ["fused", "generic"],
    ),
    "own-masks": (
        partial(bert, AutoModelForMaskedLM),
        lambda _: {"data": TEXTS, "score": logprob, "encode": masked},
        ["fused", "generic"],
    ),
    "own-score-bloom": (partial(lm, "bloom"), lambda _: {"data": TEXTS, "score": last_logit}, ["generic"]),
}


@register_hook("contract-shuffle")
def shuffle(z, site):
    """Depends on all that an executor could get wrong: positions, tokens, texts and chance."""
    return z.flip(1) * (1 + site.text_ids + site.token_ids % 3)[..., None, None] + torch.randn_like(z)


def swept(name, model, folder, executor, monkeypatch, **options):
    folder.mkdir(exist_ok=True)
    builders = [EXECUTORS[executor]] if executor in EXECUTORS else []
    monkeypatch.setattr(verification, "fast_executors", lambda task, _: [partial(each, task) for each in builders])
    # Generous, so that examples share batches.
    monkeypatch.setattr("ablation_hooks.engine.generic._MOST_PADDING", 2)
    tokenizer = tiny.tokenizer() if "bert" in model.config.model_type else tiny_models.tokenizer()
    options = {"heads": STACKS if model.config.is_encoder_decoder else ONE_STACK, "dtype": "fp32"} | options
    run = sweep(model, tokenizer, out=folder / f"{executor}-{options['dtype']}", **CASES[name][1](folder), **options)
    assert run.manifest["executor"] == executor.replace("unpadded", "generic")
    return run.examples()


def operated(model, condition):
    if "bert" not in model.config.model_type:
        return tiny_models.operated(model, condition)
    model = copy.deepcopy(model)
    for layer, head in tiny.heads_in(condition, tiny.HEADS):
        tiny.projections(model)[layer].weight.data.unflatten(1, (tiny.HEADS, -1))[:, head] = 0
    return model


@pytest.fixture(autouse=True)
def _quick(request):
    if "multiple-choice" in request.node.name:
        request.getfixturevalue("quick_harness")


@pytest.mark.parametrize("hook", ["zero", "contract-shuffle"])
@pytest.mark.parametrize("name", CASES)
def test_every_executor_equals_the_loop(name, hook, tmp_path, monkeypatch):
    model, run = CASES[name][0](), partial(swept, name, monkeypatch=monkeypatch, hook=hook)
    expected = run(model, tmp_path, "loop")
    numbers = expected.select_dtypes("floating").dropna(axis=1).drop(columns=["score", "tokens"], errors="ignore")
    assert len(numbers.drop_duplicates()) > 0.7 * len(numbers)
    for executor in CASES[name][2]:
        pd.testing.assert_frame_equal(run(model, tmp_path, executor), expected, atol=1e-4, rtol=0)
    if hook == "zero":
        rounded = run(model, tmp_path, CASES[name][2][0], dtype="bf16")[numbers.columns]
        effects = numbers - numbers.groupby(expected["item"]).transform("first")
        assert 0 < (rounded - numbers).abs().max(axis=None) < 0.05 * effects.abs().max(axis=None)


@pytest.mark.parametrize("name", CASES)
def test_the_loop_equals_weight_surgery(name, tmp_path, monkeypatch):
    model = CASES[name][0]()
    condition = (STACKS if model.config.is_encoder_decoder else ONE_STACK)[4]
    rows = swept(name, model, tmp_path / "hooked", "loop", monkeypatch, heads=[condition])
    expected = swept(name, operated(model, condition), tmp_path / "cut", "loop", monkeypatch, heads=[], grid="none")
    rows, intact = (rows[rows["condition"] == each].reset_index(drop=True) for each in (condition, "baseline"))
    pd.testing.assert_frame_equal(*(each.drop(columns="condition") for each in (rows, expected)), atol=1e-4, rtol=0)
    assert (rows.select_dtypes("floating") - intact.select_dtypes("floating")).abs().max(axis=None) > 1e-3
