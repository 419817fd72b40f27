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


def test_ranges():
    ranges = "a: {min: 1, max: 4}, b: {min: 0, max: 1, distribution: uniform}, d: {values: [x, y]}, "
    ranges += (
        "c: {distribution: log_uniform_values, min: 1e-4, max: 1}, e: {distribution: q_uniform, min: 0, max: 1, q: 0.5}"
    )
    write("w.yaml", HEAD + f"method: bayes\nrun_cap: 7\nearly_terminate: {{type: hyperband}}\nparameters: {{{ranges}}}")
    plan = plan_sweep(["ablation=w.yaml"])
    assert repr({name: (one.ends, one.log) for name, one in plan.cells[0].fitted.dimensions.items()}) == repr(
        {"a": ([1, 4], False), "b": ([0.0, 1.0], False), "c": ([1e-4, 1.0], True), "d": (["x", "y"], False)}
        | {"e": ([0.0, 0.5, 1.0], False)}
    )
    assert (plan.spec.search.trials, plan.spec.search.pruner, plan.spec.metric.mode) == (7, "hyperband", "min")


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
