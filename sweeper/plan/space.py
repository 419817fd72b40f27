"""A search space fitted to one cell, and the study that will search it."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from sweeper import storage
from sweeper.direction import Direction
from sweeper.errors import Refusal, explain
from sweeper.plan.grid import matches
from sweeper.plan.keys import Configuration, Resolver
from sweeper.plan.rounds import round_costs, rungs
from sweeper.plan.spec import Dimension, Search, Space, Spec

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
        searched = [fitted.base.identity, sorted(fitted.probes), space, fitted.configured]
        pruning: Any = [search.pruner, search.warmup] if search.warmup and search.pruner != "none" else search.pruner
        width = "rounds" if rounds else search.width
        key, seed = (
            storage.digest([*searched, [search.sampler, pruner, width, metric, direction.sign > 0]])
            for pruner in ([pruning, brackets] if brackets else pruning, "none")
        )
        return cls(key, seed, cell, given, fitted, search, metric, direction, brackets)


def fit(space: Space, given: Mapping[str, Any], resolve: Resolver) -> Fitted:
    """Choose among each dimension's alternatives, check its ends, and drop it if it has no effect here."""
    defaulted = resolve.objective.keys
    stand_ins = {
        name: own[0].ends[0]
        for name, options in space.items()
        if name not in given and name not in defaulted and (own := [o for o in options if not o.suggested])
    }
    start = {**stand_ins, **given}
    base = resolve(start)
    dimensions, probes, after_fit = {}, [], set()
    for name, options in sorted(_with_suggestions(space, given, base.checked.ranges).items()):
        chosen = next((option for option in options if matches(option.when, {**given, **base.params})), None)
        if chosen is None:
            continue
        chosen = _whole_if_needed(name, chosen, start, resolve)
        try:
            ends = [resolve({**start, name: end}) for end in chosen.ends]
        except Refusal as refusal:
            raise Refusal(f"The search dimension {name} reaches a value that cannot run. {refusal}") from None
        if len({end.identity for end in ends}) > 1 or (len(ends) == 1 and name in ends[0].params):
            dimensions[name] = chosen
            probes += [end.identity for end in ends]
            after_fit |= (
                {name} if base.fit_identity and len({end.fit_identity for end in ends}) < min(2, len(ends)) else set()
            )
    if stand_ins.keys() - dimensions.keys():
        base = resolve({name: value for name, value in start.items() if name in given or name in dimensions})
    configured = {name: base.params[name] for name in dimensions if name in base.params and name not in stand_ins}
    return Fitted(base, dimensions, configured, probes, frozenset(after_fit))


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
