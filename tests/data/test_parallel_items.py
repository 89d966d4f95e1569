"""Items count as translations if they are, and only then."""

import numpy as np
import pandas as pd
import pytest
from data_tools import quoted, raw, read, saved
from tiny import LABELS

from ablation_hooks import analyze, sweep
from ablation_hooks.analysis.reading import read_scores
from ablation_hooks.data.splits import are_parallel, data_warnings

SIZE = 60
ORDERS = {
    "sorted": np.arange(SIZE) * 3 // SIZE,
    "in turn": np.arange(SIZE) % 3,
    "shuffled alike": np.random.default_rng(0).permutation(SIZE) % 3,
}


def sample(language, source, order="sorted", by_length=False):
    """Samples of one `source` are translations. In all, one label has the longer hypotheses."""
    words = np.random.default_rng(source).integers(2, 20, (SIZE, 2)) + np.outer(ORDERS[order], [0, 8])
    words = np.sort(words, axis=0) if by_length else words
    words = words + np.random.default_rng([*language.encode()]).integers(0, 4, (SIZE, 2))
    return [
        {"premise": f"{language}{row} " + "a " * first, "hypothesis": "b " * second, "label": LABELS[label]}
        for row, ((first, second), label) in enumerate(zip(words, ORDERS[order], strict=True))
    ]


def written(folder, samples, ids=True):
    for code, rows in samples.items():
        if ids:
            saved(folder / f"{code}.csv", quoted([{"id": row} | own for row, own in enumerate(rows) if own]))
        else:
            saved(folder / f"test-{code}.tsv", raw(rows))
    return folder


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("translated", [True, False])
def test_equal_labels_count_only_with_lengths_that_correlate(translated, order, ids, tmp_path):
    samples = {"en": sample("en", 1, order), "de": sample("de", 1, order)}
    samples["ru"] = sample("ru", 1 if translated else 2, order)
    samples["de"][7]["label"] = next(label for label in LABELS if label != samples["de"][7]["label"])
    splits = read(written(tmp_path, samples, ids))
    assert are_parallel(splits) is translated and are_parallel(read(tmp_path, ["de", "en"]))
    assert any("items of ru do not line up" in warning for warning in data_warnings(splits)) is not translated


def test_samples_that_are_both_sorted_by_length_are_no_translations(tmp_path):
    samples = {code: sample(code, seed, by_length=True) for seed, code in enumerate(["de", "en"])}
    assert not are_parallel(read(written(tmp_path, samples)))


def test_real_translations_pass_and_other_rows_of_the_same_corpus_do_not(shared, tmp_path):
    splits = read(shared / "data" / "xnli", ["en", "th", "zh"])
    rows = {code: split.texts.to_pandas().assign(label=split.labels) for code, split in splits.items()}
    for start, expected in ((0, True), (900, False)):
        parts = {code: own[0 if code == "en" else start :][:150] for code, own in rows.items()}
        samples = {code: own.sort_values("label", kind="stable").to_dict("records") for code, own in parts.items()}
        assert are_parallel(read(written(tmp_path, samples))) is expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("translated", [True, False])
def test_a_run_that_gains_its_languages_one_by_one_decides_alike(translated, ids, checkpoint, tmp_path):
    data = written(tmp_path / "data", {"en": sample("en", 1), "de": sample("de", 1 if translated else 2)}, ids)
    for code in ("en", "de"):
        run = sweep(checkpoint, data=data, languages=code, grid="none", limit=1, out=tmp_path / "run")
    assert run.manifest["parallel"] is translated


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_translations_stay_paired_where_a_language_lacks_a_few(checkpoint, tmp_path):
    samples = {code: sample(code, 1, "shuffled alike") for code in ("de", "en")}
    samples["de"][3] = samples["en"][20] = samples["en"][21] = None
    run = sweep(checkpoint, data=written(tmp_path / "data", samples), keep="id", grid="none", out=tmp_path / "run")
    rows = run.examples()
    assert not run.manifest["parallel"] and (rows.groupby("shared_item", observed=True)["id"].nunique() == 1).all()
    rows.to_csv(tmp_path / "scores.csv")
    assert analyze(run).parallel and analyze(tmp_path / "scores.csv").parallel
    blocks = read_scores(run, []).languages
    shared = blocks["de"].items.intersection(blocks["en"].items)
    both = rows.pivot(index="id", columns="language", values="logprob").dropna()
    paired = zip(*(block.logprob[block.items.isin(shared), 0] for block in blocks.values()), strict=True)
    assert len(shared) == SIZE - 3 and set(paired) == set(zip(both["de"], both["en"], strict=True))


@pytest.mark.parametrize(
    ("order", "other_order", "translated"),
    [("sorted", "sorted", True), ("sorted", "sorted", False), ("shuffled alike", "in turn", False)],
)
def test_a_table_of_scores_needs_more_than_row_numbers(order, other_order, translated):
    random = np.random.default_rng(0)
    hardness = random.exponential(size=SIZE)
    parts = {"de": (order, hardness), "en": (other_order, hardness if translated else random.exponential(size=SIZE))}
    table = pd.concat(
        pd.DataFrame({"item": range(SIZE), "label": ORDERS[own], "logprob": -loss - random.random(SIZE)}).assign(
            language=code, condition="baseline", prediction=0
        )
        for code, (own, loss) in parts.items()
    )
    assert read_scores(table, notes := []).parallel is translated
    assert any("do not count as translations" in note for note in notes) is not translated
    assert read_scores(table.assign(parallel=True), []).parallel
