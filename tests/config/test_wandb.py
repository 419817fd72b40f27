"""Launching a Weights & Biases sweep file."""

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
    assert sweeper.load().cells[["val_loss", "mark"]].to_numpy().tolist() == [[15, "best"], [30, "tied"]]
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
        ("method: random\nparameters: {a: {distribution: normal}}", "parameters.a.distribution=normal"),
        ("method: random\nparameters: {a: {values: [1, 2], probabilities: [0.1, 0.9]}}", "parameters.a.probabilities"),
        ("method: grid\nparameters: {a: {min: 0.1, max: 0.2}}", "parameters.a.min"),
        ("method: grid\nparameters: {a: {value: 1}}\ncontroller: {type: local}", "controller"),
        ("method: grid\nparameters: {a: {value: 1}}\ncommand:\n- ${program}\n- ${args_json}", "command: ${args_json}"),
    ],
)
def test_what_has_no_equivalent_is_named(launch, text, key):
    write("w.yaml", HEAD + text)
    assert f"The W&B key {key} has no equivalent" in launch("ablation=w.yaml", expect=2).text
