"""The right kind of model gives one run as an object and by name, and the wrong kind is refused by name."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import peft
import pytest
import tiny_models
import torch
import transformers
from huggingface_hub import constants
from tiny import DEMO, LABELS, ROOT, assert_same_rows, classifier, save_checkpoint, tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from ablation_hooks import UserError, sweep
from ablation_hooks.errors import one_line
from ablation_hooks.modeling.classifiers import classifier_of
from ablation_hooks.modeling.generators import language_model

CPU, NAMES = torch.device("cpu"), dict(enumerate(LABELS))
pytestmark = pytest.mark.filterwarnings(
    "ignore:The fast sweep", "ignore:Setting `save_embedding_layers`", "ignore:Found unexpected adapter keys"
)


def swept(model, words, out, **options):
    return sweep(model, words, data=DEMO, languages="en", grid="layer", limit=2, out=out, **options)


def opened(model):
    return classifier_of(model, tokenizer() if isinstance(model, torch.nn.Module) else None, 3, CPU)


def lora(model, task_type="SEQ_CLS", **options):
    return peft.get_peft_model(model, peft.LoraConfig(task_type=task_type, init_lora_weights=False, **options))


def test_a_token_classifier_is_refused_however_it_comes(tmp_path):
    tagger = transformers.BertForTokenClassification(classifier().config)
    tagger.bert.pooler = classifier().bert.pooler
    folder = save_checkpoint(tmp_path / "tagger", tagger)
    base = save_checkpoint(tmp_path / "base")
    lora(type(tagger).from_pretrained(base), "TOKEN_CLS").save_pretrained(tmp_path / "adapter")
    for model in (folder, tagger, AutoModelForSequenceClassification.from_pretrained(folder), tmp_path / "adapter"):
        with pytest.raises(UserError, match="is a token classifier"):
            opened(model)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"problem_type": "multi_label_classification"}, "multi-label"),
        ({"problem_type": "regression"}, "regression"),
        ({"num_labels": 1}, "regression"),
    ],
)
def test_outputs_that_are_no_choice_of_one_label_are_refused(options, kind, tmp_path):
    model = classifier(**options)
    for each in (model, save_checkpoint(tmp_path, model)):
        with pytest.raises(UserError, match=f"is a {kind}"):
            opened(each)


def test_a_classifier_is_no_language_model_and_a_language_model_no_classifier(tmp_path):
    scorer = tiny_models.language_model("gpt2", AutoModelForSequenceClassification, id2label=NAMES)
    with pytest.raises(UserError, match="is a sequence classifier, not a language model"):
        language_model(tiny_models.saved(scorer, tmp_path / "classifier"), None, CPU)
    folder = tiny_models.saved(tiny_models.language_model("gpt2"), tmp_path / "lm")
    for model in (folder, AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)):
        with pytest.raises(UserError, match="no trained classifier"):
            opened(model)


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "bart"])
def test_an_object_and_its_folder_give_the_same_run(model_type, tmp_path):
    """GPT-2 and Llama come without a padding token, and `mean` takes its reference examples in batches."""
    padding = {} if model_type == "bart" else {"pad_token_id": None}
    model = tiny_models.language_model(model_type, AutoModelForSequenceClassification, id2label=NAMES, **padding)
    folder, words = tiny_models.saved(model, tmp_path / "model"), tiny_models.tokenizer()
    if padding:
        words.pad_token = None
    else:
        with pytest.raises(UserError, match="end-of-sequence token"):
            opened(folder)
        words.backend_tokenizer.post_processor = TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 1)])
    words.save_pretrained(folder)
    hook = "mean" if padding else "zero"
    named = swept(folder, None, tmp_path / "a", hook=hook)
    loaded = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    given = swept(*loaded, tmp_path / "b", hook=hook)
    assert_same_rows(named, given, tolerance=0)
    assert named.manifest["fingerprints"] == given.manifest["fingerprints"]


def test_an_object_has_its_folders_training_record_until_its_weights_change(tmp_path):
    save_checkpoint(tmp_path)
    record = Path(shutil.copy(ROOT / "models" / "mbert-nli-en" / "training.json", tmp_path))
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert opened(model).training == opened(tmp_path).training == json.loads(record.read_bytes())
    model.classifier.bias.data += 1
    assert opened(model).training is None


@pytest.mark.parametrize(
    ("task_type", "options"),
    [
        ("SEQ_CLS", {}),
        ("SEQ_CLS", {"modules_to_save": ["embed_tokens"]}),
        ("SEQ_CLS", {"trainable_token_indices": [400, 401]}),
        ("CAUSAL_LM", {}),
        ("CAUSAL_LM", {"target_modules": ["embed_tokens", "lm_head", "v_proj"]}),
    ],
)
def test_an_adapter_with_added_tokens_loads_as_it_was_saved(task_type, options, tmp_path):
    auto = AutoModelForSequenceClassification if task_type == "SEQ_CLS" else AutoModelForCausalLM
    base = tiny_models.saved(tiny_models.language_model("llama", auto, id2label=NAMES), tmp_path / "base")
    model, words = auto.from_pretrained(base), tiny_models.tokenizer()
    words.add_tokens(["kirja", "talo"])
    model.resize_token_embeddings(len(words), pad_to_multiple_of=8, mean_resizing=False)
    model = lora(model, task_type, **options).eval()
    model.save_pretrained(tmp_path / "adapter")
    words.save_pretrained(tmp_path / "adapter")
    named, given = (
        classifier_of(*each, 3, CPU) if task_type == "SEQ_CLS" else language_model(*each, CPU)
        for each in ((tmp_path / "adapter", None), (model, words))
    )
    assert named.fingerprints == given.fingerprints
    inputs = words("kirja talo", return_tensors="pt")
    torch.testing.assert_close(named.model(**inputs).logits, model(**inputs).logits, atol=1e-4, rtol=1e-4)


def test_an_adapter_named_by_its_hub_id_keeps_its_config_and_tokenizer(tmp_path, monkeypatch):
    repository = tmp_path / "cache" / "models--example--adapter"
    snapshot = repository / "snapshots" / ("0" * 40)
    model = lora(AutoModelForSequenceClassification.from_pretrained(save_checkpoint(tmp_path / "base")))
    model.save_pretrained(snapshot)
    classifier(id2label=dict(enumerate(LABELS[::-1]))).config.save_pretrained(snapshot)
    AutoTokenizer.from_pretrained(tmp_path / "base", truncation_side="left").save_pretrained(snapshot)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    loaded = opened("example/adapter")
    assert list(loaded.model.config.id2label.values()) == LABELS[::-1]
    assert loaded.fingerprints == opened(snapshot).fingerprints
    assert loaded.fingerprints["tokenizer"] != opened(tmp_path / "base").fingerprints["tokenizer"]


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [(401, "GatedRepo", "gated"), (403, "GatedRepo", "gated"), (403, "", "gated"), (401, "RepoNotFound", "no model")],
)
def test_the_hubs_refusal_is_not_blamed_on_the_network(status, code, cause, tmp_path, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        for name, value in {"HUGGINGFACE_CO_URL_TEMPLATE": template, "ENDPOINT": address}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        with pytest.raises(UserError, match=cause) as raised:
            opened("example/model")
        server.shutdown()
    assert "network" not in str(raised.value)


def test_a_damaged_folder_gives_its_cause_and_no_advice_to_do_the_same_again(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="header") as raised:
        opened(folder)
    assert "save_pretrained" not in str(raised.value)


def test_a_librarys_error_keeps_its_cause_and_stays_short():
    assert one_line(RuntimeError("Errors in loading:\n\tsize mismatch")) == "Errors in loading: size mismatch"
    long = one_line(RuntimeError("At first. " + "word " * 1000 + "\nThe cause."))
    assert long.startswith("At first.") and long.endswith("The cause.") and len(long) < 500
