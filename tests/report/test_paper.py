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
from sweeper.report import findings, frames, latex, layout, tables
from sweeper.stats import effects
from tests.conftest import write
from tests.report.test_report import NASTY

LONG = ["a_very_long_name_of_a_model_with_no_space_in_it_at_all & 50% é", "WWWW " * 8]
NAMES = {"loss_fn": "Loss_fn & 5% é", "score": "Précision", "size=2": "two", "b": "Bee"}


def noisy(params, trial):
    cell = repr(sorted(params.items()))
    return {"score": len(cell) / 100 + random.Random(cell + str(trial.seed)).gauss(0, 0.01), "other": 1234567.0}


def test_conditions_go_across_the_top_under_readable_names(sweep):
    grid = {"size": [1, 2, 3], "loss_fn": ["a", "b", "ccccc"]}
    summary = sweep(noisy, grid=grid, conditions=["size"], labels=NAMES, seeds=8)
    found = layout.build(summary)
    assert (found.side, found.across, found.groups) == (["Loss_fn & 5% é"], "size", ["1", "two", "3"])
    assert [(names, {entry.mark for entry in row}) for names, row in found.rows[1:]] == [
        (["Bee"], {""}), (["ccccc"], {"best"}),
    ]  # fmt: skip
    assert all(
        said in found.caption for said in ("over 8 seeds", "95% t-interval", "paired by seed", "No cell was tuned")
    )
    assert r"\label{tab:my-sweep}" in latex.table(found, "my_sweep")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_of_any_shape_fit_a_two_column_article(sweep):
    designs = [
        {"grid": {"kind": NASTY + LONG}},
        {"grid": {"loss_fn": ["a", *LONG], "size": list(range(8))}, "labels": NAMES},
        {"grid": {"kind": list(range(45)), LONG[0]: LONG}, "baseline": {"kind": 0}, "conditions": [LONG[0]]},
        {"grid": {name: LONG[:1] + ["x"] * (name < "c") for name in "abcdef"}, "description": LONG[0] * 2},
        {"params": {"a": True, "b_c": True}, "without": ["a", "b_c"]},
        {"seeds": 1},
    ]
    built = [layout.build(sweep(noisy, **{"seeds": 3} | design)) for design in designs]
    built.append(layout.build(sweep(noisy, **designs[1]), layout.Wishes(scores=["score", "other"], digits=5)))
    body = "\\clearpage\n".join(latex.table(one, f"t{number}") for number, one in enumerate(built))
    write(
        "paper.tex",
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}" f"{body}\\end{{document}}",
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, errors="replace", input=""
    )
    assert (done.returncode, re.findall(r"Overfull.*|Float too large.*", done.stdout)) == (0, []), done.stdout[-1500:]
    assert r"\begin{table}" in latex.table(
        layout.build(sweep(noisy, **designs[4]), layout.Wishes(scores=["score"])), "w"
    )


def test_the_report_takes_rows_columns_scores_and_digits(toy, launch, cli):
    folder = launch(toy, "noise=0,0.5").dir
    before = Path("calls.txt").read_text()
    cli(
        "report",
        "--rows",
        "noise",
        "--scores",
        "score",
        "--digits",
        "1",
        "--label",
        "depth=Depth",
        "--label",
        "noise=0=none",
    )
    table = (folder / "table.tex").read_text()
    assert ("score by Depth" in table, re.findall(r"\nnone & \D*([\d.]+) ", table)) == (True, ["0.5"])
    assert Path("calls.txt").read_text() == before
    assert "Did you mean depth?" in cli("report", "--columns", "dept", expect=2).text
    assert launch(toy, "noise=0,0.5", "labels.depth=Deep").dir == folder
    assert "Deep" in (folder / "table.tex").read_text()


def test_counts_are_written_alike_in_every_row(sweep):
    summary = sweep(
        lambda p, t: {"score": t.seed, "parameters": p["n"] + t.seed * (p["n"] < 1e4)}, grid={"n": [5100, 109483778]}
    )
    assert [row[2].split()[0] for row in tables.build(summary).rows] == ["5,102", "109,483,778"]


@pytest.mark.parametrize("number", range(40))
def test_marks_sentences_csv_and_json_agree(sweep, number):
    rng = random.Random(number)
    cells, sign = rng.randint(2, 5), rng.choice([1, -1])
    means = [rng.gauss(0, 1.5) for _ in range(cells)]
    settings = {
        "seeds": rng.choice([3, 5, 8, "auto"]),
        "metric": {"name": "score", "mode": "max" if sign > 0 else "min"},
    }
    settings |= {"seeds.margin": 1.0} | rng.choice(
        [{}, {"baseline": 0}, {"baseline": int(np.argmax(sign * np.array(means)))}]
    )
    summary = sweep(
        lambda p, t: {"score": means[p["x"]] + random.Random(f"{number} {p} {t.seed}").gauss(0, 1)},
        grid={"x": list(range(cells))},
        **settings,
    )
    answer, text, (group,) = summary.as_json(), " ".join(findings.findings(summary)), summary.groups
    marks = [cell["mark"] for cell in answer["cells"]]
    listed = list(csv.DictReader(frames.csv_text(frames.comparison_rows(summary)).splitlines()))
    assert marks == [row["mark"] for row in frames.cell_rows(summary)] == list(tables.build(summary).marks)
    assert marks == [row[0].mark for _, row in layout.build(summary).rows]
    assert [row["verdict"] for row in listed] == [c["verdict"] for c in answer["comparisons"]]
    called_real = " ".join(re.findall(r"is really (?:above|below) .*?\)\.", text))
    for c in answer["comparisons"]:
        a, b, best = c["a"]["x"], c["b"]["x"], marks.index("best")
        assert (
            c["resolved"]
            == (c["verdict"] in ("better", "worse"))
            == (c["p_adjusted"] < 0.05)
            == (c["low"] * c["high"] > 0)
        )
        assert b != group.reference.index or (f"x={a} " in called_real) == c["resolved"]
        if best in (a, b):
            assert (marks[a + b - best] == "") == (c["verdict"] == ("worse" if best == b else "better"))


def test_variance_goes_only_to_terms_that_the_design_has():
    scores = np.array([[1.0, 1.2], [2.0, 2.4], [5.0, 5.1], [9.0, 9.3]])
    one_at_a_time = {"a": [0, 1, 0, 0], "b": [0, 0, 1, 0], "c": [0, 0, 0, 1]}
    noise = {effects.SHARED_NOISE, effects.OWN_NOISE}
    shares = effects.variance_shares(scores, one_at_a_time)
    assert (shares.keys() - noise, sum(shares.values())) == ({"a", "b", "c"}, pytest.approx(1))
    assert effects.variance_shares(scores, {"a": [0, 1, 2, 3], "zipped": [4, 5, 6, 7]}).keys() - noise == {"a"}


def test_the_methods_paragraph_the_curves_and_the_figures(toy, cli):
    search = ("lr=tag(log,interval(1e-4,1))", "noise=interval(0,0.01)", "search.budget=6", "seeds=auto", "seeds.max=6")
    folder = cli("launch", toy, *search, "runner=inline", "mlflow.enabled=false").dir
    said = (folder / "methods.txt").read_text()
    for part in (
        "depth (1, 3)",
        "lr (0.0001 to 1, log scale)",
        "budget of 6 full trainings",
        "paired t-test",
        "core",
        "optuna",
    ):
        assert part in said
    results = sweeper.load(folder)
    finals = results.curves.query("role == 'final' and depth == 1 and seed == 0")
    final = results.trials.score[finals.trial.iloc[0]]
    assert finals.score.tolist() == pytest.approx([final - 1 / (1 + step) for step in range(5)])
    assert {"curves", "importance", "search_history"} <= {path.stem for path in folder.glob("figures/*.pdf")}
    assert b"/MediaBox [ 0 0 230.4 " in (folder / "figures/curves.pdf").read_bytes()
    page = (folder / "report.html").read_text()
    assert ("The grey band is the margin" in page, "could not be drawn" in page) == (True, False)
