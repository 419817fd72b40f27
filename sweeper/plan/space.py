"""A search space as it applies to one cell, and the plan of the study that searches it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sweeper import storage
from sweeper.config.spec import Dimension, Search, Spec
from sweeper.direction import Direction
from sweeper.plan.grid import matches
from sweeper.plan.keys import Configuration
from sweeper.plan.rounds import round_costs, rungs

# All of a study's trials share one seed, which no final trial has: a repeated suggestion is then the same trial.
SEARCH_SEED = 2_000_000_000
# A training is assumed to make this many reports if its objective does not say.
USUAL_REPORTS = 27


@dataclass(frozen=True)
class CellSpace:
    """The part of a search space that has an effect on one cell."""

    base: Configuration
    """This is the cell before the search changes anything."""
    dimensions: dict[str, Dimension]
    configured: dict[str, Any]
    """These are the cell's own values for the dimensions, which the search tries first."""
    probes: list[str]
    """These are the identities at the space's ends. They tell cells apart that agree only at their own values."""
    after_fit: frozenset[str] = frozenset()
    """Only `evaluate` reads these dimensions, so a curve from `fit` says nothing about them."""
    branches: dict[str, list[Dimension]] = field(default_factory=dict)
    """These are the alternatives of each dimension whose `when` names others. It comes after those that it names."""

    def active(self, name: str, values: Mapping[str, Any]) -> Dimension | None:
        """Return the alternative of a dimension that applies beside these values of the others, if any does."""
        if name not in self.branches:
            return self.dimensions[name].model_copy(update={"when": {}})
        choices = {other: dimension.choices or [] for other, dimension in self.dimensions.items()}
        for option in self.branches[name]:
            if matches(option.when, values, choices):
                return option
        return None

    def completed(self, *preferred: Mapping[str, Any]) -> dict[str, Any]:
        """Return a whole point of the space. Each dimension takes the first of the `preferred` values that it holds."""
        unconditional = [name for name in self.dimensions if name not in self.branches]
        values: dict[str, Any] = {}
        for name in (*unconditional, *self.branches):
            dimension = self.active(name, values)
            if dimension is None:
                continue
            held = [point[name] for point in preferred if name in point and dimension.holds(point[name])]
            values[name] = held[0] if held else dimension.nearest(self.configured.get(name))
        return values

    def restored(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return values that were read from JSON as the choices that they were, with tuples and integer keys."""
        restored = dict(values)
        for name, value in values.items():
            if not isinstance(value, list | dict):
                continue
            dimension = self.active(name, values)
            if dimension and dimension.choices:
                originals = [choice for choice in dimension.choices if json.loads(json.dumps(choice)) == value]
                restored[name] = originals[0] if originals else value
        return restored


@dataclass(frozen=True)
class StudyPlan:
    """What one study searches, and how."""

    key: str
    """The ledger has the study under this key. It leaves out the size, so a longer search continues a shorter one."""
    seed: str
    """This seeds the sampler. It leaves out the pruner, so turning one on keeps the first suggestions."""
    cell: int
    """The study's trials run on the cell with this index."""
    given: dict[str, Any]
    space: CellSpace
    search: Search
    metric: str
    direction: Direction
    brackets: int | None = None
    """Hyperband's brackets span this many reports. None takes that from the first trial that completes."""

    @classmethod
    def of(cls, cell: int, given: dict[str, Any], fitted: CellSpace, spec: Spec, pauses: bool) -> "StudyPlan":
        """Plan the study of one cell. `pauses` says that the objective can evaluate a paused training."""
        search = spec.search
        if not _may_prune(search, fitted, pauses):
            search = search.model_copy(update={"pruner": "none"})
        brackets = None
        if search.pruner == "hyperband" and search.max_resource != "auto":
            brackets = max(1, fitted.base.checked.reports or USUAL_REPORTS)
        metric = str(spec.metric.name)
        direction = Direction(spec.metric.mode or "max")

        pruning: Any = search.pruner
        if search.warmup and search.pruner != "none":
            pruning = [pruning, search.warmup]
        if brackets:
            pruning = [pruning, brackets]
        key = _study_key(fitted, search, pruning, metric, direction)
        seed = _study_key(fitted, search, "none", metric, direction)
        return cls(key, seed, cell, given, fitted, search, metric, direction, brackets)

    @property
    def prunes(self) -> bool:
        """Return whether the study stops or pauses poor trials."""
        return self.search.pruner != "none"

    @property
    def likely_length(self) -> int:
        """Return the number of reports to expect of a training, until one has been seen."""
        reports = self.space.base.checked.reports
        return USUAL_REPORTS if reports is None else reports

    @property
    def expected_trials(self) -> int:
        """Return how many trials the study is expected to run."""
        if self.search.budget is None:
            return self.search.trials
        length = self.likely_length if self.prunes else 0
        trials = 0
        for number, cost in enumerate(round_costs(self.search.budget)):
            trials += sum(rung.trials for rung in rungs(number, length, self.search.warmup, cost))
        return trials


def _may_prune(search: Search, fitted: CellSpace, pauses: bool) -> bool:
    """Return whether an unfinished trial can be judged fairly, or the spec asks for pruning regardless."""
    curve_predicts_score = fitted.base.checked.curve_is_score and not fitted.after_fit
    if curve_predicts_score:
        return True
    if search.budget is None:
        return search.always_prune
    # A search by rounds can evaluate a paused training instead, which helps if it searches anything that `fit` reads.
    return pauses and fitted.after_fit != fitted.dimensions.keys()


def _study_key(fitted: CellSpace, search: Search, pruning: Any, metric: str, direction: Direction) -> str:
    """Return the hash of all that decides which values a study suggests."""
    space = {name: dimension.identity() for name, dimension in fitted.dimensions.items()}
    parts: list[Any] = [fitted.base.identity, sorted(fitted.probes), space, fitted.configured]
    if fitted.branches:
        parts.append({name: [option.model_dump() for option in options] for name, options in fitted.branches.items()})
    width = search.width if search.budget is None else "rounds"
    parts.append([search.sampler, pruning, width, metric, direction.sign > 0])
    return storage.digest(parts)
