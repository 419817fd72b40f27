"""Launching a Weights & Biases sweep file."""

import sys

import pytest

import sweeper
from sweeper.planning import plan_sweep
from tests.conftest import write

HEAD = "program: train.py\nmetric: {name: val_loss}\n"


@pytest.fixture(autouse=True)
def script():
    write(
        "train.py",
        """
        import sys, wandb
        with wandb.init(project="x", config={"lr": 9, "width": 5}) as run:
            assert f"--lr={wandb.config.lr}" in sys.argv
            for epoch in range(3):
                wandb.log({"epoch": epoch, "val_loss": run.config["lr"] * wandb.config.width * run.config.opt["gain"]})
        """,
    )


def test_a_grid_launches_as_it_is(launch):
    write("w.yaml", HEAD + "method: grid\nparameters: {lr: {values: [1, 2]}, opt: {parameters: {gain: {value: 3}}}}")
    answer = launch("ablation=w.yaml", "seeds=1")
    assert sweeper.load().cells.val_loss.tolist() == [15, 30]
    assert launch(f"ablation={answer.dir}").counts == (0, 2)


def plan_with(parameters, method="random", more=""):
    write("w.yaml", f"{HEAD}method: {method}\n{more}\nparameters: {{{parameters}}}")
    return plan_sweep(["ablation=w.yaml"])


def test_ranges():
    parameters = [
        "a: {min: 1, max: 4}",
        "b: {min: 0, max: 1, distribution: uniform}",
        "c: {distribution: log_uniform_values, min: 1e-4, max: 1}",
        "d: {values: [x, y]}",
        "e: {distribution: q_uniform, min: 0, max: 1, q: 0.5}",
    ]
    plan = plan_with(", ".join(parameters), "bayes", "run_cap: 7\nearly_terminate: {type: hyperband}")
    found = {name: (dimension.ends, dimension.log) for name, dimension in plan.cells[0].space.dimensions.items()}
    expected = {
        "a": ([1, 4], False),
        "b": ([0.0, 1.0], False),
        "c": ([1e-4, 1.0], True),
        "d": (["x", "y"], False),
        "e": ([0.0, 0.5, 1.0], False),
    }
    assert repr(found) == repr(expected)  # `==` would take 1 for 1.0.
    assert (plan.spec.search.budget, plan.spec.search.pruner, plan.spec.metric.mode) == (7, "hyperband", "min")


@pytest.mark.parametrize(("low", "high"), [(0.001, 1000.0), (0.001, 0.1), (16, 256), (-1000, 0)])
def test_values_given_to_log_uniform_are_refused(low, high):
    with pytest.raises(sweeper.Refusal, match=r"log_uniform takes exponents.*use log_uniform_values"):
        plan_with(f"a: {{distribution: log_uniform, min: {low}, max: {high}}}")


def test_log_uniform_takes_exponents_and_warns_of_those_that_may_be_values():
    plan = plan_with("a: {distribution: log_uniform, min: -9.2103, max: 0}")
    assert plan.cells[0].space.dimensions["a"].ends == pytest.approx([1e-4, 1], rel=1e-3)
    assert plan.manifest.warnings == []
    (warning,) = plan_with("a: {distribution: log_uniform, min: 1, max: 10}").manifest.warnings
    assert "2.718 to 2.203e+04" in warning


@pytest.mark.parametrize(
    ("method", "given"),
    [
        ("random", "distribution: q_uniform, min: 0, max: 1, q: 0"),
        ("random", "distribution: q_uniform, min: 0, max: 1, q: 1e-12"),
        ("random", "distribution: int_uniform, min: 0, max: .inf"),
        ("random", "distribution: log_uniform, min: .nan, max: 1"),
        ("grid", "min: 0, max: 1000000000000"),
    ],
)
def test_a_range_that_cannot_be_computed_is_refused_by_name(method, given):
    with pytest.raises(sweeper.Refusal, match=r"parameters\.a"):
        plan_with(f"a: {{{given}}}", method)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("method: grid\nparameters: {a: {min: 0.1, max: 0.2}}", "parameters.a.min"),
        ("method: grid\nparameters: {a: {value: 1}}\ncontroller: {type: local}", "controller"),
        ("method: grid\nparameters: {a: {value: 1}}\ncommand:\n- ${program}\n- ${args_json}", "command: ${args_json}"),
    ],
)
def test_what_has_no_equivalent_is_named(launch, text, key):
    write("w.yaml", HEAD + text)
    assert f"The W&B key {key} has no equivalent" in launch("ablation=w.yaml", expect=2).text


@pytest.mark.parametrize(
    ("given", "ends", "is_log"),
    [
        ("distribution: categorical, values: [1, 2, 3], probabilities: [0.5, 0, 0.5]", [1, 3], False),
        ("distribution: q_log_uniform_values, min: 32, max: 64, q: 8", [32, 40, 48, 56, 64], False),
        ("distribution: q_log_uniform_values, min: 2, max: 500", [2, 500], True),
        ("distribution: q_log_uniform, min: 0, max: 1.3863, q: 2", [0, 2, 4], False),
        ("distribution: inv_log_uniform, min: 0, max: 4.6052", [0.01, 1], True),
        ("distribution: inv_log_uniform_values, min: 0.01, max: 1", [0.01, 1], True),
        ("distribution: normal, mu: 10, sigma: 2", [6.080, 13.920], False),
        ("distribution: q_normal, mu: 10, sigma: 2, q: 2", [6, 8, 10, 12, 14], False),
        ("distribution: log_normal", [0.14086, 7.0991], True),
        ("distribution: q_log_normal, mu: 3, sigma: 0.5", [8, 54], True),
        ("distribution: beta, a: 2, b: 1", [0.025**0.5, 0.975**0.5], False),
        ("distribution: q_beta, q: 0.5", [0, 0.5, 1], False),
    ],
)
def test_every_distribution_is_taken(given, ends, is_log):
    dimension = plan_with(f"a: {{{given}}}").cells[0].space.dimensions["a"]
    assert (dimension.ends, dimension.log) == (pytest.approx(ends, rel=1e-3), is_log)


@pytest.mark.parametrize("method", ["grid", "bayes"])
def test_a_seed_parameter_means_seeds(method):
    plan = plan_with("lr: {values: [1, 2]}, seed: {values: [3, 4, 5]}", method)
    assert list(plan.seeds) == [3, 4, 5]
    assert "seed" not in {*plan.spec.grid, *plan.spec.search.space}
    assert plan.source.command.line(plan.cells[0].base.params, 4, "")[2:] in (
        ["--seed=4", "--lr=1"],
        ["--lr=1", "--seed=4"],
    )


def test_the_real_library_runs_offline_with_tables_and_artifacts(launch):
    pytest.importorskip("wandb")
    write(
        "train.py",
        """
        import wandb
        run = wandb.init(project="x", config={"lr": 9})
        lr = run.config.as_dict()["lr"]
        for epoch in range(3):
            run.log({"val_loss": lr / (1 + epoch), "table": wandb.Table(columns=["a"], data=[[1]]), "a": "x" * 20000})
        open("model.bin", "w").write("weights")
        artifact = wandb.Artifact("model", "model")
        artifact.add_file("model.bin")
        run.log_artifact(artifact)
        run.summary["test_loss"] = 7
        """,
    )
    write("w.yaml", HEAD + f"method: grid\ncommand: ['{sys.executable}', train.py]\nparameters: {{lr: {{value: 6}}}}")
    (cell,) = launch("ablation=w.yaml", "seeds=1").json["cells"]
    assert {name: score["mean"] for name, score in cell["metrics"].items()} == {"val_loss": 2, "test_loss": 7}
    assert sweeper.load().trials.steps_reported.tolist() == [3]


def test_a_script_runs_where_the_library_is_not_installed(launch):
    write(
        "w.yaml",
        HEAD + "method: grid\ncommand: [python, -S, train.py, '${args}']\n"
        "parameters: {lr: {value: 2}, opt.gain: {value: 3}}",
    )
    assert launch("ablation=w.yaml", "seeds=1").json["cells"][0]["metrics"]["val_loss"]["mean"] == 30


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("parameters: {seed: {values: [1, 2, 3]}, data.seed: {values: [7, 8]}}", "both mean seeds"),
        ("parameters: {lr: {values: [1]}}\ncommand: [python, train.py, '${args}', '--', a.csv]", "always come last"),
    ],
)
def test_what_would_run_with_another_meaning_is_refused(launch, rest, cause):
    write("w.yaml", f"{HEAD}method: grid\n{rest}")
    assert cause in launch("ablation=w.yaml", expect=2).text
