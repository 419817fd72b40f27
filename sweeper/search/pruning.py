"""Pruning as a pure function of a trial's curve and of its study's earlier trials.

A worker can therefore decide alone, and replaying a stored curve gives the verdict that running it would have.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sweeper.direction import Direction
from sweeper.records import Point, State

if TYPE_CHECKING:
    import optuna


@dataclass(frozen=True)
class Observed:
    """A settled search trial, as Optuna needs it."""

    state: State
    value: float | None = None
    curve: dict[int, float] = field(default_factory=dict)
    rungs: dict[str, Any] = field(default_factory=dict)

    def frozen(self, **suggested: Any) -> "optuna.trial.FrozenTrial":
        from optuna.trial import TrialState, create_trial

        state = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}[self.state]
        return create_trial(
            state=state, value=self.value, intermediate_values=self.curve, system_attrs=self.rungs, **suggested
        )


def new_study(name: str, direction: Direction, **options: Any) -> "optuna.Study":
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(study_name=name, direction="maximize" if direction.sign > 0 else "minimize", **options)


@dataclass
class Pruner:
    study: str
    kind: str
    metric: str
    direction: Direction
    number: int
    history: list[Observed]
    warmup: int = 0
    """How many of a trial's reports cannot prune it. Optuna's own warm-up counts in the objective's unit of steps."""
    brackets: int | None = None
    """The reports that Hyperband's brackets span; it then counts reports, not steps."""
    _trial: "optuna.Trial | None" = None

    def _start(self) -> "optuna.Trial":
        import optuna

        pruner = (
            optuna.pruners.MedianPruner(n_startup_trials=1)
            if self.kind == "median"
            else optuna.pruners.HyperbandPruner(max_resource=self.brackets or "auto")
        )
        study = new_study(self.study, self.direction, pruner=pruner, sampler=optuna.samplers.RandomSampler(0))
        unseen = [Observed("failed")] * (self.number - len(self.history))  # Hyperband's bracket goes by trial number
        study.add_trials([seen.frozen() for seen in self.history + unseen])
        self._steps: set[int] = set()
        return study.ask()

    def prunes(self, point: Point) -> bool:
        value = point.metrics.get(self.metric)
        if value is None or not math.isfinite(value):
            return False
        self._trial = self._trial or self._start()
        if point.step in self._steps:
            return False
        self._steps.add(point.step)
        self._trial.report(value, len(self._steps) if self.brackets else point.step)
        return len(self._steps) > self.warmup and self._trial.should_prune()

    def replay(self, curve: Iterable[Point]) -> tuple[int | None, dict[str, Any]]:
        """How many points the trial gets before it is pruned (None: all), and the Hyperband rungs it reached."""
        cut = next((count for count, point in enumerate(curve, 1) if self.prunes(point)), None)
        attributes = self._trial.study.get_trials(deepcopy=False)[-1].system_attrs if self._trial else {}
        return cut, {name: value for name, value in attributes.items() if name.startswith("completed_rung")}
