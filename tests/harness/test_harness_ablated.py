"""The model type `ablated`, against the harness's own `hf`."""

import json
import subprocess
import sys
from importlib.metadata import entry_points

import pytest
from architectures.tiny_models import language_model, operated, saved, tokenizer
from harness_tools import CLOZE, QUESTION, evaluate, hf, responses, write_task
from lm_eval.api.registry import get_model

import ablation_hooks.harness  # noqa: F401
from ablation_hooks import UserError
from ablation_hooks.cli.main import main

TASKS = ["choice", "rolling", "writing"]
HEADS = {"gpt2": "L0H1+L2H3", "llama": "L0H1+L2H3", "t5": "enc:L0H1+dec:L0H2+cross:L1H0"}
HALVE = 'from ablation_hooks import register_hook\nregister_hook("halve")(lambda z, site: z * {})\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    write_task(folder, "choice", **QUESTION)
    write_task(folder, "cloze", **CLOZE)
    text = {"doc_to_text": "{{premise}}", "doc_to_target": "{{hypothesis}}"}
    write_task(folder, "rolling", output_type="loglikelihood_rolling", metric_list=None, **text)
    generation = {"until": ["\n"], "max_gen_toks": 5, "do_sample": False}
    write_task(folder, "writing", output_type="generate_until", metric_list=None, generation_kwargs=generation, **text)
    return folder


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    """With twelve heads, so that there is a head 10."""
    model = language_model("gpt2", hidden_size=48, num_attention_heads=12)
    return model, saved(model, tmp_path_factory.mktemp("gpt2"))


def by_name(kind, arguments, folder, tasks=("choice",), **options):
    return evaluate(kind, folder, tasks, model_args=arguments, device="cpu", **options)


def numbers(results, task="choice"):
    return [answer[0] if task != "rolling" else answer for answers in responses(results, task) for answer in answers]


@pytest.mark.parametrize("model_type", HEADS)
def test_it_equals_hf_without_heads_and_hf_after_surgery_with_them(model_type, folder, tmp_path):
    model, heads = language_model(model_type, tie_word_embeddings=False), HEADS[model_type]
    whole, cut = saved(model, tmp_path / "whole"), saved(operated(model, heads), tmp_path / "cut")
    baseline, untouched, ablated, expected = (
        by_name(kind, f"pretrained={arguments}", folder, TASKS, batch_size=4)
        for kind, arguments in [("hf", whole), ("ablated", whole), ("ablated", f"{whole},heads={heads}"), ("hf", cut)]
    )
    for task in TASKS:
        assert responses(untouched, task) == responses(baseline, task)
        assert responses(ablated, task) != responses(baseline, task)
    assert numbers(ablated) == pytest.approx(numbers(expected), abs=1e-4)
    assert numbers(ablated, "rolling") == pytest.approx(numbers(expected, "rolling"), abs=1e-4)
    assert responses(ablated, "writing") == responses(expected, "writing")


def test_the_command_takes_the_harness_s_flags_and_records_the_ablation(gpt2, folder, tmp_path):
    model, path = gpt2
    words = ["--model", "ablated", "--model_args", f"pretrained={path},heads=L2H1+L1H10,hook=zero", "--tasks", "cloze"]
    words += ["--include_path", str(folder), "--limit", "2", "--log_samples", "--output_path", str(tmp_path)]
    assert main(["lm-eval", *words]) == 0
    record = json.loads(next(tmp_path.rglob("results_*.json")).read_text())["config"]["ablation"]
    assert (record["condition"], record["heads"], record["hook"]) == ("L1H10+L2H1", ["L1H10", "L2H1"], "zero")
    samples = map(json.loads, next(tmp_path.rglob("samples_*.jsonl")).read_text().splitlines())
    expected = numbers(evaluate(hf(operated(model, "L1H10+L2H1")), folder, ["cloze"], limit=2), "cloze")
    assert [float(each[0]) for sample in samples for each in sample["filtered_resps"]] == pytest.approx(expected)


def test_help_and_mistakes_on_the_command_line(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["lm-eval", "run", "--help"])
    assert "--num_fewshot" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main(["lm-eval", "--help"])
    assert "Language Model Evaluation Harness" in capsys.readouterr().out
    assert main(["lm-eval", "--model", "ablated", "--tasks", "xnli", "--log_samples"]) == 2
    assert "Specify --output_path" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("ablated", "/nowhere", "Cannot load the model"),
        ("ablated", ",layer=1", "no argument 'layer'"),
        ("ablated", ",heads=L1H2,L0H1", "Join heads with +"),
        ("ablated", ",heads=L1H2,heads=L0H1", "Give heads once"),
        ("hf", ",heads=L1H2", "Use --model ablated"),
    ],
)
def test_a_mistake_in_the_model_s_arguments_is_named(kind, arguments, message, gpt2, folder, capsys):
    words = ["--model", kind, "--model_args", f"pretrained={gpt2[1]}{arguments}", "--device", "cpu"]
    assert main(["lm-eval", *words, "--tasks", "cloze", "--include_path", str(folder)]) == 2
    assert message in capsys.readouterr().err


def test_ablations_never_share_cached_scores(gpt2, folder, tmp_path, monkeypatch):
    model, path = gpt2
    for name, factor in [("half", 0.5), ("third", 0.3)]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "halve.py").write_text(HALVE.format(factor))
    other = saved(operated(model, "L0H0"), tmp_path / "other")
    arguments = [f"{path},heads=L1H1", f"{path},heads=L1H10", f"{other},heads=L1H1"]
    arguments += [f"{path},heads=L1H1,hook=halve,plugins={tmp_path / name}" for name in ("half", "third")]
    commands = [("hf", path), *(("ablated", each) for each in arguments)]

    def cached(kind, each):
        return tuple(numbers(by_name(kind, f"pretrained={each}", folder, limit=1, use_cache=str(tmp_path / "cache"))))

    first = [cached(*command) for command in commands]
    assert len(set(first)) == len(commands)
    assert first[4] == pytest.approx(numbers(evaluate(hf(operated(model, "L1H1", 0.5)), folder, ["choice"], limit=1)))
    monkeypatch.setattr(get_model("hf"), "_model_call", None)
    assert [cached(*command) for command in commands[:3]] == first[:3]


def test_a_hook_across_positions_does_not_see_the_batch_s_padding(gpt2, folder, tmp_path):
    source = 'from ablation_hooks import register_hook\nregister_hook("flip")(lambda z, site: z.flip(1))\n'
    (tmp_path / "flip.py").write_text(source)
    arguments = f"pretrained={gpt2[1]},heads=L0,hook=flip,plugins={tmp_path}"
    alone, batched = (numbers(by_name("ablated", arguments, folder, batch_size=size)) for size in (1, 8))
    assert batched == pytest.approx(alone)


def test_a_loaded_model_is_left_without_hooks(folder):
    model = language_model("gpt2")
    before = numbers(evaluate(hf(model), folder, ["choice"]))
    ablated = get_model("ablated")(model, tokenizer=tokenizer(), heads=["L0H0", "L1H1"])
    assert numbers(evaluate(ablated, folder, ["choice"])) != before
    assert numbers(evaluate(hf(model), folder, ["choice"])) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("heads=1.10", "Cannot read the head '1.1'"),
        ("heads=0", "Cannot read the head '0'"),
        ("heads=L1H1,L2H2", r"Join heads with \+"),
        ("head=L1H1", "Did you mean 'heads'"),
        ("heads=L9H0", "layers are L0 to L2"),
        ("heads=L1H1,hook=zer0", "Did you mean 'zero'"),
        ("heads=L1H1,hook=mean", "ablate run --hook mean"),
        ("heads=L1H1,tp_plan=auto", "parallelize=True"),
    ],
)
def test_mistakes_in_model_args(arguments, message, gpt2):
    with pytest.raises(UserError, match=message):
        get_model("ablated").create_from_arg_string(f"pretrained={gpt2[1]},{arguments}", {"device": "cpu"})


def test_bert_is_pointed_to_the_classifier(checkpoint):
    with pytest.raises(UserError, match="--model ablated-classifier"):
        get_model("ablated")(str(checkpoint), device="cpu")


def test_the_entry_points_name_the_registered_classes():
    declared = {each.name: each.load() for each in entry_points(group="lm_eval.models")}
    assert declared == {name: get_model(name) for name in ("ablated", "ablated-classifier")}


def python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=100)


def test_registering_keeps_the_harness_s_own_models():
    source = "import ablation_hooks.harness\nfrom lm_eval.api.registry import model_registry\nprint(*model_registry)"
    assert {"hf", "vllm", "ablated", "ablated-classifier"} <= set(python(source).stdout.split())


@pytest.mark.parametrize(
    "words", [["lm-eval", "--tasks", "xnli"], ["run", "--model", "gpt2", "--task", "lm-eval:xnli"]]
)
def test_without_the_extra_the_commands_say_what_to_install(words):
    ended = python(
        f"import sys; sys.modules['lm_eval'] = None\nfrom {main.__module__} import main\nexit(main({words}))"
    )
    assert ended.returncode == 2
    assert "pip install 'ablation-hooks[lm-eval]'" in ended.stderr
    assert len(ended.stderr.splitlines()) == 1
