"""The files that a launch writes: the page, the tables and the figures."""

import csv
import math
import re
from html import unescape

import pytest

import sweeper
from tests.conftest import write

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("trials_in_this_process")]

AWKWARD_LABELS = [
    "<script>alert(1)</script>",
    "a_b 50% & c|d",
    "=SUM(A1)",
    "$x^{2$ \\end{table}",
    "[中文 é]",
    "_hidden",
]
INLINE_WITHOUT_MLFLOW = {"runner": "inline", "mlflow": {"enabled": False}}


def by_length(params, trial):
    """Score a cell by the length of its `kind`."""
    trial.attach("classes", {"score": {"<i>x": (1.0, 2), "y": (3.0, 2)}})
    return {"score": len(str(params["kind"])) * params.get("size", 1) + 0.01 * trial.seed * len(params)}


def html_rows(folder):
    """Return the texts in the body of the page's table of results."""
    page = (folder / "report.html").read_text()
    table = re.search(r'<table id="results" class="sortable">(.*?)</table>', page, re.S)[1]
    rows = []
    for row in table.split("<tr")[2:]:
        texts = re.findall(r"<td[^>]*>(.*?)</td>", row, re.S)
        rows.append([unescape(re.sub("</?b>", "", text)) for text in texts])
    return rows


@pytest.fixture(scope="module", autouse=True)
def no_figure_of_compute():
    """Leave out the figure of running times, which a busy machine would add even for these instant trials."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sweeper.report.costs.MIN_SECONDS", math.inf)
        yield


@pytest.fixture(scope="module")
def awkward_sweep(tmp_path_factory):
    """Return the folder of a sweep whose labels mean something in HTML, Markdown, LaTeX or a spreadsheet."""
    out = tmp_path_factory.mktemp("awkward")
    return sweeper.run(
        by_length, grid={"kind": AWKWARD_LABELS}, seeds=3, metric="score", name="<b>&", out=out, **INLINE_WITHOUT_MLFLOW
    ).dir


def test_labels_stay_text(awkward_sweep):
    page = (awkward_sweep / "report.html").read_text()
    assert not re.search("<script>alert|<i>|<b>&|could not be drawn", page)
    assert page.count("<script") == 1
    assert not re.search(r'(src|href)="(?!data:|#cell)', page)
    assert [row[0] for row in html_rows(awkward_sweep)] == AWKWARD_LABELS
    with (awkward_sweep / "results.csv").open(newline="") as file:
        kinds = [row["kind"] for row in csv.DictReader(file)]
    assert kinds == [text.replace("=SUM", "'=SUM") for text in AWKWARD_LABELS]
    lines = [line for line in (awkward_sweep / "table.md").read_text().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {lines[1].count("|")}
    assert "<" not in "".join(lines)
    figures = {path.name for path in (awkward_sweep / "figures").iterdir()}
    assert figures == {"dots.png", "dots.pdf", "differences.png", "differences.pdf"}


def test_all_tables_agree(awkward_sweep):
    expected = [f"{len(text) + 0.01:.2f} ± 0.02" for text in AWKWARD_LABELS]  # That is 4.303 × 0.01 / √3.
    assert [row[1] for row in html_rows(awkward_sweep)] == expected
    assert re.findall(r"[\d.]+ ± [\d.]+", (awkward_sweep / "table.md").read_text()) == expected
    latex = (awkward_sweep / "table.tex").read_text()
    assert re.findall(r"[\d.]+ ± [\d.]+", latex.replace(r"$\pm$", "±")) == expected
    assert re.findall(r"\\textbf{([\d.]+)", latex) == ["25.01"]
    assert sweeper.load(awkward_sweep).cells.score.tolist() == pytest.approx(
        [len(text) + 0.01 for text in AWKWARD_LABELS]
    )
    assert sweeper.load(awkward_sweep).classes.score.tolist() == [1, 3] * 6


@pytest.mark.parametrize(
    ("grid", "figures"),
    [
        ({"kind": ["a", "bb"], "size": [1, 2]}, {"lines", "differences"}),
        ({"kind": list(range(9)), "size": list(range(10))}, {"heat_map", "dots", "differences"}),
    ],
)
def test_the_axes_decide_which_figures_are_drawn(grid, figures):
    folder = sweeper.run(by_length, grid=grid, seeds=2, metric="score", **INLINE_WITHOUT_MLFLOW).dir
    assert {path.stem for path in (folder / "figures").iterdir()} == figures


def test_comparisons_stay_within_a_condition(launch):
    write(
        "o.py",
        """
        def train(params, trial):
            best_kind = "a" if params["shots"] == 0 else "b"
            bonus = 1 if params["kind"] == best_kind else 0
            return {"score": params["shots"] * 10 + bonus + 0.01 * trial.seed}
        """,
    )
    words = ("objective=o.py:train", "metric=score", "kind=a,b", "shots=0,1", "conditions=[shots]", "seeds=3")

    def pairs(answer):
        return [(one["a"], one["b"], round(one["diff"], 9), one["resolved"]) for one in answer.json["comparisons"]]

    def cell(kind, shots):
        return {"kind": kind, "shots": shots}

    assert pairs(launch(*words)) == [(cell("b", 0), cell("a", 0), -1, True), (cell("a", 1), cell("b", 1), -1, True)]
    against_a = pairs(launch(*words, "baseline.kind=a"))
    assert against_a == [(cell("b", 0), cell("a", 0), -1, True), (cell("b", 1), cell("a", 1), 1, True)]
    one_seed = launch(*words, "seeds=1")
    assert not any(comparison["resolved"] for comparison in one_seed.json["comparisons"])
    assert "none is claimed" in one_seed.text


def test_failed_seeds_are_shown_and_cannot_win(launch):
    write(
        "o.py",
        """
        def train(params, trial):
            if params["x"] == 2 and trial.seed == 0:
                return {"score": float("nan")}
            return {"score": params["x"] + trial.seed}
        """,
    )
    answer = launch("objective=o.py:train", "metric=score", "x=1,2", "seeds=3", expect=1)
    assert html_rows(answer.dir)[1][-1] == "2 of 3 (1 failed)"
    assert sweeper.load().cells.mark[0] == "best"
    assert "Diverged: score is nan" in (answer.dir / "report.html").read_text()


def test_the_search_is_reported_with_a_warning_at_a_bound(toy, cli):
    search = (
        "lr=tag(log,interval(0.5,1))",
        "noise=interval(0,0.001)",
        "search.trials=8",
        "search.pruner=none",
        "depth=1",
    )
    folder = cli("launch", toy, *search, "runner=inline", "mlflow.enabled=false").dir
    (folder / "report.html").unlink()
    assert cli("report").json["status"] == "finished"
    page = (folder / "report.html").read_text()
    assert "The best lr is at the lower end of its range (0.5)" in page
    assert {"search_lr", "search_noise", "search_history", "importance"} <= {
        path.stem for path in folder.glob("*/*.pdf")
    }
    assert re.search(r"lr & 0.5 to 1, log scale & 0.5 & -- & 8.0", (folder / "appendix.tex").read_text())


def test_a_search_that_keeps_the_configured_values_says_so(launch):
    write("o.py", "def train(params, trial):\n    return {'score': trial.seed % 7 - params['steps']}\n")
    write("search_spaces/search/few.yaml", "trials: 3\nspace: {steps: {low: 1, high: 5}}")
    write("o.yaml", "objective: o.py:train\nmetric: {name: score}\nparams: {steps: 1}")
    answer = launch("ablation=o.yaml", "search=none,few", "seeds=3")
    page = (answer.dir / "report.html").read_text()
    assert "has the same settings, and so the same runs, as few." in page
    assert "seed noise." not in page
    assert "A wider range" not in page


def test_extreme_and_missing_values(launch):
    write(
        "o.py",
        """
        def train(params, trial):
            loss = min(params["x"], 1e200) * (1 + trial.seed / 100)
            return {"loss": loss, "aux": 2.0 if trial.seed == 0 else float("nan")}
        """,
    )
    answer = launch("objective=o.py:train", "metric=loss", "x=1,2,inf", "seeds=4")
    comparisons = [(one["a"]["x"], one["b"]["x"], one["resolved"]) for one in answer.json["comparisons"]]
    assert comparisons == [(2, 1, True), ("inf", 1, True)]
    assert html_rows(answer.dir)[0][2] == "2 (n=1)"


@pytest.mark.parametrize(("peak", "is_said"), [(0.9, True), (0.6, False)])
def test_the_findings_say_when_the_best_epoch_would_change_a_verdict(launch, peak, is_said):
    write(
        "o.py",
        f"""
        def train(params, trial):
            for step, score in enumerate([0.1, {peak}, 0.5] if params["overfits"] else [0.1, 0.6, 0.7]):
                trial.report(step, {{"score": score + trial.seed / 1000}})
            return {{"score": score + trial.seed / 1000}}
        """,
    )
    text = launch("objective=o.py:train", "metric=score", "overfits=true,false", "seeds=3").text
    assert ("the verdict would change for overfits against no overfits" in text) == is_said
