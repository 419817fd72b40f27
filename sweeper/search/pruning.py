"""Pruning as a pure function of a trial's curve and of its study's earlier trials.

A worker can therefore decide alone, and replaying a stored curve gives the decision that running it would have.
Optuna is imported inside functions, since a sweep without a search does not need it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from sweeper.direction import Direction
from sweeper.records import Point, State

if TYPE_CHECKING:
    import optuna


@dataclass(frozen=True)
class Observation:
    """What Optuna needs to know of a search trial that has ended."""

    state: State
    value: float | None = None
    """This is the score of a completed trial."""
    curve: dict[int, float] = field(default_factory=dict)
    rungs: dict[str, Any] = field(default_factory=dict)
    """These are the system attributes in which Hyperband notes the rungs that the trial reached."""

    def frozen(self, **suggested: Any) -> "optuna.trial.FrozenTrial":
        """Return the trial in Optuna's form. `suggested` may give its `params` and `distributions`."""
        from optuna.trial import TrialState, create_trial

        state = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}[self.state]
        return create_trial(
            state=state, value=self.value, intermediate_values=self.curve, system_attrs=self.rungs, **suggested
        )


class Replay(NamedTuple):
    """What a pruner makes of a stored curve."""

    pruned_after: int | None
    """The trial is pruned after this many points. This is None if it runs to its end."""
    rungs: dict[str, Any]


def new_study(name: str, direction: Direction, **options: Any) -> "optuna.Study":
    """Create an Optuna study that logs nothing but errors. `options` go to `optuna.create_study`."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(study_name=name, direction="maximize" if direction.sign > 0 else "minimize", **options)


@dataclass
class Pruner:
    """Decide, report by report, whether to prune one trial. It is sent to the worker with the trial."""

    study_name: str
    kind: str
    """This is `median` or `hyperband`."""
    metric: str
    direction: Direction
    trial_number: int
    history: list[Observation]
    """These are the study's first trials, which this one is judged against."""
    warmup: int = 0
    """This many reports cannot prune the trial. Optuna's own warm-up would count in the objective's unit of steps."""
    brackets: int | None = None
    """Hyperband's brackets span this many reports, and Optuna is then told report numbers in place of steps.

    It is None for the median pruner, and for `search.max_resource=auto`, which leaves the brackets to Optuna.
    """
    _trial: "optuna.Trial | None" = field(default=None, init=False)
    _reported_steps: set[int] = field(default_factory=set, init=False)

    def prunes(self, point: Point) -> bool:
        """Take the trial's next report, and return whether the trial should stop."""
        value = point.metrics.get(self.metric)
        if value is None or not math.isfinite(value):
            return False
        if self._trial is None:
            self._trial = self._start_trial()
            self._reported_steps = set()  # Each attempt gets a shallow copy of the pruner, and must not share this.
        if point.step in self._reported_steps:
            return False
        self._reported_steps.add(point.step)
        reports = len(self._reported_steps)
        self._trial.report(value, reports if self.brackets else point.step)
        return reports > self.warmup and self._trial.should_prune()

    def replay(self, curve: Iterable[Point]) -> Replay:
        """Take the points of a stored curve in turn, until one prunes the trial."""
        for count, point in enumerate(curve, start=1):
            if self.prunes(point):
                return Replay(count, self._rungs_reached())
        return Replay(None, self._rungs_reached())

    def _start_trial(self) -> "optuna.Trial":
        """Rebuild the study from `history`, and start this trial in it."""
        import optuna

        pruner: optuna.pruners.BasePruner
        if self.kind == "median":
            pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
        else:
            pruner = optuna.pruners.HyperbandPruner(max_resource=self.brackets or "auto")
        study = new_study(self.study_name, self.direction, pruner=pruner, sampler=optuna.samplers.RandomSampler(0))
        # Hyperband picks a bracket by the trial's number, so failed trials stand in for those that it may not see.
        placeholders = [Observation("failed")] * (self.trial_number - len(self.history))
        study.add_trials([observation.frozen() for observation in self.history + placeholders])
        return study.ask()

    def _rungs_reached(self) -> dict[str, Any]:
        """Return the attributes in which Hyperband has noted this trial's rungs."""
        if self._trial is None:
            return {}
        attributes = self._trial.study.get_trials(deepcopy=False)[-1].system_attrs
        return {name: value for name, value in attributes.items() if name.startswith("completed_rung")}
