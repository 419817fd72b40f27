"""Fits a search space to one cell: chooses among alternatives, checks the ends, and drops what has no effect."""

import fnmatch
import graphlib
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from sweeper.config.spec import Dimension, Space
from sweeper.config.values import as_list
from sweeper.errors import Refusal, explain
from sweeper.plan.grid import matches
from sweeper.plan.keys import Configuration, Resolver
from sweeper.plan.space import CellSpace


def fit_space(
    space: Space,
    given: Mapping[str, Any],
    resolve: Resolver,
    sweep_axes: Mapping[str, Any],
    not_searched: Collection[str],
) -> CellSpace:
    """Return the part of `space` that has an effect on the cell with the `given` parameters.

    `sweep_axes` are the cell's values of `search` and `row`, which a dimension's `when` may name.
    """
    placeholders = _placeholders(space, given, resolve.objective.keys)
    start = {**placeholders, **given}
    base = resolve(start)
    space = _with_suggestions(space, given, base.checked.ranges)
    space = {name: options for name, options in space.items() if name not in not_searched}
    fixed = {**sweep_axes, **given, **base.params}

    dimensions: dict[str, Dimension] = {}
    branches: Space = {}
    probes: list[str] = []
    after_fit = set()
    for name in _in_dependency_order(space):
        options = []
        at_ends: list[Configuration] = []
        for option in _applicable_options(space[name], fixed, dimensions):
            params = start | _values_that_enable(name, option, dimensions)
            value = None if name in placeholders else fixed.get(name)
            options.append(_whole_or_real(name, option, value, params, resolve))
            at_ends += _resolve_ends(name, options[-1], params, resolve)
        if not _has_effect(name, at_ends):
            continue
        dimensions[name] = options[0]
        if options[0].when:
            branches[name] = options
        probes += [end.identity for end in at_ends]
        if base.fit_identity and len(at_ends) > 1 and len({end.fit_identity for end in at_ends}) == 1:
            after_fit.add(name)

    needless = placeholders.keys() - dimensions.keys()
    if needless:
        base = resolve({name: value for name, value in start.items() if name not in needless})
    configured = {name: base.params[name] for name in dimensions if name in base.params and name not in placeholders}
    return CellSpace(base, dict(sorted(dimensions.items())), configured, probes, frozenset(after_fit), branches)


def _placeholders(space: Space, given: Mapping[str, Any], has_default: Collection[str]) -> dict[str, Any]:
    """Return a value for each searched parameter that has none yet, so that the objective can check the cell."""
    placeholders = {}
    for name, options in space.items():
        explicit = [option for option in options if not option.suggested]
        if explicit and name not in given and name not in has_default:
            placeholders[name] = explicit[0].ends[0]
    return placeholders


def _with_suggestions(space: Space, given: Mapping[str, Any], suggestions: Mapping[str, Any]) -> Space:
    """Return the space with the objective's ranges in place of `suggested` dimensions.

    A name such as `learner.*` stands for each suggested parameter that it matches and that was not given a value.
    """
    named: Space = {}
    for pattern, options in space.items():
        if pattern.endswith("*"):
            named |= {name: options for name in fnmatch.filter(suggestions, pattern) if name not in given}
    named |= {name: options for name, options in space.items() if not name.endswith("*")}

    filled: Space = {name: [] for name in named}
    for name, options in named.items():
        for option in options:
            if not option.suggested:
                filled[name].append(option)
            elif name in suggestions:
                try:
                    filled[name].append(Dimension(**suggestions[name], when=option.when))
                except ValidationError as error:
                    raise Refusal(f"A suggested search range is not usable: {explain(error)}") from None
    return filled


def _in_dependency_order(space: Space) -> list[str]:
    """Return the dimensions' names, each after those that its `when` names."""
    dependencies = {}
    for name in sorted(space):
        named = {other for option in space[name] for other in option.when}
        dependencies[name] = sorted(named & space.keys())
    try:
        return list(graphlib.TopologicalSorter(dependencies).static_order())
    except graphlib.CycleError as error:
        cycle = " and ".join(sorted(set(error.args[1])))
        raise Refusal(f"search.space: the when of {cycle} go in a circle.") from None


def _applicable_options(
    options: list[Dimension], fixed: Mapping[str, Any], searched: Collection[str]
) -> list[Dimension]:
    """Return the alternatives that can apply in this cell, each with only the part of its `when` that is searched."""
    applicable = []
    for option in options:
        on_searched = {name: wanted for name, wanted in option.when.items() if name in searched}
        on_fixed = {name: wanted for name, wanted in option.when.items() if name not in searched}
        if matches(on_fixed, fixed):
            applicable.append(option.model_copy(update={"when": on_searched}))
            if not on_searched:  # This one always applies, so no later one can.
                break
    return applicable


def _values_that_enable(name: str, option: Dimension, dimensions: Mapping[str, Dimension]) -> dict[str, Any]:
    """Return values of the other dimensions at which this alternative of the dimension `name` applies."""
    values = {}
    for other, wanted in option.when.items():
        dimension = dimensions[other]
        held = [value for value in (wanted, *as_list(wanted)) if dimension.holds(value)]
        is_discrete = dimension.choices is not None or dimension.is_whole
        if not held or not is_discrete:
            raise Refusal(f"search.space.{name}: when asks for {other}={wanted}, which the search never draws.")
        values[other] = held[0]
    return values


def _whole_or_real(name: str, option: Dimension, value: Any, params: Mapping[str, Any], resolve: Resolver) -> Dimension:
    """Return a range with integers for bounds if it is whole, and with floats if it is not.

    It is whole if it says so, or if the objective refuses a fraction. Otherwise integer bounds make it whole, unless
    the parameter's `value` is a float, or the range is from 0 to 1.
    """
    if option.choices is not None or any(end % 1 for end in option.ends):
        return option
    low, high = option.ends
    is_whole = option.integer
    if is_whole is None:
        is_whole = option.is_whole and not isinstance(value, float) and (low, high) != (0, 1)
        try:
            resolve({**params, name: low + 0.5})
        except Refusal:
            is_whole = True
    kind = int if is_whole else float
    return option.model_copy(update={"low": kind(low), "high": kind(high), "integer": None})


def _resolve_ends(name: str, option: Dimension, params: Mapping[str, Any], resolve: Resolver) -> list[Configuration]:
    """Return the configurations at a range's two ends, or at each choice. One that cannot run is refused."""
    try:
        return [resolve({**params, name: end}) for end in option.ends]
    except Refusal as refusal:
        raise Refusal(f"The search dimension {name} reaches a value that cannot run. {refusal}") from None


def _has_effect(name: str, at_ends: list[Configuration]) -> bool:
    """Return whether a dimension changes the configuration. A lone choice counts if the objective receives it."""
    if len(at_ends) == 1:
        return name in at_ends[0].params
    return len({end.identity for end in at_ends}) > 1
