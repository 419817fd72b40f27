"""`sweeper import`: runs from a CSV file or an MLflow experiment become a sweep."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweeper
from tests.conftest import write

ARGUMENTS = ("metric=acc", "axes=[model,lr]", "seed=seed")


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("sweeper.report.page._figures", lambda *_: [])


@pytest.fixture
def runs():
    """Write runs.csv with two models × two rates on four seeds, and return it as a DataFrame."""
    rng = np.random.default_rng(0)
    rows = [
        {"model": model, "lr": lr, "seed": seed, "acc": round(mean + lr + rng.normal(0, 0.005), 4)}
        for model, mean in (("naïve, small", 0.6), ("big", 0.8))
        for lr in (0.001, 0.01)
        for seed in (42, 7, 1337, 2024)
    ]
    frame = pd.DataFrame(rows)
    frame.to_csv("runs.csv", index=False)
    return frame


def means(answer):
    return {tuple(cell["axes"].values()): cell["metrics"]["acc"]["mean"] for cell in answer.json["cells"]}


def test_a_csv_file_gives_the_table_that_pandas_does_and_other_commands_take_it(runs, cli):
    before = Path("runs.csv").read_bytes()
    answer = cli("import", "runs.csv", *ARGUMENTS)
    assert means(answer) == pytest.approx(runs.groupby(["model", "lr"]).acc.mean().to_dict())
    assert answer.json["warnings"] == []
    assert [effect["verdict"] for effect in answer.json["effects"] if effect["axis"] == "model"] == ["better"]
    assert Path("runs.csv").read_bytes() == before

    assert cli("report", answer.dir).json["cells"] == answer.json["cells"]
    assert sorted(sweeper.load(answer.dir).trials.acc) == sorted(runs.acc)
    assert sweeper.load(answer.dir).complete
    runs.assign(acc=runs.acc + 0.1 + runs.index / 1e4).to_csv("later.csv", index=False)
    later = cli("import", "later.csv", *ARGUMENTS)
    assert cli("compare", answer.dir, later.dir).json["counts"] == {"better": 4}
    for name in ("methods.txt", "table.tex"):
        assert not any(word in (answer.dir / name).read_text() for word in ("tun", "search"))


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "decimal": ","},
        {"sep": "\t"},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"index": True},
        {"header": ["params.model", "params.lr", "params.seed", "metrics.acc"]},
    ],
)
def test_a_file_as_people_save_it_gives_the_same_sweep(runs, cli, options):
    clean = cli("import", "runs.csv", *ARGUMENTS)
    runs.to_csv("runs.csv", **{"index": False} | options)
    assert cli("import", "runs.csv", *ARGUMENTS).dir == clean.dir


def test_matching_seeds_are_paired_and_others_are_not(runs, cli):
    runs = runs[runs.lr == 0.01]
    small, big = (runs[runs.model == model].acc for model in runs.model.unique())
    runs.sample(frac=1, random_state=0).to_csv("runs.csv", index=False)
    (paired,) = cli("import", "runs.csv", "metric=acc", "axes=model", "seed=seed").json["comparisons"]
    assert (paired["low"], paired["high"]) == pytest.approx(stats.ttest_rel(small, big).confidence_interval())

    answer = cli("import", "runs.csv", "metric=acc", "axes=model")
    (unpaired,) = answer.json["comparisons"]
    welch = stats.ttest_ind(small, big, equal_var=False).confidence_interval()
    assert (unpaired["low"], unpaired["high"]) == pytest.approx(welch)
    assert "compared unpaired" in answer.json["warnings"][0]


def test_gaps_and_duplicates_are_named(cli):
    write("runs.csv", "model,lr,seed,acc\na,1,0,0.5\na,1,1,0.6\na,1,1,0.8\na,2,0,0.1\na,2,1,\nb,1,0,0.3\nb,1,1,0.4\n")
    answer = cli("import", "runs.csv", *ARGUMENTS)
    assert means(answer) == pytest.approx({("a", 1): 0.6, ("a", 2): 0.1, ("b", 1): 0.35})
    warnings = " ".join(answer.json["warnings"])
    for part in ("line 6", "model=a, lr=1, seed 1 (line 3, line 4)", "model=b, lr=2", "model=a, lr=2 lacks seed 1"):
        assert part in warnings


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (b"model,acc\na,0.5\n", "metric=ac axes=model", "Did you mean acc?"),
        (b"model,acc\na,high\n", "metric=acc axes=model", "line 2: acc is 'high'"),
        (b"model,acc\na,0,5\n", "metric=acc axes=model", "line 2 has 3 fields"),
        (b"model,acc,acc\na,1,2\n", "metric=acc axes=model", "two columns called acc"),
        (b"model,acc\n", "metric=acc axes=model", "holds no runs"),
        (b"model,acc\n\xe9,0.5\n", "metric=acc axes=model", "encoding="),
        ("model,acc\na,0.5\n".encode("utf-16-le"), "metric=acc axes=model", "encoding="),
        (b"model,acc\na,0.5\n", "metric=acc", "axes="),
        (b"model,acc\na,0.5\n", "metric=acc axes=model sed=1", "Did you mean seed?"),
        (b"model,acc\na,0.5\n", "metric=acc axes=model baseline=c", "baseline=c"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(cli, content, arguments, message):
    Path("runs.csv").write_bytes(content)
    assert message in cli("import", "runs.csv", *arguments.split(), expect=2).json["error"]
    assert not Path("sweeps").exists()


LOG_WITH_PLAIN_CALLS = """
import mlflow, pandas
mlflow.set_experiment("mine")
with mlflow.start_run(run_name="parent"):
    for row in pandas.read_csv("runs.csv").to_dict("records"):
        with mlflow.start_run(nested=True):
            acc = row.pop("acc")
            mlflow.log_params(row)
            mlflow.log_metric("acc", 0.1, step=0)
            mlflow.log_metric("acc", acc, step=1)
"""


@pytest.mark.integration
def test_an_mlflow_experiment_gives_the_same_table_and_is_left_as_it_was(runs, cli):
    assert "no MLflow database" in cli("import", "mlflow:mine", *ARGUMENTS, expect=2).text
    environment = os.environ | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    subprocess.run([sys.executable, "-c", LOG_WITH_PLAIN_CALLS], check=True, env=environment)
    before = Path("mlflow.db").read_bytes()
    answer = cli("import", "mlflow:mine", *ARGUMENTS)
    assert means(answer) == pytest.approx(runs.groupby(["model", "lr"]).acc.mean().to_dict())
    assert "run parent" in answer.json["warnings"][0]
    assert Path("mlflow.db").read_bytes() == before


def test_versions_that_are_equal_as_numbers_stay_apart_where_one_seed_has_both(cli):
    write("runs.csv", "v,seed,acc\n1.1,1,0.7\n1.10,1,0.9\n1.2,1,0.8")
    assert means(cli("import", "runs.csv", "metric=acc", "axes=[v]", "seed=seed")) == {
        ("1.1",): 0.7,
        ("1.10",): 0.9,
        ("1.2",): 0.8,
    }
    write("runs.csv", "v,seed,acc\n0.1,1,0.7\n0.10,2,0.9\n,1,0.5")
    answer = cli("import", "runs.csv", "metric=acc", "axes=[v]", "seed=seed")
    assert means(answer) == pytest.approx({(0.1,): 0.8, (None,): 0.5})
    assert "0.1 and 0.10 count as one number" in answer.text
    assert "v is blank in 1 run" in answer.text


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [("987,5", "1.234", "separators of thousands"), ("71.2%", "0.771", "all as fractions")],
)
def test_a_score_that_is_written_in_two_ways_is_refused(cli, one, other, cause):
    write("runs.csv", f"model;acc\na;{one}\nb;{other}")
    assert cause in cli("import", "runs.csv", "metric=acc", "axes=[model]", expect=2).text


def test_excels_line_for_the_delimiter_and_its_errors_are_read(cli):
    write("runs.csv", "sep=;\nmodel;acc\na;0,5\na;#DIV/0!\nb;0,75")
    answer = cli("import", "runs.csv", "metric=acc", "axes=[model]")
    assert means(answer) == {("a",): 0.5, ("b",): 0.75}
    assert "Left out 1 run" in answer.text
