"""A search space as it applies to one cell, and the plan of the study that searches it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sweeper import storage
from sweeper.config.spec import Dimension, Search, Spec
from sweeper.direction import Direction
from sweeper.plan import rounds
from sweeper.plan.grid import matches
from sweeper.plan.keys import Configuration
from sweeper.plan.rounds import Round, Step

# A study's candidates share one seed, which no final trial has, and its leaders are confirmed on the seeds after it.
SEARCH_SEED = 2_000_000_000
SEEDS_PER_STUDY = 100_000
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

    @property
    def unconditional(self) -> dict[str, Dimension]:
        """Return the dimensions that apply whatever the others' values."""
        return {name: dimension for name, dimension in self.dimensions.items() if name not in self.branches}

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
        values: dict[str, Any] = {}
        for name in (*self.unconditional, *self.branches):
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
    repeat: int = 0
    """The first search of a cell has 0. Each further one is independent of it."""

    @classmethod
    def of(cls, cell: int, given: dict[str, Any], fitted: CellSpace, spec: Spec, pauses: bool) -> "StudyPlan":
        """Plan the first study of one cell. `pauses` says that the objective can evaluate a paused training."""
        search = spec.search
        if not _may_pause(fitted, pauses):
            search = search.model_copy(update={"pruner": "none"})
        metric = str(spec.metric.name)
        direction = Direction(spec.metric.mode or "max")
        space = {name: dimension.identity() for name, dimension in fitted.dimensions.items()}
        branches = {name: [[one.identity(), one.when] for one in options] for name, options in fitted.branches.items()}
        cell_and_space = [fitted.base.identity, sorted(fitted.probes), space, branches, fitted.configured]
        seed = storage.digest([cell_and_space, search.sampler, metric, direction.sign])
        key = storage.digest([seed, search.width, None if search.pruner == "none" else search.warmup])
        return cls(key, seed, cell, given, fitted, search, metric, direction)

    def repeated(self, repeat: int) -> "StudyPlan":
        """Return the plan of an independent repeat of this study."""
        key = storage.digest([self.key, repeat])
        return replace(self, key=key, seed=storage.digest([self.seed, repeat]), repeat=repeat)

    @property
    def trial_seed(self) -> int:
        """Return the seed on which the study's candidates train."""
        return SEARCH_SEED + SEEDS_PER_STUDY * self.repeat

    @cached_property
    def rounds(self) -> list[Round]:
        """Return the rounds that the budget buys."""
        return rounds.rounds(self.search.budget, self.search.width)

    def steps(self, number: int, length: int) -> list[Step]:
        """Return the steps of the round with this number, where a full training makes `length` reports."""
        pauses = self.search.pruner != "none"
        return rounds.steps(number, self.rounds[number], length if pauses else 0, self.search.warmup)

    @property
    def likely_length(self) -> int:
        """Return the number of reports to expect of a training, until one has been seen."""
        reports = self.space.base.checked.reports
        return USUAL_REPORTS if reports is None else reports

    def expected_trials(self, length: int | None = None, first_round: int = 0) -> int:
        """Return how many trials the study is expected to run, from a round on."""
        if length is None:
            length = self.likely_length
        steps = [step for number in range(first_round, len(self.rounds)) for step in self.steps(number, length)]
        return sum(step.trials for step in steps) + rounds.confirmations(self.search.budget)


def _may_pause(fitted: CellSpace, pauses: bool) -> bool:
    """Return whether an unfinished trial can be judged fairly: by its curve, or by evaluating it as it stands."""
    curve_predicts_score = fitted.base.checked.curve_is_score and not fitted.after_fit
    fit_reads_a_dimension = fitted.after_fit != fitted.dimensions.keys()
    return curve_predicts_score or (pauses and fit_reads_a_dimension)
