"""Run one sweep from its settings to its verdicts, with no disk and no Ray."""

from collections.abc import Callable
from typing import Any

from sweeper.execution.running import RunningTrial
from sweeper.planning import plan_sweep
from sweeper.records import Listener, TrialResult, TrialRow, TrialSpec
from sweeper.search.memory import InMemoryLedger
from sweeper.search.schedule import Schedule
from sweeper.search.verdicts import Verdicts
from sweeper.trial import Params, Stop, Trial

Train = Callable[[Params, Trial], dict[str, float]]

Case = Callable[[int], dict[str, float]]
"""A case takes a number of sweeps to simulate, and returns named figures."""


class SimulatedSweep(Listener):
    """Run a whole sweep of `train` in this process, and keep its `trials` and `verdicts`.

    `settings` are those of an ablation file. Give each sweep a parameter of its own, or all will search alike.
    """

    def __init__(self, train: Train, **settings: Any) -> None:
        self.trials: list[TrialRow] = []
        plan = plan_sweep([], settings, lambda params, trial: None)
        schedule = Schedule(plan, InMemoryLedger(), [self])
        while spec := schedule.next():
            schedule.finish(spec.slot, _run_trial(train, spec))
        self.verdicts = Verdicts(plan.manifest, self.trials)

    def settled(self, trial: TrialRow, result: TrialResult, params: Any) -> None:
        """Keep the row of a trial that has ended."""
        self.trials.append(trial)


def _run_trial(train: Train, spec: TrialSpec) -> TrialResult:
    """Call `train` for one trial, and return its result."""
    trial = RunningTrial(spec)
    try:
        return TrialResult("complete", train(Params(spec.params), trial), trial.curve)
    except Stop:
        return TrialResult("pruned", {}, trial.curve)
