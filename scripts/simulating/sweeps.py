"""One sweep, from its settings to its verdicts, with no disk and no Ray."""

from collections.abc import Callable
from typing import Any

from sweeper.execution.running import Running
from sweeper.planning import plan_sweep
from sweeper.records import Listener, TrialResult, TrialRow, TrialSpec
from sweeper.search.memory import InMemory
from sweeper.search.schedule import Schedule
from sweeper.search.verdicts import Verdicts
from sweeper.trial import Params, Stop, Trial

Train = Callable[[Params, Trial], dict[str, float]]


class Swept(Listener):
    def __init__(self, train: Train, **settings: Any) -> None:
        """`settings` are an ablation file's. Give each sweep a parameter of its own, or all will search alike."""
        self.trials: list[TrialRow] = []
        plan = plan_sweep([], settings, lambda params, trial: None)
        schedule = Schedule(plan, InMemory(), [self])
        while spec := schedule.next():
            schedule.finish(spec.slot, _run(train, spec))
        self.verdicts = Verdicts(plan.manifest, self.trials)

    def settled(self, trial: TrialRow, result: TrialResult, params: Any) -> None:
        self.trials.append(trial)


def _run(train: Train, spec: TrialSpec) -> TrialResult:
    trial = Running(spec)
    try:
        return TrialResult("complete", train(Params(spec.params), trial), trial.curve)
    except Stop:
        return TrialResult("pruned", {}, trial.curve)
