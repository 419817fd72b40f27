"""One call of the objective: what its end means, and what becomes of its checkpoints."""

import errno
import sys

import pytest

import sweeper
from sweeper import codec
from sweeper.execution.running import execute, send_nowhere
from sweeper.records import Slot, TrialSpec
from sweeper.trial import Objective, Stop
from tests.conftest import write


def spec_with(**fields):
    """Return the spec of a search trial."""
    return TrialSpec(Slot(0, "search", 0), 0, {}, "key", "key", None, {}, {}, {}, metric="score", **fields)


@pytest.mark.parametrize(
    ("after_pause", "state", "metrics"),
    [
        (lambda: {"score": 2}, "pruned", {"score": 2}),
        (lambda: None, "pruned", {}),
        (lambda: sys.exit(0), "pruned", {}),
        (lambda: sys.exit(1), "failed", {}),
        (lambda: {}["no such score"], "failed", {}),
        (lambda: {"score": "high"}, "failed", {}),
    ],
)
def test_a_crash_after_a_pause_is_a_failure(after_pause, state, metrics):
    def train(params, trial):
        try:
            trial.report(0, {"score": 1})
        except Stop:
            return after_pause()

    result = execute(Objective(train), spec_with(pause_at=1), send_nowhere, {})
    assert (result.state, result.metrics, bool(result.error)) == (state, metrics, state == "failed")


def test_an_evaluation_that_crashes_after_its_fit_was_paused_is_a_failure():
    def fit(params, trial):
        with pytest.raises(Stop):
            trial.report(0, {"score": 1})

    objective = Objective(fit=fit, evaluate=lambda *_: 1 / 0)
    assert "ZeroDivisionError" in execute(objective, spec_with(pause_at=1), send_nowhere, {}).error


def test_a_trial_goes_on_without_its_checkpoint_if_the_disk_is_full(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(codec, "write", fail)
    messages = []
    objective = Objective(lambda params, trial: trial.save(1) or {"score": 1})
    assert execute(objective, spec_with(), lambda *message: messages.append(message), {}).state == "complete"
    assert [(kind, "No space left" in text) for kind, text in messages] == [("warning", True)]


def test_a_damaged_checkpoint_is_named_and_its_trial_starts_over(launch, here):
    write(
        "saving.py",
        """
        import os

        def train(params, trial):
            restored = trial.restore()
            trial.save(5)
            assert not os.path.exists("crash")
            return {"score": restored or 0}
        """,
    )
    crash = write("crash", "")
    launch("objective=saving.py:train", "seeds=2", expect=1)
    crash.unlink()
    checkpoint = next(here.glob("sweeps/ledger/0/checkpoints/*"))
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    answer = launch("objective=saving.py:train", "seeds=2")
    assert f"{checkpoint.name} is damaged" in answer.text
    assert answer.json["cells"][0]["metrics"]["score"]["mean"] == 2.5


KEEPS_A_FOLDER = """
import os, signal
from sweeper.objectives.inputs import InputChanged

def train(params, trial):
    had_folder = trial.folder.exists()
    (trial.folder / "out").mkdir(parents=True, exist_ok=True)
    (trial.folder / "out/model.txt").write_text(params["kind"])
    if params["kind"] == "dies" and not had_folder:
        os.kill(os.getpid(), signal.SIGKILL)
    if params["kind"] == "meddles":
        raise InputChanged("data.csv has changed.")
    assert params["kind"] != "fails"
    return {"score": had_folder}
"""


def test_a_trials_folder_survives_its_death_and_becomes_its_attachments(launch, here):
    write("keeps.py", KEEPS_A_FOLDER)
    results = sweeper.load(launch("objective=keeps.py:train", "kind=plain,dies,fails", "seeds=1", expect=1).dir)
    assert results.trials.score.tolist()[:2] == [0, 1]
    assert [results.attachment(row, "out/model.txt").read_text() for row in (0, 1)] == ["plain", "dies"]
    assert not list(here.glob("sweeps/ledger/0/folders/*"))


def test_a_trial_that_finds_an_input_changed_stops_the_sweep_and_leaves_nothing(launch, here):
    write("keeps.py", KEEPS_A_FOLDER)
    answer = launch("objective=keeps.py:train", "kind=meddles", "seeds=3", expect=1)
    assert ("data.csv has changed." in answer.text, answer.counts) == (True, (0, 0))
    assert not list(here.glob("sweeps/ledger/0/folders/*"))


def test_curves_are_replaced_by_name_without_a_pause():
    def train(params, trial):
        trial.report(0, {"score": 1, "loss": 9})
        trial.replace_curves([(step, {"score": step}) for step in (5, 6, 7)])
        return {"score": 7}

    result = execute(Objective(train), spec_with(pause_at=2), send_nowhere, {})
    assert result.state == "complete"
    assert [point[:2] for point in result.curve] == [(0, {"loss": 9}), *((n, {"score": n}) for n in (5, 6, 7))]
