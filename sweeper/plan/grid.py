"""The points of a grid with zipped axes and exclusions."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.plan.spec import MAX_TRIALS, Spec


def matches(rule: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    """Whether every key of `rule` has the value given there, or one of those listed."""
    return all(
        key in values and (values[key] == wanted or (isinstance(wanted, list) and values[key] in wanted))
        for key, wanted in rule.items()
    )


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
    for key in (key for rule in spec.exclude for key in rule):
        if key not in known:
            raise Refusal(f"exclude: {key} is not an axis. {nearest(key, known)}")
    size = math.prod(len(spec.grid[group[0]]) for group in groups)
    if size > MAX_TRIALS or not spec.exclude:
        refuse_too_many(size * spec.most_seeds)
    found = []
    for rows in itertools.product(*(range(len(spec.grid[group[0]])) for group in groups)):
        row_of = {name: row for group, row in zip(groups, rows) for name in group}
        point = {name: values[row_of[name]] for name, values in spec.grid.items()}
        if not any(matches(rule, spec.params | point) for rule in spec.exclude):
            found.append(point)
    if not found:
        raise Refusal("exclude leaves no cell of this grid. Choose other values, or type exclude=[] to lift it.")
    refuse_too_many(len(found) * spec.most_seeds)
    return found
