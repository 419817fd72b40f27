"""The points of a grid with zipped axes and exclusions."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from sweeper.config.spec import MAX_TRIALS, ROW, Spec, listed, same
from sweeper.errors import Refusal, nearest


def matches(rule: Mapping[str, Any], values: Mapping[str, Any], axes: Mapping[str, list[Any]] | None = None) -> bool:
    """Whether every key of `rule` has the value given there, or one of those listed."""
    return all(
        key in values and any(same(values[key], one, (axes or {}).get(key, ())) for one in (wanted, *listed(wanted)))
        for key, wanted in rule.items()
    )


def settings(spec: Spec, point: Mapping[str, Any]) -> dict[str, Any]:
    """What is fixed at a point, its row's settings last. A null takes the place of all that lies inside it."""
    values = spec.params | dict(point) | row_of(spec, point)
    emptied = tuple(f"{name}." for name, value in values.items() if value is None and spec.format > 1)
    return {name: value for name, value in values.items() if not name.startswith(emptied)}


def row_of(spec: Spec, point: Mapping[str, Any]) -> dict[str, Any]:
    return spec.rows[point[ROW]] if spec.rows else {}


def applying(spec: Spec, point: dict[str, Any]) -> dict[str, Any]:
    """Without the choices that its row sets, and the axes whose `when` it does not meet, in turn."""
    point = {name: value for name, value in point.items() if name not in row_of(spec, point) or name in spec.conditions}
    while idle := [n for n in point if not matches(spec.when.get(n, {}), settings(spec, point), spec.grid)]:
        del point[idle[0]]
    return point


def refuse_too_many(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise Refusal(
            f"This sweep has {trials:,} trials; the limit is {MAX_TRIALS:,}. Use fewer values, seeds or search.trials."
        )


def points(spec: Spec) -> list[dict[str, Any]]:
    groups: list[list[str]] = []
    for name in spec.grid:
        among = [group for group in spec.zip if name in group]
        if len(among) > 1:
            raise Refusal(f"zip: {name} is in two groups; join them into one.")
        if (group := among[0] if among else [name]) not in groups:
            groups.append(group)
    for group in groups:
        if len({len(spec.grid[name]) for name in group}) > 1:
            sizes = ", ".join(f"{name} has {len(spec.grid[name])}" for name in group)
            raise Refusal(f"Zipped axes need equally many values, but {sizes}.")
    known = [*spec.grid, *(name for name in spec.params if name not in spec.search.space)]
    known += [name for row in spec.rows.values() for name in row]
    for key in (key for rule in spec.exclude for key in rule):
        if key not in known:
            raise Refusal(f"exclude: {key} is not an axis. {nearest(key, known)}")
    for name, key in ((name, key) for name, rule in spec.when.items() for key in rule if key not in known):
        raise Refusal(f"grid.{name}: when names {key}, which is neither an axis nor fixed. {nearest(key, known)}")
    size = math.prod(len(spec.grid[group[0]]) for group in groups)
    if size > MAX_TRIALS or not spec.exclude:
        refuse_too_many(size * spec.most_seeds)
    found = []
    for rows in itertools.product(*(range(len(spec.grid[group[0]])) for group in groups)):
        place = {name: row for group, row in zip(groups, rows) for name in group}
        point = applying(spec, whole := {name: values[place[name]] for name, values in spec.grid.items()})
        if not any(matches(rule, settings(spec, point), spec.grid) for rule in spec.exclude):
            # A row stands in every condition, also in one that makes no difference to it.
            found.append({k: v for k, v in whole.items() if k in point or (spec.rows and k in spec.conditions)})
    if not found:
        raise Refusal("exclude leaves no cell of this grid. Choose other values, or type exclude=[] to lift it.")
    refuse_too_many(len(found) * spec.most_seeds)
    return found
