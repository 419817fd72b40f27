import re
from types import SimpleNamespace

import pytest

from sweeper.planning import plan_sweep
from sweeper.records import Slot, TrialRow
from sweeper.report.progress import Progress
from sweeper.report.time_left import Pace
from tests.conftest import write


def pace_after(*trials):
    """Of one cell with 3 seeds and 6 search trials."""
    pace = Pace(SimpleNamespace(cells=[SimpleNamespace(cost=7.0, tuned_on=0)], first_seeds=3, planned=9))
    for role, state, seconds, reused in trials:
        pace.add(TrialRow(Slot(0, role, 0), "", 0, {}, state, reused, {}, "", 0.0, seconds, 0, None))
    return pace


def test_final_trials_are_not_expected_to_be_as_short_as_pruned_ones():
    pace = pace_after(("search", "complete", 60, False), *[("search", "pruned", 2, False)] * 5)
    assert pace.seconds_left(elapsed=70, running=1) == pytest.approx(3 * 60)


def test_trials_side_by_side_share_the_time():
    """Two workers have finished two trials of 10 s and half of a third."""
    pace = pace_after(*[("search", "complete", 10, False)] * 2)
    assert pace.seconds_left(elapsed=12.5, running=2) == pytest.approx(6.5 * 10 / 2)


def test_cheap_cells_are_not_expected_to_take_as_long_as_the_dear_ones_before_them():
    """Three layers took 30 s; two more seeds of them and three seeds of one layer are left."""
    write(
        "deep.py",
        """
        from sweeper import Checked
        from sweeper import Objective
        deep = Objective(lambda p, trial: {"score": 1}, check=lambda p, context: Checked(p, cost=p["layers"]))
        """,
    )
    pace = Pace(plan_sweep(["objective=deep.py:deep", "layers=1,3", "seeds=3"]).manifest)
    pace.add(TrialRow(Slot(1, "final", 0), "", 0, {}, "complete", False, {}, "", 0.0, 30, 0, None))
    assert pace.seconds_left(elapsed=30, running=1) == pytest.approx(2 * 30 + 3 * 10)


def test_reused_trials_say_nothing_of_the_pace():
    assert pace_after(("final", "complete", 60, True)).seconds_left(elapsed=5, running=1) is None


@pytest.mark.parametrize(("seconds_apart", "lines"), [(1, 1), (25, 3)])
def test_a_long_trial_shows_a_line_a_minute(launch, monkeypatch, seconds_apart, lines):
    """Six reports, on a clock that the trial moves: at 25 s apart, lines are due at 0, 75 and 150 s."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("sweeper.report.progress.time", clock)
    write(
        "long.py",
        """
        import sys
        def train(params, trial):
            for step in range(6):
                sys.modules["sweeper.report.progress"].time.now += params["apart"]
                trial.report(step, {"score": step})
            return {"score": 6}
        """,
    )
    answer = launch("objective=long.py:train", f"apart={seconds_apart}", "seeds=1")
    assert answer.text.count("0/1 done, 1 running") == lines


def test_trials_that_report_nothing_still_show_a_true_line_a_minute(toy, monkeypatch, capsys):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("sweeper.report.progress.time", clock)
    plan, progress = plan_sweep([toy]), Progress(animated=False)
    progress.planned(plan.manifest, plan.folder)
    for seed in (0, 1):
        progress.started(Slot(0, "final", seed), {}, seed)
    for _ in range(130):
        clock.now += 1
        progress.waiting()
    assert re.findall(r"(\d) running", capsys.readouterr().err) == ["1", "2", "2", "2"]  # at 0, 5, 66 and 127 s
