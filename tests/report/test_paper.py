"""The paper's table, the methods paragraph, the curves, and their agreement with every other output."""

import csv
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sweeper
from sweeper.report import findings, frames, latex, layout, methods, names, tables
from tests.conftest import write
from tests.report.test_report import AWKWARD_LABELS

pytestmark = pytest.mark.usefixtures("trials_in_this_process")

LONG = ["a_very_long_name_of_a_model_with_no_space_in_it_at_all & 50% é", "WWWW " * 8]
NAMES = {"loss_fn": "Loss_fn & 5% é", "score": "Précision", "size=2": "two", "b": "Bee"}


def noisy(params, trial):
    """Score a cell by the length of its parameters' text, with noise."""
    cell = repr(sorted(params.items()))
    return {"score": len(cell) / 100 + random.Random(cell + str(trial.seed)).gauss(0, 0.01), "other": 1234567.0}


def test_conditions_go_across_the_top_under_readable_names(sweep):
    grid = {"size": [1, 2, 3], "loss_fn": ["a", "b", "ccccc"]}
    table = layout.build(sweep(noisy, grid=grid, conditions=["size"], labels=NAMES, seeds=8))
    assert table.side == ["Loss_fn & 5% é"]
    assert table.across == "size"
    assert table.groups == ["1", "two", "3"]
    _, second, third = table.rows
    assert second.names == ["Bee"]
    assert {entry.mark for entry in second.entries} == {""}
    assert third.names == ["ccccc"]
    assert {entry.mark for entry in third.entries} == {"best"}
    for phrase in ("over 8 seeds", "95% t-interval", "paired by seed", "without tuning"):
        assert phrase in table.caption
    assert r"\label{tab:my-sweep}" in latex.table(table, "my_sweep")


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_of_any_shape_fit_a_two_column_article(sweep):
    wide = {"grid": {"loss_fn": ["a", *LONG], "size": list(range(8))}, "labels": NAMES}
    tall = {"grid": {"kind": list(range(45)), LONG[0]: LONG}, "baseline": {"kind": 0}, "conditions": [LONG[0]]}
    six_axes = {"a": [LONG[0], "x"], "b": [LONG[0], "x"]} | {name: [LONG[0]] for name in "cdef"}
    small = {"params": {"a": True, "b_c": True}, "without": ["a", "b_c"]}
    designs = [
        {"grid": {"kind": AWKWARD_LABELS + LONG}},
        wide,
        tall,
        {"grid": six_axes, "description": LONG[0] * 2},
        small,
        {"seeds": 1},
    ]
    layouts = [layout.build(sweep(noisy, **({"seeds": 3} | design))) for design in designs]
    layouts.append(layout.build(sweep(noisy, **wide), layout.TableOptions(scores=["score", "other"], digits=5)))
    body = "\\clearpage\n".join(latex.table(table, f"t{number}") for number, table in enumerate(layouts))
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}"
    write("paper.tex", preamble + r"\begin{document}" + body + r"\end{document}")
    pdflatex = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, errors="replace", input=""
    )
    assert pdflatex.returncode == 0, pdflatex.stdout[-1500:]
    assert re.findall(r"Overfull.*|Float too large.*", pdflatex.stdout) == []

    one_column = layout.build(sweep(noisy, **small), layout.TableOptions(scores=["score"]))
    assert r"\begin{table}" in latex.table(one_column, "small")


def test_the_report_takes_rows_columns_scores_and_digits(toy, launch, cli):
    folder = launch(toy, "noise=0,0.5").dir
    before = Path("calls.txt").read_text()
    labels = ("--label", "depth=Depth", "--label", "noise=0=none")
    cli("report", "--rows", "noise", "--scores", "score", "--digits", "1", *labels)
    table = (folder / "table.tex").read_text()
    assert "score by Depth" in table
    assert re.findall(r"\nnone & \D*([\d.]+) ", table) == ["0.5"]
    assert Path("calls.txt").read_text() == before
    assert "Did you mean depth?" in cli("report", "--columns", "dept", expect=2).text
    assert launch(toy, "noise=0,0.5", "labels.depth=Deep").dir == folder
    assert "Deep" in (folder / "table.tex").read_text()


def test_counts_are_written_alike_in_every_row(sweep):
    def train(params, trial):
        parameters = params["n"]
        if parameters < 1e4:  # The small model's size varies with the seed.
            parameters += trial.seed
        return {"score": trial.seed, "parameters": parameters}

    table = tables.build(sweep(train, grid={"n": [5100, 109483778]}))
    assert [row[2].split()[0] for row in table.rows] == ["5,102", "109,483,778"]


def test_the_table_offers_the_tuned_values_and_the_standard_deviation_and_marks_a_real_difference(sweep):
    def train(params, trial):
        return {"score": params["gain"] + trial.seed % 3 * (1 + params["gain"] / 100), "echoed": 4}

    search = {"budget": 1, "check": False, "space": {"lr": {"choices": [0.25, 0.5]}}}
    summary = sweep(train, grid={"gain": [0, 10, 0.001]}, baseline=0, search=search, seeds=3)
    table = layout.build(summary, layout.TableOptions(tuned=True, sd=True, digits=1))
    assert table.headings == ["score", "Δ", "lr"]
    assert [entry.text for entry in table.rows[1].entries] == ["11.1 ± 1.1", "+10.1 ± 0.3 ‡", "0.25"]
    assert "standard deviation" in table.caption
    assert "tuning lr in each cell" in table.caption
    assert table.caption.count(". ") == 2


def test_scores_that_no_seed_moves_have_no_interval_and_no_tie(sweep):
    table = layout.build(sweep(lambda params, trial: {"score": params["x"]}, grid={"x": [0.55, 0.95]}))
    assert [(row.entries[0].text, row.entries[0].mark) for row in table.rows] == [("0.5500", ""), ("0.9500", "best")]


@pytest.mark.parametrize(
    ("reports", "search", "said"),
    [
        (0, {"budget": 4}, {"random draws"}),
        (0, {"budget": 5}, {"random draws", "confirmed"}),
        (0, {"budget": 6, "sampler": "tpe"}, {"random draws", "TPE", "confirmed"}),
        (9, {"budget": 4, "sampler": "random"}, {"random draws", "halving"}),
        (9, {"budget": 4}, {"random draws", "Gaussian process", "halving"}),
    ],
)
def test_the_methods_say_what_the_search_did(sweep, reports, search, said):
    def train(params, trial):
        for step in range(reports):
            trial.report(step, {"score": params["x"]})
        return {"score": params["x"]}

    text = methods.paragraph(sweep(train, search=search | {"space": {"x": {"low": 0, "high": 1}}}))
    assert {
        phrase for phrase in ("random draws", "TPE", "Gaussian process", "halving", "confirmed") if phrase in text
    } == said


def random_sweep(sweep, number):
    """Run a sweep whose size, true means, direction, seeds and baseline are drawn from the seed `number`."""
    rng = random.Random(number)
    cells = rng.randint(2, 5)
    mode = rng.choice(["max", "min"])
    means = [rng.gauss(0, 1.5) for _ in range(cells)]
    truly_best = int(np.argmax(means) if mode == "max" else np.argmin(means))
    settings = {"seeds": rng.choice([3, 5, 8, "auto"]), "metric": {"name": "score", "mode": mode}, "seeds.margin": 1.0}
    settings |= rng.choice([{}, {"baseline": 0}, {"baseline": truly_best}])

    def train(params, trial):
        return {"score": means[params["x"]] + random.Random(f"{number} {params} {trial.seed}").gauss(0, 1)}

    return sweep(train, grid={"x": list(range(cells))}, **settings)


@pytest.mark.parametrize("number", range(40))
def test_marks_sentences_csv_and_json_agree(sweep, number):
    summary = random_sweep(sweep, number)
    answer = summary.as_json()
    (group,) = summary.groups

    marks = [cell["mark"] for cell in answer["cells"]]
    assert [row["mark"] for row in frames.cell_rows(summary)] == marks
    assert list(tables.build(summary).marks) == marks
    assert [row.entries[0].mark for row in layout.build(summary).rows] == marks

    csv_rows = csv.DictReader(frames.csv_text(frames.comparison_rows(summary)).splitlines())
    assert [row["verdict"] for row in csv_rows] == [comparison["verdict"] for comparison in answer["comparisons"]]

    text = " ".join(findings.findings(summary))
    called_real = " ".join(re.findall(r"is really (?:better|worse) than .*?\)\.", text))
    best = marks.index("best")
    for comparison in answer["comparisons"]:
        a = comparison["a"]["x"]
        b = comparison["b"]["x"]
        resolved = comparison["resolved"]
        assert resolved == (comparison["verdict"] in ("better", "worse"))
        assert resolved == (comparison["p_adjusted"] < 0.05)
        assert resolved == (comparison["low"] * comparison["high"] > 0)
        if b == group.reference.index:
            assert resolved == (f"x {a} " in called_real)
        if b == best:
            assert (marks[a] == "") == (comparison["verdict"] == "worse")
        if a == best:
            assert (marks[b] == "") == (comparison["verdict"] == "better")


def test_the_methods_paragraph_the_curves_and_the_figures(toy, cli):
    search = ("lr=tag(log,interval(1e-4,1))", "noise=interval(0,0.01)", "search.budget=6", "seeds=auto", "seeds.max=6")
    folder = cli("launch", toy, *search, "runner=inline", "mlflow.enabled=false").dir
    paragraph = (folder / "methods.txt").read_text()
    for part in (
        "depth (1, 3)",
        "lr (0.0001 to 1, log scale)",
        "budget of 6 full trainings",
        "paired t-test",
        "core",
        "optuna",
    ):
        assert part in paragraph
    results = sweeper.load(folder)
    finals = results.curves.query("role == 'final' and depth == 1 and seed == 0")
    final = results.trials.score[finals.trial.iloc[0]]
    assert finals.score.tolist() == pytest.approx([final - 1 / (1 + step) for step in range(5)])
    assert {"curves", "importance", "search_history"} <= {path.stem for path in folder.glob("figures/*.pdf")}
    assert b"/MediaBox [ 0 0 230.4 " in (folder / "figures/curves.pdf").read_bytes()
    page = (folder / "report.html").read_text()
    assert "The grey band is the margin" in page
    assert "could not be drawn" not in page


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("One-class tasks", "one-class tasks"),
        ("Of BERT", "of BERT"),
        ("TF-IDF", "TF-IDF"),
        ("BiCA", "BiCA"),
        ("T5", "T5"),
    ],
)
def test_a_clause_loses_its_capital_inside_a_sentence_unless_it_starts_with_a_name(clause, expected):
    assert names.uncapitalised(clause) == expected
