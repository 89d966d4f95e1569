"""The published pages say what their runs hold."""

import re
from functools import cache

import build_language_id
import build_pruning
import build_translation
import build_winograd
import build_xnli
import pytest
import xnli_tables
from pages import REPORTS
from scipy import stats

from ablation_hooks import analyze, load_run
from ablation_hooks.report.wording import PERCENT


@pytest.mark.usefixtures("restored")
def test_the_language_identity_page_is_that_of_its_runs():
    page = build_language_id.page(build_language_id.tables())
    assert page == (build_language_id.FOLDER / "README.md").read_text("utf-8")


@pytest.mark.usefixtures("restored")
def test_the_winograd_page_is_that_of_its_runs():
    runs = build_winograd.runs()
    assert build_winograd.page(runs) == (build_winograd.FOLDER / "README.md").read_text("utf-8")
    assert len(set(runs["mBERT"].top_heads["head"][:10]) & set(build_winograd.PAPERS_HEADS)) >= 4
    assert all(run.languages["used"].sum() + len(run.counted_out) == 3961 for run in runs.values())


@pytest.mark.usefixtures("restored")
def test_the_pruning_page_is_that_of_its_runs():
    assert build_pruning.page(*build_pruning.runs()) == (build_pruning.FOLDER / "README.md").read_text("utf-8")


@pytest.mark.usefixtures("restored")
def test_the_translation_page_is_that_of_its_runs():
    t5, depth = build_translation.runs()
    page = build_translation.page(t5, depth)
    assert page == (build_translation.FOLDER / "README.md").read_text("utf-8")
    (top,) = t5.contrasts.query("side == 'decoder' and against == 'model'")["difference"]
    (bleu,) = depth.quality.query("metric == 'BLEU' and shape == '6-6'")["score"]
    assert top > -0.01 and bleu >= 20


@pytest.fixture(scope="module")
def xnli():
    return xnli_tables.read_tables(build_xnli.TABLES)


@pytest.mark.usefixtures("restored")
def test_the_xnli_page_is_that_of_its_tables(xnli):
    page = build_xnli.page(xnli)
    assert page == (build_xnli.FOLDER / "README.md").read_text("utf-8")


@pytest.mark.usefixtures("restored")
@pytest.mark.parametrize("builder", [build_pruning, build_translation, build_winograd])
def test_what_a_page_shows_of_its_runs_is_kept_beside_it(builder):
    for name, source in builder.COPIED.items():
        assert (builder.FOLDER / name).read_bytes() == (builder.FOLDER / "runs" / source).read_bytes()


@cache
def rows_of(run):
    return xnli_tables.in_every_language(build_xnli.FOLDER / "runs" / run)


@cache
def scores_of(run, column):
    rows = rows_of(run).astype({"language": str, "condition": str})
    return rows.pivot(index=["cluster", "language", "item"], columns="condition", values=column)


def changes_in(scores, by="cluster"):
    return scores.drop(columns="baseline").sub(scores["baseline"], axis=0).groupby(by).mean()


@pytest.mark.parametrize(("model", "run"), [("english", "english"), ("multilingual", "all")])
@pytest.mark.usefixtures("restored")
def test_the_xnli_tables_hold_the_plain_means_of_their_runs(xnli, model, run):
    runs, tables = build_xnli.FOLDER / "runs", getattr(xnli, model)
    accuracy = load_run(runs / f"{run}-baselines").examples().groupby("language", observed=True)["score"].mean()
    stored = tables.baselines.set_index("language")["accuracy"].drop("all")
    assert stored.to_dict() == pytest.approx(accuracy.to_dict(), abs=1e-5)

    for measure, column in {"logprob": "logprob", "accuracy": "score"}.items():
        means = changes_in(scores_of(run, column), "language")
        means.loc["all"] = means.drop("th").mean()
        stored = tables.effects[tables.effects["measure"] == measure].set_index(["language", "condition"])
        assert set(stored.loc["all"].index) == set(means)
        assert list(stored["estimate"]) == pytest.approx(list(means.stack()[stored.index]), abs=1e-5)

    rows = rows_of(run).query("language != 'th'")
    recalls = rows.groupby(["condition", "label"], observed=True)["score"].mean().unstack()
    stored = tables.by_label.set_index(["condition", "label"])["estimate"]
    assert list(stored) == pytest.approx(list((recalls - recalls.loc["baseline"]).stack()[stored.index]), abs=1e-5)


@pytest.mark.usefixtures("restored")
def test_the_xnli_tables_of_the_two_models_hold_their_plain_accuracies_on_the_same_items(xnli):
    english, multilingual = (
        load_run(build_xnli.FOLDER / "runs" / name)
        .examples()
        .astype({"language": str})
        .set_index(["language", "item"])["score"]
        for name in ("english-baselines", "all-baselines")
    )
    gains = multilingual - english[multilingual.index]
    for table, column, scores in [
        (xnli.multilingual.baselines, "accuracy", multilingual),
        (xnli.models.gains, "difference", gains),
    ]:
        means = {**scores.groupby("language").mean(), "all": scores.mean()}
        assert table.set_index("language")[column].to_dict() == pytest.approx(means, abs=1e-5)


def shared_logprobs(first, second, conditions=r"L\d+H\d+"):
    first, second = (
        scores_of(run, "logprob").filter(regex=f"^(baseline|{conditions})$").dropna().query("language != 'th'")
        for run in (first, second)
    )
    return first.align(second, join="inner")


def rank_agreement(first, second, languages):
    return stats.spearmanr(*(changes_in(own, "language").loc[languages].mean() for own in (first, second)))[0]


def assert_paired_differences(table, first, second):
    stored = table.query("measure == 'logprob'").set_index("condition")
    assert set(stored.index) == set(first) - {"baseline"}
    paired = stats.ttest_rel(changes_in(second)[stored.index], changes_in(first)[stored.index])
    low, high = paired.confidence_interval()
    assert [*stored["low"], *stored["high"]] == pytest.approx([*low, *high], abs=1e-5)
    assert list(stored["q"]) == pytest.approx(list(stats.false_discovery_control(paired.pvalue)), abs=5e-3)


@pytest.mark.parametrize(("check", "other"), [("hooks", "english-mean"), ("seeds", "english-again"), ("models", "all")])
@pytest.mark.usefixtures("restored")
def test_the_xnli_tables_of_a_check_hold_the_plain_statistics_of_its_two_runs(xnli, check, other):
    tables = getattr(xnli, check)
    first, second = shared_logprobs("english", other)
    is_one_model = list(first["baseline"]) == pytest.approx(list(second["baseline"]), abs=1e-4)
    assert is_one_model == (check == "hooks")

    if check == "models":
        effects = [model.effects.query("language == 'all'") for model in (xnli.english, xnli.multilingual)]
    else:
        effects = [tables.effects[tables.effects["run"] == run] for run in ("first", "second")]
    before, after = (own.query("grid == 'single'").set_index(["measure", "condition"])["estimate"] for own in effects)
    for stored, scores in [(before["logprob"], first), (after["logprob"], second)]:
        assert list(stored) == pytest.approx(list(changes_in(scores).mean()[stored.index]), abs=1e-5)
    stored = tables.differences.set_index(["measure", "condition"])["difference"]
    assert list(stored) == pytest.approx(list((after - before)[stored.index]), abs=1e-5)
    agreement = tables.agreement.query("measure == 'logprob'").set_index("language")["same_items"]
    assert agreement["all"] == pytest.approx(rank_agreement(first, second, agreement.index.drop("all")), abs=1e-3)
    assert_paired_differences(tables.differences, first, second)


@pytest.mark.usefixtures("restored")
def test_the_xnli_models_layers_are_compared_on_the_same_items(xnli):
    assert_paired_differences(xnli.models.layer_differences, *shared_logprobs("english", "all", r"L\d+"))


@pytest.mark.parametrize(("seed", "run"), [("first", "english"), ("second", "english-again")])
@pytest.mark.usefixtures("restored")
def test_each_xnli_seed_is_compared_with_the_other_model_in_the_seeds_own_languages(xnli, seed, run):
    table = getattr(xnli.models, f"{seed}_seed_agreement")
    (stored,) = table.query("measure == 'logprob' and language == 'all'")["same_items"]
    languages = scores_of("english-again", "logprob").index.unique("language")
    assert stored == pytest.approx(rank_agreement(*shared_logprobs(run, "all"), languages), abs=1e-3)


@pytest.mark.parametrize("name", ["english", "all"])
@pytest.mark.usefixtures("restored")
def test_an_adapters_accuracy_in_the_docs_is_that_of_its_run(name):
    run = load_run(REPORTS / "xnli" / "runs" / f"{name}-baselines")
    rows, pooled = run.examples(), analyze(run).baselines.set_index("language").loc["all"]
    whole = PERCENT.in_words(pooled["accuracy"], pooled["low"], pooled["high"], "%")
    tenth = PERCENT(rows["score"][rows["item"] // 3 % 10 == 0].mean())
    assert len(rows) == 15 * 5010
    docs = (REPORTS.parent / "docs" / "runs.md").read_text("utf-8").splitlines()
    (line,) = (line for line in docs if line.startswith(f"| `mbert-xnli-{name}`"))
    assert line.endswith(f"| {whole} | {tenth}% |")


def test_the_readmes_headline_figures_stand_in_the_pages_that_it_links():
    root = build_translation.REPORTS.parent
    bullets = re.findall(
        r"^- ((?:.|\n  )*?)\(\[report\]\((.*?)[#)]", (root / "README.md").read_text("utf-8"), re.MULTILINE
    )
    assert {root / link for _, link in bullets} == set(REPORTS.glob("*/README.md"))
    for text, link in bullets:
        page = (root / link).read_text("utf-8")
        assert [figure for figure in re.findall(r"\d+\.\d+|L\d+H\d+", text) if figure not in page] == []


def test_the_readmes_counts_of_items_and_heads_are_those_of_the_xnli_page(xnli):
    counts = (r"\d+ of \d+ heads are dispensable",)
    heads = (
        r"The English model needs L[^.]*",
        r"does worse without L[^.]*, but mostly",
        r"also needs L\d+H\d+",
        r"all-language model is not shown to need any",
        r"ρ between languages is \S+ and \S+",
        r"recall by \S+ for entailment and \S+",
    )
    for count in (*counts, *heads):
        readme, page = (
            re.search(count, (folder / "README.md").read_text("utf-8"))[0]
            for folder in (REPORTS.parent, build_xnli.FOLDER)
        )
        assert readme == page
    (items,) = re.findall(r"on (\d+) items a language", (REPORTS.parent / "README.md").read_text("utf-8"))
    assert set(xnli.english.undecided.query("grid == 'single'")["items"]) == {int(items)}


@pytest.mark.usefixtures("restored")
def test_the_english_run_gives_the_calibrated_effects_of_a_separate_fit(xnli):
    """The expected values come from a script outside the package, on the 14 languages above chance."""
    heads = ["L9H10", "L9H11", "L2H7", "L8H11", "L6H0", "L9H2", "L10H10"]
    causes = analyze(REPORTS / "xnli/runs/english").causes.set_index(["language", "condition"]).loc["all"].loc[heads]
    whole, calibrated = [-43, -29, -23, -18, -17, -17, 12], [-5, -2, -2, -7, -1, -20, -14]
    assert (1000 * causes["estimate"]).tolist() == pytest.approx(whole, abs=1)
    assert (1000 * causes["information"]).tolist() == pytest.approx(calibrated, abs=1)
    assert causes["cause"].tolist() == [*["label_bias"] * 5, "information", ""]
    stored = xnli.english.causes.set_index("condition").loc[heads, "information"]
    assert stored.tolist() == pytest.approx(causes["information"].tolist(), abs=1e-5)
