"""Opening a model runs none of its folder's code, and a failure ends in advice."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
from huggingface_hub import constants
from tiny import classifier
from transformers import AutoModelForSeq2SeqLM, BertForSequenceClassification

from ablation_hooks import UserError
from ablation_hooks.modeling.classifiers import load_classifier
from ablation_hooks.modeling.loading import load

CPU = torch.device("cpu")


class Marks:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def opened(folder):
    return load_classifier(str(folder), None, 3, CPU)


def changed(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


@pytest.fixture
def folder(checkpoint, tmp_path, monkeypatch):
    """With code that leaves a mark if it is run. Any question would be answered with yes."""
    asked = []
    monkeypatch.setattr("builtins.input", lambda *_: asked.append(1) or "y")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w')")
    yield folder
    assert not asked
    assert not (tmp_path / "mark").exists()


@pytest.fixture
def adapter(folder):
    base = BertForSequenceClassification.from_pretrained(folder)
    peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")).save_pretrained(folder.parent / "adapter")
    return folder.parent / "adapter"


def test_a_model_or_an_adapters_base_that_needs_its_own_code_is_refused(folder, adapter):
    changed(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    for each in (folder, adapter):
        with pytest.raises(UserError, match="needs code of its own"):
            opened(each)


def test_no_reader_is_asked_whether_to_run_code(folder):
    changed(folder / "config.json", auto_map={"AutoModelForSeq2SeqLM": "own.Model"})
    with pytest.raises(UserError, match="needs code of its own"):
        load(str(folder), None, CPU, lambda source, _: AutoModelForSeq2SeqLM.from_pretrained(source))


def test_code_on_offer_is_passed_over(folder):
    changed(folder / "config.json", auto_map={"AutoModelForSequenceClassification": "own.Model", "AutoModel": "own.M"})
    changed(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    assert type(opened(folder).model) is BertForSequenceClassification


def test_a_pickle_gives_tensors_and_nothing_else(folder, adapter, tmp_path):
    (folder / "model.safetensors").unlink()
    torch.save(classifier().state_dict(), folder / "pytorch_model.bin")
    assert torch.equal(opened(folder).model.classifier.weight, classifier().classifier.weight)
    (adapter / "adapter_model.safetensors").unlink()
    for path in (adapter / "adapter_model.bin", folder / "pytorch_model.bin"):
        torch.save({"weight": Marks(tmp_path / "mark")}, path)
        with pytest.raises(UserError, match="could run code"):
            opened(path.parent)


def test_an_adapter_cannot_name_a_module_to_import(folder, adapter, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    changed(adapter / "adapter_config.json", megatron_config={"any": 1}, megatron_core="own")
    with pytest.raises(UserError, match="megatron_config"):
        opened(adapter)


def test_no_network_ends_in_advice(adapter):
    changed(adapter / "adapter_config.json", base_model_name_or_path="example/absent")
    for name in ("example/absent", adapter):
        with pytest.raises(UserError, match=r"hub cannot be reached.*hf download example/absent"):
            opened(name)


def test_a_model_too_large_for_the_memory_is_refused_before_it_is_read(folder):
    changed(folder / "config.json", vocab_size=10**13)
    with pytest.raises(UserError, match=r"needs 1,280,000.0 GB in fp32.*smaller model"):
        opened(folder)


@pytest.mark.parametrize("step", ["from_pretrained", "to"])
def test_running_out_of_memory_ends_in_advice(step, folder, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(BertForSequenceClassification, step, full)
    with pytest.raises(UserError, match="does not fit the memory"):
        opened(folder)
