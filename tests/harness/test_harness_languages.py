"""The harness's tasks as languages: names, pooled subjects, parallel items, and folders without a data card."""

import json
from pathlib import Path

import lm_eval.tasks
import pandas as pd
import pytest
import yaml
from architectures.tiny_models import language_model
from harness_tools import QUESTION, assert_equals_harness, evaluate, hf, short_rows, swept, write_task

from ablation_hooks import UserError, analyze
from ablation_hooks.data.harness_names import pools
from ablation_hooks.tasks.harness import HarnessTask

THEIRS = Path(lm_eval.tasks.__file__).parent


@pytest.fixture(scope="module")
def model():
    return language_model("llama")


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ("belebele_zho_Hans belebele_zho_Hant multiblimp_wbp m_mmlu_ca", "zho_Hans zho_Hant wbp ca"),
        ("mmmlu_es_la_anatomy mmmlu_es_la_virology mmmlu_hi_in_anatomy", "es hi"),
        (
            "global_mmlu_de_stem global_mmlu_de_other global_mmlu_full_de_anatomy",
            "global_mmlu_de global_mmlu_full_de_anatomy",
        ),
        ("afrixnli_en_direct_amh afrixnli_amh_prompt_1 afrixnli_translate_amh", "amh afrixnli_translate_amh"),
        ("include_base_44_north_macedonian_stem include_base_44_greek_stem", "north_macedonian greek"),
        ("quiz_fi quiz_nld", "fi nld"),
        ("agieval_lsat_ar xnli_eu_mt mlqa_ar_de polemo2_in", "agieval_lsat_ar xnli_eu_mt mlqa_ar_de polemo2_in"),
    ],
)
def test_keys(names, keys):
    assert list(pools(names.split())) == keys.split()


def test_all_of_belebele_is_known():
    names = yaml.safe_load((THEIRS / "belebele" / "_belebele.yaml").read_text())["task"]
    assert sum(len(pool.groups) == 4 for pool in pools(names).values()) == 122


def write_mmmlu(folder):
    names = [
        write_task(folder, f"mmmlu_{code}_{code}_{subject}", short_rows(code, 5)[rows], **QUESTION)
        for code in ("de", "es")
        for subject, rows in {"anatomy": slice(2), "law": slice(2, 5)}.items()
    ]
    (folder / "mmmlu.yaml").write_text(yaml.dump({"group": "mmmlu", "task": names}))
    return names


def test_a_language_s_subjects_are_pooled(model, tmp_path):
    names = write_mmmlu(tmp_path)
    swept(model, tmp_path, "mmmlu", tmp_path / "run", languages="Spanish")
    run = swept(model, tmp_path, "mmmlu", tmp_path / "run")
    assert run.languages == ["es", "de"] and run.manifest["parallel"]
    rows, samples = run.examples("de"), evaluate(hf(model), tmp_path, names[:2])["samples"]
    assert rows["subtask"].tolist() == ["anatomy"] * 2 + ["law"] * 3 and rows["cluster"].nunique() == 5
    likelihoods = [[answer[0] for answer in each["filtered_resps"]] for name in names[:2] for each in samples[name]]
    assert (rows["logprob_0"] - rows["logprob_1"]).tolist() == pytest.approx(
        [a - b for a, b, _ in likelihoods], abs=1e-3
    )


def test_one_item_under_several_prompts_is_one_cluster(model, tmp_path):
    names = [f"afrimmlu_{kind}_yor_prompt_{number}" for kind in ("direct", "translate") for number in (1, 2)]
    for name in names:
        write_task(tmp_path, name, short_rows(count=2), tag="afrimmlu", **QUESTION)
    run = swept(model, tmp_path, "afrimmlu", tmp_path / "run", tolerated="left out: their text is English")
    assert run.languages == ["yor"] and run.examples()["cluster"].tolist() == [0, 1, 0, 1]


def test_a_run_that_was_begun_with_a_language_for_each_task_keeps_its_keys(model, tmp_path, monkeypatch):
    names, options = write_mmmlu(tmp_path), {"tolerated": "stands for a language"}
    with monkeypatch.context() as before:
        arrange = HarnessTask._arrange
        before.setattr(HarnessTask, "_arrange", lambda task: vars(task).update(_is_pooled=False) or arrange(task))
        swept(model, tmp_path, "mmmlu", tmp_path / "run", limit=1, **options)
    path = next((tmp_path / "run").glob("*.json"))
    path.write_text(json.dumps({key: own for key, own in json.loads(path.read_text()).items() if key != "pooled"}))
    for limit in (2, 3):
        run = swept(model, tmp_path, "mmmlu", tmp_path / "run", limit=limit, **options)
    assert run.languages == names and len(run.examples()) == 10


def test_belebele_as_published_is_paired_by_its_links(model, tmp_path):
    (tmp_path / "data").mkdir()
    for code, name, step in (("en", "eng_Latn", 1), ("de", "deu_Latn", -1)):
        rows = [
            {"link": f"page {n // 2}", "question_number": n % 2 + 1, "correct_answer_num": str(n % 4 + 1)}
            | {"flores_passage": row["premise"], "question": row["hypothesis"]}
            | {f"mc_answer{choice}": "a" for choice in range(1, 5)}
            for n, row in enumerate(short_rows(code))
        ]
        (tmp_path / "data" / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[::step]))
        (tmp_path / f"{name}.yaml").write_text(yaml.dump({"include": str(THEIRS / f"belebele/belebele_{name}.yaml")}))
    options = {"data": tmp_path / "data", "limit": 4, "metric": "acc"}
    run = swept(model, tmp_path, "belebele_eng_Latn,belebele_deu_Latn", tmp_path / "run", **options)
    rows = run.examples()
    assert run.languages == ["eng_Latn", "deu_Latn"] and analyze(run).parallel
    assert rows.groupby("shared_item", observed=True).size().tolist() == [2] * 4 and rows["cluster"].nunique() == 2


@pytest.mark.parametrize("name", ["deu/test.tsv", "deu/data.csv", "data/de/test.de.jsonl", "deu_Latn/test-00.parquet"])
def test_a_folder_for_each_language(name, model, tmp_path):
    plain = write_task(tmp_path, "plain", short_rows("de", 3), **QUESTION)
    table = pd.read_json(tmp_path / "plain-test.jsonl", lines=True)
    (path := tmp_path / "data" / name).parent.mkdir(parents=True)
    if path.suffix == ".parquet":
        table.to_parquet(path)
    elif path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        table.to_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index=False, encoding="utf-8-sig")
    path.with_name(f"dev{path.suffix}").write_text("never read")
    for code in ("deu", "fra"):
        write_task(tmp_path, f"multiblimp_{code}", dataset_name=code, dataset_kwargs=None, **QUESTION)
    options = {"out": tmp_path / "run", "data": tmp_path / "data"}
    run = swept(model, tmp_path, "multiblimp_deu", **options)
    assert_equals_harness(run, "baseline", evaluate(hf(model), tmp_path, [plain]), plain)
    with pytest.raises(UserError, match="no folder or file for fra"):
        swept(model, tmp_path, "multiblimp_fra", **options)
    with pytest.raises(UserError, match="lacks the train split of deu"):
        swept(model, tmp_path, "multiblimp_deu", num_fewshot=1, **options)
