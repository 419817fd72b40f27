"""One call of the objective: what its end means, and what becomes of its checkpoints."""

import errno
import sys

import pytest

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
