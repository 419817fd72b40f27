"""`--estimate`: the time and memory that a sweep is predicted to take."""

import pytest

from sweeper.execution.estimate import estimate
from sweeper.execution.resources import Node, ResourceRequest
from sweeper.planning import dry_schedule, plan_sweep
from tests.conftest import calls, write

pytestmark = pytest.mark.integration

SQUARES = """
from sweeper import Checked, Objective

def estimate(params, trial):
    print(params["x"], file=open("calls.txt", "a"))
    return params["x"] ** 2, params["x"] ** 2

objective = Objective(dict, estimate=estimate, check=lambda params, context: Checked(params, cost=params["x"]))
"""


def test_the_estimate_adds_up_what_the_objective_predicts(launch):
    write(
        "timed.py",
        "from sweeper import Objective\nobjective = Objective(dict, estimate=lambda p, t: (p['x'], 2 * p['x']))\n",
    )
    found = launch("objective=timed.py:objective", "x=100,300", "seeds=2", "--dry-run", "--estimate").json["estimate"]
    assert (found["seconds_low"], found["seconds_high"]) == pytest.approx((800, 1600), abs=1)
    assert found["memory_gb"] > 0


def test_the_estimate_on_ray_adds_its_start_and_the_drivers_share_of_a_full_machine(launch, monkeypatch):
    write(
        "timed.py", "from sweeper import Objective\nobjective = Objective(dict, estimate=lambda p, t: (1000, 1000))\n"
    )
    monkeypatch.setattr("sweeper.execution.estimate._import_seconds", lambda: 5)
    for module in ("execution.estimate", "execution.resources"):
        monkeypatch.setattr(f"sweeper.{module}.this_machine", lambda: Node(2, 0, 8))

    def seconds(parallel):
        arguments = "runner=ray", "seeds=2", "resources.cpus=1", f"resources.parallel={parallel}"
        return launch("objective=timed.py:objective", *arguments, "--estimate").json["estimate"]["seconds_high"]

    assert (seconds(1), seconds(2)) == pytest.approx((40 + 2000, 40 + 1075), abs=1)


@pytest.mark.parametrize(
    ("most_timed", "timed", "seconds"), [(1, ["2"], [4, 6, 8]), (2, ["2", "2", "4", "4"], [4, 6, 16])]
)
def test_cells_that_are_not_timed_are_scaled_by_their_cost(most_timed, timed, seconds):
    write("squares.py", SQUARES)
    plan = plan_sweep(["objective=squares.py:objective", "x=2,3,4", "seeds=1", "runner=inline"])
    with plan.source.code.active():
        found = estimate(dry_schedule(plan, fresh=False), ResourceRequest(1, 0, 0), 1, most_timed=most_timed)
    assert calls() == timed
    assert [found.cells[cell][0] for cell in range(3)] == seconds


def test_an_objective_that_runs_too_long_has_no_upper_bound_and_one_that_fails_is_refused(launch, monkeypatch):
    monkeypatch.setattr("sweeper.execution.estimate.PATIENCE", 0.3)
    write("slow.py", "import time\ndef train(p, t):\n    time.sleep(600 / p['x'])\n")
    found = launch("objective=slow.py:train", "x=1", "seeds=1", "--estimate").json["estimate"]
    assert found["seconds_high"] is None
    assert found["memory_gb"] > 1
    refused = launch("objective=slow.py:train", "x=0", "--estimate", expect=2)
    assert "failed while it was timed: ZeroDivisionError" in refused.text
