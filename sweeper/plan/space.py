"""A search space fitted to one cell, and the study that will search it."""

import fnmatch
import graphlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from sweeper import storage
from sweeper.config.spec import Dimension, Search, Space, Spec, listed
from sweeper.direction import Direction
from sweeper.errors import Refusal, explain
from sweeper.plan.grid import matches
from sweeper.plan.keys import Configuration, Resolver
from sweeper.plan.rounds import round_costs, rungs

# All of a study's trials share one seed, which no final trial has: a repeated suggestion is then the same trial.
SEARCH_SEED = 2_000_000_000
USUAL_REPORTS = 27


@dataclass(frozen=True)
class Fitted:
    base: Configuration
    dimensions: dict[str, Dimension]
    configured: dict[str, Any]
    """Tried first."""
    probes: list[str]
    """Identities at the space's ends. They tell apart cells that agree only at their configured values."""
    after_fit: frozenset[str] = frozenset()
    """The dimensions that only `evaluate` reads, so that a curve from `fit` says nothing of them."""
    branches: dict[str, list[Dimension]] = field(default_factory=dict)
    """The alternatives of each dimension whose `when` names another dimension; each after those that it names."""

    def active(self, name: str, values: Mapping[str, Any]) -> Dimension | None:
        """The dimension, as it applies beside these values of the others."""
        axes = {other: dimension.choices or [] for other, dimension in self.dimensions.items()}
        options = self.branches.get(name) or [self.dimensions[name].model_copy(update={"when": {}})]
        return next((option for option in options if matches(option.when, values, axes)), None)

    def completed(self, *preferred: Mapping[str, Any]) -> dict[str, Any]:
        """A point of the space: for each dimension that applies, the first of the preferred values that it holds."""
        values: dict[str, Any] = {}
        for name in [*(name for name in self.dimensions if name not in self.branches), *self.branches]:
            if dimension := self.active(name, values):
                held = [given[name] for given in preferred if name in given and dimension.holds(given[name])]
                values[name] = held[0] if held else dimension.nearest(self.configured.get(name))
        return values

    def restored(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """From JSON, which has no tuples and no keys but text."""
        restored = dict(values)
        for name, value in values.items():
            if isinstance(value, list | dict) and (dimension := self.active(name, values)):
                alike = (one for one in dimension.choices or () if json.loads(json.dumps(one)) == value)
                restored[name] = next(alike, value)
        return restored


@dataclass(frozen=True)
class StudyPlan:
    key: str
    seed: str
    """The key without the pruner, so that turning one on keeps the random first suggestions and their results."""
    cell: int
    given: dict[str, Any]
    fitted: Fitted
    search: Search
    metric: str
    direction: Direction
    brackets: int | None = None
    """The reports that Hyperband's brackets span. None takes them from the first trial that completes."""

    @property
    def prunes(self) -> bool:
        return self.search.pruner != "none"

    @property
    def likely_length(self) -> int:
        """Until a training has shown how many reports it makes."""
        reports = self.fitted.base.checked.reports
        return USUAL_REPORTS if reports is None else reports

    @property
    def expected_trials(self) -> int:
        if self.search.budget is None:
            return self.search.trials
        length, costs = self.likely_length * self.prunes, enumerate(round_costs(self.search.budget))
        return sum(rung.trials for number, cost in costs for rung in rungs(number, length, self.search.warmup, cost))

    @classmethod
    def of(cls, cell: int, given: dict[str, Any], fitted: Fitted, spec: Spec, pauses: bool) -> "StudyPlan":
        """The key leaves out the trials or the budget, so that a longer search continues a shorter one."""
        search, metric, direction = spec.search, str(spec.metric.name), Direction(spec.metric.mode or "max")
        rounds, checked = search.budget is not None, fitted.base.checked
        misleads = fitted.after_fit or not checked.curve_is_score
        scored_when_paused = rounds and pauses and fitted.after_fit != fitted.dimensions.keys()
        if misleads and not scored_when_paused and (rounds or spec.format > 1):
            search = search.model_copy(update={"pruner": "none"})
        brackets = (
            max(1, checked.reports or USUAL_REPORTS) if search.pruner == "hyperband" and spec.format > 1 else None
        )
        space = {name: dimension.identity() for name, dimension in fitted.dimensions.items()}
        branches = {name: [option.model_dump() for option in options] for name, options in fitted.branches.items()}
        searched = [fitted.base.identity, sorted(fitted.probes), space, fitted.configured, *filter(None, [branches])]
        pruning: Any = [search.pruner, search.warmup] if search.warmup and search.pruner != "none" else search.pruner
        width = "rounds" if rounds else search.width
        key, seed = (
            storage.digest([*searched, [search.sampler, pruner, width, metric, direction.sign > 0]])
            for pruner in ([pruning, brackets] if brackets else pruning, "none")
        )
        return cls(key, seed, cell, given, fitted, search, metric, direction, brackets)


def fit(
    space: Space, given: Mapping[str, Any], resolve: Resolver, axes: Mapping[str, Any], pinned: Collection[str]
) -> Fitted:
    """Choose among each dimension's alternatives, check its ends, and drop it if it has no effect here.

    `axes` are the cell's that are no parameters, and `pinned` is what its row sets.
    """
    defaulted = resolve.objective.keys
    stand_ins = {
        name: own[0].ends[0]
        for name, options in space.items()
        if name not in given and name not in defaulted and (own := [o for o in options if not o.suggested])
    }
    start = {**stand_ins, **given}
    base = resolve(start)
    space = {name: o for name, o in _with_suggestions(space, given, base.checked.ranges).items() if name not in pinned}
    fixed, probes, after_fit = {**axes, **given, **base.params}, [], set()
    dimensions: dict[str, Dimension] = {}
    branches: Space = {}
    for name in _in_order(space):
        options = []
        for option in space[name]:
            varying = {key: wanted for key, wanted in option.when.items() if key in dimensions}
            if matches({key: wanted for key, wanted in option.when.items() if key not in varying}, fixed):
                options.append(option.model_copy(update={"when": varying}))
                if not varying:
                    break
        ends = []
        for index, option in enumerate(options):
            where = {**start, **{key: _met(name, key, wanted, dimensions[key]) for key, wanted in option.when.items()}}
            options[index] = _whole_if_needed(name, option, where, resolve)
            try:
                ends += [resolve({**where, name: end}) for end in options[index].ends]
            except Refusal as refusal:
                raise Refusal(f"The search dimension {name} reaches a value that cannot run. {refusal}") from None
        if len({end.identity for end in ends}) > 1 or (len(ends) == 1 and name in ends[0].params):
            dimensions[name] = options[0]
            branches |= {name: options} if options[0].when else {}
            probes += [end.identity for end in ends]
            if base.fit_identity and len({end.fit_identity for end in ends}) < min(2, len(ends)):
                after_fit.add(name)
    if stand_ins.keys() - dimensions.keys():
        base = resolve({name: value for name, value in start.items() if name in given or name in dimensions})
    configured = {name: base.params[name] for name in dimensions if name in base.params and name not in stand_ins}
    return Fitted(base, dict(sorted(dimensions.items())), configured, probes, frozenset(after_fit), branches)


def _in_order(space: Space) -> list[str]:
    named = {
        name: sorted({key for option in space[name] for key in option.when} & space.keys()) for name in sorted(space)
    }
    try:
        return list(graphlib.TopologicalSorter(named).static_order())
    except graphlib.CycleError as error:
        raise Refusal(f"search.space: the when of {' and '.join(sorted(set(error.args[1])))} go in a circle.") from None


def _met(name: str, key: str, wanted: Any, dimension: Dimension) -> Any:
    """A value of the dimension `key` at which `name` applies."""
    held = [value for value in (wanted, *listed(wanted)) if dimension.holds(value)]
    if not held or not (dimension.choices or dimension.integer):
        raise Refusal(f"search.space.{name}: when asks for {key}={wanted}, which the search never draws.")
    return held[0]


def _with_suggestions(space: Space, given: Mapping[str, Any], ranges: Mapping[str, Any]) -> Space:
    """A name may be a pattern, which stands for each suggested dimension that it matches and that was not set."""
    named = {
        name: options
        for pattern, options in space.items()
        if pattern.endswith("*")
        for name in fnmatch.filter(ranges, pattern)
        if name not in given
    }
    named |= {name: options for name, options in space.items() if not name.endswith("*")}
    try:
        return {
            name: [
                Dimension(**ranges[name], when=o.when) if o.suggested else o
                for o in options
                if name in ranges or not o.suggested
            ]
            for name, options in named.items()
        }
    except ValidationError as error:
        raise Refusal(f"A suggested search range is not usable: {explain(error)}") from None


def _whole_if_needed(name: str, dimension: Dimension, start: Mapping[str, Any], resolve: Resolver) -> Dimension:
    """Hydra's `interval(1,5)` is of floats; for a count it can only mean the integers."""
    if dimension.choices is None and not dimension.integer and all(end.is_integer() for end in dimension.ends):
        low, high = dimension.ends
        try:
            resolve({**start, name: low + 0.5})
        except Refusal:
            return dimension.model_copy(update={"low": int(low), "high": int(high)})
    return dimension
