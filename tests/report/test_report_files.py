"""report.json, the tables and the figures hold the analysis's numbers, and say when they are approximate."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from report_tools import FORMULA, MARKUP, NOT_A_NUMBER, PERCENT, SCRIPT, flowing

from ablation_hooks import analyze
from ablation_hooks.report.charts import DIVERGING, NO_VALUE, Axis, Scale, heatmap_of
from ablation_hooks.report.document import Column, Document, Figure, Section, Table
from ablation_hooks.report.render.folder import write_folder
from ablation_hooks.report.render.latex import to_latex
from ablation_hooks.report.render.print_figures import canvas_of

REPORTS = ["exact_report", "odd_report", "comparison_report"]
APPROXIMATE = "log-probabilities are approximate"

needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext (poppler-utils)")
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (texlive-latex-recommended)")


@pytest.fixture(scope="module")
def analysis(exact_run):
    return analyze(exact_run)


def pdf_text(path):
    return flowing(subprocess.run(["pdftotext", "-raw", path, "-"], check=True, capture_output=True).stdout.decode())


def compiled(tables, folder):
    """The text that LaTeX prints. A table that runs off its page is a failure."""
    body = "".join(f"{table}\\clearpage\n" for table in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}"
    (folder / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}\n", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]
    assert "Float too large" not in result.stdout and "in alignment" not in result.stdout, result.stdout
    return pdf_text(folder / "paper.pdf")


def test_the_fixed_keys(exact_report, analysis, summary):
    numbers = exact_report.numbers
    assert (numbers["format"], numbers["measure"], numbers["grid"], numbers["approximate"]) == (
        1,
        "logprob",
        "single",
        False,
    )
    expected = analysis.agreement.set_index("grid").loc["single"]
    for key in ("same_items", "disjoint_items", "ceiling"):
        assert numbers["agreement"][key] == expected[key]
    expected = analysis.families.set_index(["grid", "grouping"]).loc["single"]
    for grouping in ("branch", "script"):
        assert [numbers["families"][grouping][key] for key in ("difference", "p")] == list(
            expected.loc[grouping, ["difference", "p"]]
        )
    assert numbers["families"]["family"] is None  # All but Thai, which is at chance, are Indo-European.
    assert any(part["table"] == "families" and part["grouping"] == "family" for part in numbers["absent"])

    effects = pd.DataFrame(numbers["effects"]).set_index(["language", "condition"])
    summary = summary.query("condition != 'baseline'")
    assert len(effects) == len(summary)
    np.testing.assert_allclose(effects.loc[summary.index, "estimate"], summary["delta_logprob"], atol=1e-7)
    expected = analysis.effects.query("measure == 'logprob'")
    for key in ("low", "high", "q", "verdict"):
        assert list(effects[key]) == list(expected[key])


def test_every_table_of_the_analysis_is_in_json_and_csv(exact_report, analysis):
    tables = exact_report.numbers["tables"]
    assert list(tables) == list(analysis.TABLES)
    for name in analysis.TABLES:
        expected = getattr(analysis, name)
        paths = sorted(
            (exact_report.folder / "tables").glob(
                "best-heads-*.csv" if name == "best_heads" else f"{name.replace('_', '-')}.csv"
            )
        )
        from_csv = pd.concat(pd.read_csv(path) for path in paths)
        for stored in (pd.DataFrame(tables[name]), from_csv):
            assert len(stored) == len(expected) and set(expected) <= set(stored)
            for column in expected.select_dtypes("number"):
                np.testing.assert_array_equal(stored[column].to_numpy(float), expected[column].to_numpy(float))


@pytest.mark.parametrize("name", REPORTS)
def test_every_figure_and_table_comes_in_both_formats(name, request):
    report = request.getfixturevalue(name)
    found = {path.relative_to(report.folder).as_posix() for path in report.folder.glob("[ft]*/*")}
    assert found | {"report.html"} == set(report.numbers["files"])
    twins = {"pdf": "png", "png": "pdf", "csv": "tex", "tex": "csv"}
    for file in found:
        assert file[:-3] + twins[file[-3:]] in found
        if file.startswith("tables"):
            assert not NOT_A_NUMBER.search(report.read(file)), file
        else:
            content = (report.folder / file).read_bytes()
            assert content.startswith(b"%PDF" if file.endswith("pdf") else b"\x89PNG") and b"/Type3" not in content


def test_the_figures_that_a_paper_needs_are_there(exact_report):
    names = ["baselines", "effects-single-logprob", "effects-single-accuracy", "effects-all-but-one-macro_f1"]
    names += ["agreement-single-disjoint", "variance", "best-heads-accuracy", "kinds-single", "causes"]
    assert {f"figures/{name}.pdf" for name in names} <= set(exact_report.numbers["files"])


def test_a_table_that_travels_alone_names_the_language_at_chance(exact_report):
    for name in ("agreement", "agreement-statistics", "variance", "kind-counts"):
        assert re.search(r"Left out: [^.]*\bth\b", exact_report.read(f"tables/{name}.tex")), name


def test_a_comparison_keeps_each_runs_numbers_apart(comparison_report, exact_report, exact_run, screened_run):
    numbers = comparison_report.numbers
    assert [numbers[key] for key in ("agreement", "families", "effects")] == [None] * 3
    for key in ("agreement", "families", "effects"):
        assert numbers["runs"]["exact"][key] == exact_report.numbers[key]
    assert [run["approximate"] for run in numbers["runs"].values()] == [False, True] and numbers["approximate"]
    first, second = (
        run.summary().query("condition == 'baseline'").set_index("language").loc[["de", "en", "es"], "accuracy"]
        for run in (exact_run, screened_run)
    )
    findings = " ".join(numbers["findings"]).replace("−", "-")
    assert f"the accuracy of screened minus that of exact is {100 * (second - first).mean():+.2f} points" in findings
    assert f"minus en, is {100 * (second[['de', 'es']].mean() - second['en']):+.2f} points" in findings
    assert "screened is higher in de" in findings
    assert "shown to matter more for the other languages than for en (q < 0.05): L2H3" in findings


@needs_poppler
@pytest.mark.parametrize("name", ["odd_report", "comparison_report"])
def test_every_file_of_a_screened_run_says_so(name, request):
    report = request.getfixturevalue(name)
    assert report.numbers["approximate"] is True and APPROXIMATE in report.numbers["methods"]
    for file in report.numbers["files"]:
        if not file.endswith("png"):
            assert APPROXIMATE in (pdf_text(report.folder / file) if file.endswith("pdf") else report.read(file)), file


@needs_latex
@needs_poppler
@pytest.mark.parametrize("name", REPORTS)
def test_latex_compiles(name, request, tmp_path):
    report = request.getfixturevalue(name)
    text = compiled([path.read_text("utf-8") for path in sorted(report.folder.glob("tables/*.tex"))], tmp_path)
    # The default font draws an underscore as a rule, which is no character.
    assert SCRIPT in text and "a b%" in text.replace("_", " ")
    if name == "odd_report":
        assert MARKUP in text and r"\input{x} <b>#1" in text and "[U+4E2D][U+6587]" in text


@needs_latex
@needs_poppler
def test_latex_takes_any_character_at_the_start_of_a_row(tmp_path):
    names = [f"{chr(code)}x" for code in (*range(32, 0x180), 0x3B1, 0x416, 0x1F600)] + ["0123456789abcdef" * 9]
    column = Column("]\n[", lambda row: row["name"], numeric=False)
    text = compiled([to_latex(Table("t", "50% of #1", "ж", pd.DataFrame({"name": names}), [column]))], tmp_path)
    assert all(name in text for name in ("%x", "&x", "[x", "*x", "(x", "{x", "\\x", "<x", "50% of #1"))


@needs_poppler
def test_names_stay_text_in_csv_and_figures(odd_report):
    languages = set(pd.read_csv(odd_report.folder / "tables/baselines.csv")["language"])
    assert languages == {SCRIPT, PERCENT, MARKUP, f"'{FORMULA}", "中文", "all"}
    assert FORMULA in {row["language"] for row in odd_report.numbers["effects"]}
    for figure in ("baselines", "effects-single-logprob", "agreement-single-disjoint"):
        text = pdf_text(odd_report.folder / f"figures/{figure}.pdf")
        assert SCRIPT in text and PERCENT in text and MARKUP in text


def test_a_printed_heat_map_puts_each_colour_beside_its_labels():
    cells = {("r0", "c0"): (-1.0, "", ""), ("r0", "c2"): (1.0, "", ""), ("r1", "c0"): (0.0, "", "")}
    chart = heatmap_of("", Axis("", ["r0", "r1"]), Axis("", ["c0", "c1", "c2"]), cells, Scale("", 1.0))
    canvas = canvas_of(Figure("f", "", "", [chart]), [])
    pixels = FigureCanvasAgg(canvas)
    pixels.draw()
    centres = {text.get_text(): text.get_window_extent().get_points().mean(axis=0) for text in canvas.axes[0].texts}
    image = np.asarray(pixels.buffer_rgba())[::-1, :, :3] / 255
    colours = {
        ("r0", "c0"): DIVERGING[0],
        ("r0", "c2"): DIVERGING[-1],
        ("r1", "c0"): DIVERGING[4],
        ("r1", "c2"): NO_VALUE,
    }
    for (row, column), colour in colours.items():
        assert image[int(centres[row][1]), int(centres[column][0])] == pytest.approx(to_rgb(colour), abs=0.01)


def test_a_new_report_removes_only_the_old_ones_files(tmp_path):
    def write(name):
        table = Table(name, "", "", pd.DataFrame({"x": [1]}), [Column("x", str)])
        write_folder(Document("", "", [], [], [Section("s", "", [table])]), {}, tmp_path)

    write("old")
    (tmp_path / "tables/mine.csv").write_text("mine")
    write("new")
    assert sorted(path.name for path in (tmp_path / "tables").iterdir()) == ["mine.csv", "new.csv", "new.tex"]
