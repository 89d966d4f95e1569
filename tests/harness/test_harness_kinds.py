"""Each kind of the harness's tasks in a sweep, against the harness itself."""

import io
import math

import numpy as np
import pytest
import torch
from architectures.tiny_models import language_model, operated, tokenizer
from harness_tools import QUESTION, assert_equals_harness, evaluate, hf, short_rows, swept, write_task
from rich.console import Console

from ablation_hooks import UserError, analyze
from ablation_hooks.harness.language_model import AblatedLM
from ablation_hooks.hooks.registry import Hook

HEADS = "L0H1+L1H2"
ROWS = short_rows(count=3)
# Renders as SmolLM2's does.
TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\n"
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n{% endif %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHATS = [{}, {"apply_chat_template": True, "system_instruction": "Be brief.", "num_fewshot": 1}]
TEXTS = {"doc_to_text": "{{premise}}", "doc_to_target": "{{hypothesis}}"}
# A random model gets nothing right, so this score changes with any change of the text.
CHECKSUM = "import zlib\n\ndef score(doc, results):\n    return {'sum': zlib.crc32(results[0].encode()) / 2**32}\n"


@pytest.fixture(scope="module")
def model():
    return language_model("llama")


def chatting():
    own = tokenizer()
    own.chat_template = TEMPLATE
    return own


def both(model, folder, task, chat, max_length=None, **options):
    """The run, and by condition what `ablate lm-eval` computes."""
    run = swept(
        model, folder, task, folder / "run", [HEADS], tokenizer=chatting(), max_length=max_length, **chat | options
    )
    expected = {}
    for heads in ("baseline", HEADS):
        harness = AblatedLM(model, tokenizer=chatting(), heads=heads, max_length=max_length)
        expected[heads] = evaluate(harness, folder, [task], **chat)
    return run, expected


def write_generation(folder, **config):
    (folder / "checksum.py").write_text(CHECKSUM)
    usual = {"output_type": "generate_until", "generation_kwargs": {"until": ["\n"], "max_gen_toks": 6}, **TEXTS}
    usual["metric_list"] = [{"metric": "sum", "aggregation": "mean", "higher_is_better": True}]
    return write_task(folder, "say", ROWS, extra="process_results: !function checksum.score", **usual | config)


def column(run, condition, name):
    return run.examples().query("condition == @condition").sort_values("item")[name].tolist()


@pytest.mark.parametrize("chat", [CHATS[1], {"apply_chat_template": True}, {"system_instruction": "Be brief."}])
def test_multiple_choice_as_a_chat(chat, model, tmp_path):
    task = write_task(tmp_path, "quiz", ROWS, **QUESTION)
    run, expected = both(model, tmp_path, task, chat)
    for condition, results in expected.items():
        assert_equals_harness(run, condition, results, task)
    with pytest.raises(UserError, match=r"--apply-chat-template|--system-instruction"):
        swept(model, tmp_path, task, tmp_path / "run", tokenizer=chatting(), num_fewshot=chat.get("num_fewshot"))


@pytest.mark.parametrize("chat", CHATS)
def test_loglikelihood(chat, model, tmp_path):
    encode = tokenizer()
    for premise in (word for row in short_rows(count=18) for word in row["premise"].split()):
        ids = encode(premise)["input_ids"]
        greedy = encode.decode(best := int(model(torch.tensor([ids])).logits[0, -1].argmax()))
        if encode(premise + greedy)["input_ids"] == [*ids, best]:
            break
    config = {"output_type": "loglikelihood", "metric_list": [{"metric": "perplexity"}, {"metric": "acc"}], **TEXTS}
    task = write_task(tmp_path, "next", [ROWS[0] | {"premise": premise, "hypothesis": greedy}, *ROWS[1:]], **config)
    run, expected = both(model, tmp_path, task, chat)
    for condition, results in expected.items():
        samples = results["samples"][task]
        assert column(run, condition, "acc") == [each["acc"] for each in samples]
        assert column(run, condition, "log_perplexity") == pytest.approx([-e["perplexity"] for e in samples], abs=1e-3)
    assert chat or column(run, "baseline", "acc") == [1, 0, 0]


@pytest.mark.parametrize("chat", CHATS)
def test_rolling_windows(chat, model, tmp_path):
    config = {"output_type": "loglikelihood_rolling", "metric_list": None, "doc_to_text": ""}
    rows = [*ROWS, ROWS[0] | {"premise": "", "hypothesis": ""}]
    task = write_task(tmp_path, "text", rows, doc_to_target="{{premise + hypothesis}}", **config)
    run, expected = both(model, tmp_path, task, chat, max_length=8)
    summary = run.summary().query("language == @task").set_index("condition")
    for condition, results in expected.items():
        theirs, ours = results["results"][task], summary.loc[condition]
        assert ours["bits_per_byte"] == pytest.approx(theirs["bits_per_byte,none"], rel=1e-5)
        for name in ("word_perplexity", "byte_perplexity"):
            assert ours[f"log_{name}"] == pytest.approx(math.log(theirs[f"{name},none"]), rel=1e-5)
    assert len(analyze(run).effects)


@pytest.mark.parametrize("chat", CHATS)
def test_generation_with_filters(chat, model, tmp_path):
    filters = {"whole": [], "first-word": [{"function": "regex", "regex_pattern": r"(\w+)"}]}
    filter_list = [{"name": name, "filter": [*own, {"function": "take_first"}]} for name, own in filters.items()]
    task, console = write_generation(tmp_path, filter_list=filter_list), Console(file=io.StringIO(), width=300)
    run, expected = both(model, tmp_path, task, chat, progress=console)
    for condition, results in expected.items():
        for name in filters:
            theirs = [each["sum"] for each in results["samples"][task] if each["filter"] == name]
            assert column(run, condition, f"sum_{name}".replace("-", "_")) == theirs
    assert column(run, "baseline", "sum_whole") != column(run, HEADS, "sum_whole")
    assert "generation of up to 6 tokens" in console.file.getvalue()
    assert all(kind.kind in "fib" for kind in run.examples().select_dtypes(exclude="category").dtypes)


@pytest.mark.parametrize(
    ("model_type", "heads", "beams"),
    [("gpt2", HEADS, 2), ("bart", "enc:L0H1+dec:L0H0+dec:L1H0+cross:L0H0+cross:L0H1", 1)],
)
def test_generation_equals_surgery(model_type, heads, beams, tmp_path):
    model = language_model(model_type)
    task = write_generation(tmp_path, generation_kwargs={"until": ["\n"], "max_gen_toks": 4, "num_beams": beams})
    run = swept(model, tmp_path, task, tmp_path / "run", [heads])
    theirs = evaluate(hf(operated(model, heads)), tmp_path, [task])["samples"][task]
    ours = run.examples().query("condition != 'baseline'")["sum"].tolist()
    assert ours == [each["sum"] for each in theirs] != column(run, "baseline", "sum")


def test_a_hook_is_told_of_each_new_token_at_its_place(model, tmp_path):
    def watch(z, site):
        calls.append((z.shape[1], int(site.token_ids[0, -1]), int(site.text_ids[0, -1]), site.seeds, site.items))
        return z + 0 * site.prepared["mean"]

    calls, task = [], write_generation(tmp_path)
    prepare = lambda z, site: {"mean": z[site.mask].mean(dim=0)}  # noqa: E731
    hook = Hook(name="watch", file="", function=lambda *both: watch(*both), prepare=prepare, positionwise=True)
    run = swept(model, tmp_path, task, tmp_path / "run", ["L1H0"], hook=hook, limit=1)
    (item,) = set(run.examples()["item"])
    prompt = tokenizer()(ROWS[item]["premise"], return_tensors="pt")["input_ids"]
    whole, first = model.generate(prompt, max_new_tokens=6, do_sample=False)[0].tolist(), prompt.shape[1] - 1
    assert [call[:3] for call in calls] == [(n + 1, whole[n], int(n > first)) for n in range(first, len(whole) - 1)]
    assert len({call[3:] for call in calls}) == 1


def test_sampled_answers_differ_only_by_the_ablation(model, tmp_path):
    task = write_generation(tmp_path, generation_kwargs={"max_gen_toks": 4, "do_sample": True, "temperature": 1.0})
    hook = Hook(name="same", file="", function=lambda z, site: z, positionwise=True)
    run = swept(model, tmp_path, task, tmp_path / "run", [HEADS], hook=hook, tolerated="samples its answers")
    assert column(run, "baseline", "sum") == column(run, HEADS, "sum")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hook": "resample"}, "'resample' is not positionwise"),
        ({"hook": Hook(name="nan", file="", function=lambda z, _: z * torch.nan, positionwise=True)}, "'nan'.* NaN"),
        ({"metric": "chrf"}, "Cannot sweep chrf.*Choose from: sum"),
    ],
)
def test_what_generation_refuses(options, message, model, tmp_path):
    metrics = [{"metric": "sum", "aggregation": "mean", "higher_is_better": True}, {"metric": "chrf"}]
    task = write_generation(tmp_path, metric_list=metrics)
    with pytest.raises(UserError, match=message):
        swept(model, tmp_path, task, tmp_path / "run", [HEADS], tolerated="whole corpus: chrf", **options)


def test_exact_match_is_the_task_s_own(model, tmp_path):
    config = {"output_type": "generate_until", "generation_kwargs": {"until": ["\n"], "max_gen_toks": 3}, **TEXTS}
    config["metric_list"] = [{"metric": "exact_match", "ignore_case": True}]
    said = evaluate(hf(model), tmp_path, [write_task(tmp_path, "first", ROWS, **config)])["samples"]["first"]
    rows = [ROWS[0] | {"hypothesis": said[0]["filtered_resps"][0].upper()}, *ROWS[1:]]
    run = swept(model, tmp_path, write_task(tmp_path, "second", rows, **config), tmp_path / "run")
    np.testing.assert_array_equal(column(run, "baseline", "exact_match"), [1, 0, 0])
