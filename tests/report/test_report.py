import csv
import re
from html import unescape

import pytest

import sweeper
from tests.conftest import write

NASTY = ["<script>alert(1)</script>", "a_b 50% & c|d", "=SUM(A1)", "$x^{2$ \\end{table}", "[中文 é]", "_hidden"]
QUIET = {"runner": "inline", "mlflow": {"enabled": False}}


def by_length(params, trial):
    trial.attach("classes", {"score": {"<i>x": (1.0, 2), "y": (3.0, 2)}})
    return {"score": len(str(params["kind"])) * params.get("size", 1) + 0.01 * trial.seed * len(params)}


def html_rows(folder):
    table = re.search(r'<table id="results">(.*?)</table>', (folder / "report.html").read_text(), re.S)[1]
    rows = [re.findall(r"<td[^>]*>(.*?)</td>", row, re.S) for row in table.split("<tr")[2:]]
    return [[unescape(re.sub("</?b>", "", cell)) for cell in row] for row in rows]


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    out = tmp_path_factory.mktemp("nasty")
    return sweeper.run(by_length, grid={"kind": NASTY}, seeds=3, metric="score", name="<b>&", out=out, **QUIET).dir


def test_labels_stay_text(nasty):
    page = (nasty / "report.html").read_text()
    assert not re.search("<script|<i>|<b>&|could not be drawn", page)
    assert not re.search(r'(src|href)="(?!data:|#cell)', page)
    assert [row[0] for row in html_rows(nasty)] == NASTY
    with (nasty / "results.csv").open(newline="") as file:
        assert [row["kind"] for row in csv.DictReader(file)] == [
            f"'{text}" if text[0] == "=" else text for text in NASTY
        ]
    lines = [line for line in (nasty / "table.md").read_text().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {4}
    assert "<" not in "".join(lines)
    assert {path.name for path in (nasty / "figures").iterdir()} == {
        "dots.png",
        "dots.pdf",
        "differences.png",
        "differences.pdf",
    }


def test_all_tables_agree(nasty):
    expected = [f"{len(text) + 0.01:.2f} ± 0.02" for text in NASTY]  # 4.303 × 0.01 / √3
    assert [row[1] for row in html_rows(nasty)] == expected
    assert re.findall(r"[\d.]+ ± [\d.]+", (nasty / "table.md").read_text()) == expected
    latex = (nasty / "table.tex").read_text()
    assert re.findall(r"[\d.]+ ± [\d.]+", latex.replace(r"$\pm$", "±")) == expected
    assert re.findall(r"\\textbf{([\d.]+)", latex) == ["25.01"]
    assert sweeper.load(nasty).cells.score.tolist() == pytest.approx([len(text) + 0.01 for text in NASTY])
    assert sweeper.load(nasty).classes.score.tolist() == [1, 3] * 6


@pytest.mark.parametrize(
    ("grid", "figures"),
    [
        ({"kind": ["a", "bb"], "size": [1, 2]}, {"lines", "differences"}),
        ({"kind": list(range(9)), "size": list(range(10))}, {"heat_map", "dots", "differences"}),
    ],
)
def test_the_form_follows_the_axes(grid, figures):
    folder = sweeper.run(by_length, grid=grid, seeds=2, metric="score", **QUIET).dir
    assert {path.stem for path in (folder / "figures").iterdir()} == figures


def test_comparisons_stay_within_a_condition(launch):
    write(
        "o.py",
        "def train(p, t):\n    return {'score': p['shots'] * 10 + (p['kind'] == 'ab'[p['shots']]) + 0.01 * t.seed}\n",
    )
    common = ("objective=o.py:train", "metric=score", "kind=a,b", "shots=0,1", "conditions=[shots]", "seeds=3")

    def pairs(answer):
        return [
            (c["a"]["kind"], c["b"]["kind"], c["a"]["shots"], c["b"]["shots"], round(c["diff"], 9), c["resolved"])
            for c in answer.json["comparisons"]
        ]

    assert pairs(launch(*common)) == [("b", "a", 0, 0, -1, True), ("a", "b", 1, 1, -1, True)]
    assert pairs(launch(*common, "baseline.kind=a")) == [("b", "a", 0, 0, -1, True), ("b", "a", 1, 1, 1, True)]
    one = launch(*common, "seeds=1")
    assert not any(comparison["resolved"] for comparison in one.json["comparisons"])
    assert "none is claimed" in one.text


def test_failed_seeds_are_shown_and_cannot_win(launch):
    write(
        "o.py",
        "def train(p, t):\n    return {'score': float('nan') if p['x'] == 2 and t.seed == 0 else p['x'] + t.seed}\n",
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
    assert "the chosen lr=0.5 is at the lower bound" in page
    assert (folder / "figures/search_history.pdf").exists()
    assert len(re.findall(r'<td class="number">\d+%</td>', page)) == 2


def test_a_search_that_keeps_the_configured_values_says_so(launch):
    write("o.py", "def train(p, t):\n    return {'score': t.seed % 7 - p['steps']}\n")
    write("search_spaces/search/few.yaml", "trials: 3\nspace: {steps: {low: 1, high: 5}}")
    write("o.yaml", "objective: o.py:train\nmetric: {name: score}\nparams: {steps: 1}")
    answer = launch("ablation=o.yaml", "search=none,few", "seeds=3")
    page = (answer.dir / "report.html").read_text()
    assert "has the same settings, and so the same runs, as search=few." in page
    assert "seed noise." not in page
    assert "A wider range" not in page


def test_extreme_and_missing_values(launch):
    write(
        "o.py",
        "def train(p, t):\n    return {'loss': min(p['x'], 1e200) * (1 + t.seed / 100), "
        "'aux': float('nan' if t.seed else 2)}\n",
    )
    answer = launch("objective=o.py:train", "metric=loss", "x=1,2,inf", "seeds=4")
    assert [(c["a"]["x"], c["b"]["x"], c["resolved"]) for c in answer.json["comparisons"]] == [
        (2, 1, True),
        ("inf", 1, True),
    ]
    assert html_rows(answer.dir)[0][2] == "2 (n=1)"
