"""Lists the points of a grid, with its zipped axes, conditional axes, rows and exclusions."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from sweeper.config.spec import MAX_TRIALS, ROW, Spec
from sweeper.config.values import as_list, same_value
from sweeper.errors import Refusal, nearest


def points(spec: Spec) -> list[dict[str, Any]]:
    """Return each point of the grid that is not excluded, as a mapping from axes to values."""
    groups = _axis_groups(spec)
    _check_rules(spec)
    lengths = [len(spec.grid[group[0]]) for group in groups]
    size = math.prod(lengths)
    if size > MAX_TRIALS or not spec.exclude:  # Refuse a huge grid before spending the time to list it.
        refuse_too_many(size * spec.most_seeds)

    # A row stands in every condition, also in one that makes no difference to it.
    always_kept = spec.conditions if spec.rows else []
    found = []
    for positions in itertools.product(*map(range, lengths)):
        position_on = {name: position for group, position in zip(groups, positions) for name in group}
        point = {name: values[position_on[name]] for name, values in spec.grid.items()}
        applying = applying_axes(spec, point)
        if not any(matches(rule, settings(spec, applying), spec.grid) for rule in spec.exclude):
            found.append({name: value for name, value in point.items() if name in applying or name in always_kept})
    if not found:
        raise Refusal("exclude leaves no cell of this grid. Choose other values, or type exclude=[] to lift it.")
    refuse_too_many(len(found) * spec.most_seeds)
    return found


def refuse_too_many(trials: int) -> None:
    """Refuse a sweep with more trials than the limit."""
    if trials > MAX_TRIALS:
        raise Refusal(
            f"This sweep has {trials:,} trials; the limit is {MAX_TRIALS:,}. Use fewer values, seeds or search.budget."
        )


def matches(rule: Mapping[str, Any], values: Mapping[str, Any], axes: Mapping[str, list[Any]] | None = None) -> bool:
    """Return whether `values` has every key of `rule`, with the value given there or one of those listed there."""
    for name, wanted in rule.items():
        if name not in values:
            return False
        axis = axes.get(name, []) if axes else []
        candidates = [wanted, *as_list(wanted)]  # A list may itself be the value.
        if not any(same_value(values[name], candidate, axis) for candidate in candidates):
            return False
    return True


def sweep_axes(spec: Spec) -> tuple[str, ...]:
    """Return the names of the axes that belong to the sweep, and that the objective does not see."""
    return ("search", ROW) if spec.rows else ("search",)


def set_by_rows(spec: Spec) -> list[str]:
    """Return the parameters that some row sets."""
    return [name for row in spec.rows.values() for name in row]


def row_of(spec: Spec, point: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a point's row sets."""
    return spec.rows[point[ROW]] if spec.rows else {}


def unset_names(spec: Spec, point: Mapping[str, Any]) -> set[str]:
    """Return the parameters that `unset` takes away at a point."""
    values = spec.params | dict(point) | row_of(spec, point)
    return {name for name, rule in spec.unset.items() if matches(rule, values, spec.grid)}


def settings(spec: Spec, point: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that is set at a point. Its row wins, and a null for `opt` takes `opt.lr` away too."""
    values = spec.params | dict(point) | row_of(spec, point)
    unset = unset_names(spec, point)
    emptied_groups = tuple(f"{name}." for name, value in values.items() if value is None)
    return {name: value for name, value in values.items() if name not in unset and not name.startswith(emptied_groups)}


def applying_axes(spec: Spec, point: Mapping[str, Any]) -> dict[str, Any]:
    """Return a point without the axes that its row sets, that are unset there, or whose `when` it does not meet."""
    overruled = row_of(spec, point).keys() - set(spec.conditions)
    removed = overruled | unset_names(spec, point)
    applying = {name: value for name, value in point.items() if name not in removed}
    while True:
        values = settings(spec, applying)
        unmet = [name for name in applying if not matches(spec.when.get(name, {}), values, spec.grid)]
        if not unmet:
            return applying
        del applying[unmet[0]]  # Another axis's rule may name this one, so they go one at a time.


def _axis_groups(spec: Spec) -> list[list[str]]:
    """Return the axes in groups that move together. An axis that is not zipped is a group of its own."""
    groups: list[list[str]] = []
    for name in spec.grid:
        zipped = [group for group in spec.zip if name in group]
        if len(zipped) > 1:
            raise Refusal(f"zip: {name} is in two groups; join them into one.")
        group = zipped[0] if zipped else [name]
        if group not in groups:
            groups.append(group)
    for group in groups:
        if len({len(spec.grid[name]) for name in group}) > 1:
            sizes = ", ".join(f"{name} has {len(spec.grid[name])}" for name in group)
            raise Refusal(f"Zipped axes need equally many values, but {sizes}.")
    return groups


def _refuse_wrong_case(name: str, excluded: list[Any], axis: list[Any]) -> None:
    """Refuse to exclude `SGD` from an axis that has `sgd`. Other absent values may have been left out by typing."""
    by_lower_case = {value.lower(): value for value in axis if isinstance(value, str)}
    for value in excluded:
        if isinstance(value, str) and value not in axis and value.lower() in by_lower_case:
            raise Refusal(f"exclude: {name} has no value {value}. Did you mean {by_lower_case[value.lower()]}?")


def _check_rules(spec: Spec) -> None:
    """Refuse a rule under `exclude`, `when` or `unset` that names a parameter which is neither an axis nor fixed."""
    fixed = [name for name in spec.params if name not in spec.search.space]
    known = [*spec.grid, *fixed, *set_by_rows(spec)]
    for rule in spec.exclude:
        for name in rule:
            if name not in known:
                raise Refusal(f"exclude: {name} is not an axis. {nearest(name, known)}")
            _refuse_wrong_case(name, as_list(rule[name]), spec.grid.get(name, []))
    rules = {f"grid.{name}: when": rule for name, rule in spec.when.items()}
    rules |= {f"unset.{name}": rule for name, rule in spec.unset.items()}
    for where, rule in rules.items():
        for name in rule:
            if name not in known:
                raise Refusal(f"{where} names {name}, which is neither an axis nor fixed. {nearest(name, known)}")
