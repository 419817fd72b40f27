"""The progress lines, and the estimate of the time left."""

import re
from types import SimpleNamespace

import pytest

from sweeper.planning import plan_sweep
from sweeper.records import Slot, TrialRow
from sweeper.report.progress import Progress
from sweeper.report.tables import duration
from sweeper.report.time_left import TimeEstimator
from tests.conftest import write


def ended_trial(role, state, seconds, reused=False, cell=0):
    """Return the row of a trial that has ended."""
    return TrialRow(Slot(cell, role, 0), "", 0, {}, state, reused, {}, "", 0.0, seconds, 0, None)


def estimator_after(trials):
    """Return the time estimator of one cell with 3 seeds and 6 search trials, after `trials` have ended."""
    manifest = SimpleNamespace(cells=[SimpleNamespace(cost=7.0, tuned_on=0)], first_seeds=3, planned=9)
    estimator = TimeEstimator(manifest)
    for trial in trials:
        estimator.add(trial)
    return estimator


@pytest.fixture
def clock(monkeypatch):
    """Replace the clock of the progress lines with one that moves only when its `now` is changed."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("sweeper.report.progress.time", clock)
    return clock


def test_final_trials_are_not_expected_to_be_as_short_as_pruned_ones():
    estimator = estimator_after([ended_trial("search", "complete", 60)] + [ended_trial("search", "pruned", 2)] * 5)
    assert estimator.seconds_left(elapsed=70, running=1) == pytest.approx(3 * 60)


def test_trials_side_by_side_share_the_time():
    """Two workers have finished two trials of 10 s and half of a third."""
    estimator = estimator_after([ended_trial("search", "complete", 10)] * 2)
    assert estimator.seconds_left(elapsed=12.5, running=2) == pytest.approx(6.5 * 10 / 2)


def test_cheap_cells_are_not_expected_to_take_as_long_as_the_costly_ones_before_them():
    """Three layers took 30 s; two more seeds of them and three seeds of one layer are left."""
    write(
        "deep.py",
        """
        from sweeper import Checked, Objective

        def check(params, context):
            return Checked(params, cost=params["layers"])

        deep = Objective(lambda params, trial: {"score": 1}, check=check)
        """,
    )
    estimator = TimeEstimator(plan_sweep(["objective=deep.py:deep", "layers=1,3", "seeds=3"]).manifest)
    estimator.add(ended_trial("final", "complete", 30, cell=1))
    assert estimator.seconds_left(elapsed=30, running=1) == pytest.approx(2 * 30 + 3 * 10)


def test_reused_trials_give_no_estimate():
    estimator = estimator_after([ended_trial("final", "complete", 60, reused=True)])
    assert estimator.seconds_left(elapsed=5, running=1) is None


@pytest.mark.parametrize(("seconds_apart", "lines"), [(1, 1), (25, 3)])
def test_a_long_trial_shows_a_line_a_minute(launch, clock, monkeypatch, seconds_apart, lines):
    """The clock moves with each of six reports. At 25 s apart, lines are due at 0, 75 and 150 s."""
    take_reports = Progress.reported

    def take_reports_slowly(progress, slot, points):
        for point in points:
            clock.now += seconds_apart
            take_reports(progress, slot, [point])

    monkeypatch.setattr(Progress, "reported", take_reports_slowly)
    write(
        "long.py",
        """
        def train(params, trial):
            for step in range(6):
                trial.report(step, {"score": step})
            return {"score": 6}
        """,
    )
    answer = launch("objective=long.py:train", "seeds=1")
    assert answer.text.count("0/1 done, 1 running") == lines


def test_trials_that_report_nothing_still_show_a_true_line_a_minute(toy, clock, capsys):
    plan = plan_sweep([toy])
    progress = Progress(animated=False)
    progress.planned(plan.manifest, plan.folder)
    for seed in (0, 1):
        progress.started(Slot(0, "final", seed), {}, seed)
    for _ in range(130):
        clock.now += 1
        progress.waiting()
    # The lines come at 0, 30 and 91 s.
    assert re.findall(r"(\d) running", capsys.readouterr().err) == ["1", "2", "2"]


@pytest.mark.parametrize(
    ("seconds", "text"), [(99, "99 s"), (600, "10 min"), (72 * 3600, "72.0 h"), (12 * 24 * 3600, "12 days")]
)
def test_a_duration_is_written_in_a_unit_that_suits_it(seconds, text):
    assert duration(seconds) == text
