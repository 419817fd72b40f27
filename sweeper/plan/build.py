"""Builds the plan of a sweep from its spec, checking every cell before anything runs."""

import fnmatch
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.config.compose import Composed
from sweeper.config.spec import NO_SEARCH, Space, Spec
from sweeper.config.values import same_value
from sweeper.direction import is_test_score
from sweeper.errors import Refusal, nearest
from sweeper.objectives.inputs import Inputs
from sweeper.plan import grid, unused
from sweeper.plan.cells import Cell, Plan
from sweeper.plan.fitting import fit_space
from sweeper.plan.keys import Resolver
from sweeper.plan.scoring import Scoring
from sweeper.plan.space import StudyPlan
from sweeper.records import label
from sweeper.trial import Context


def make_plan(composed: Composed, version: Any) -> Plan:
    """Return the plan for a spec and its objective. `version` stands for the objective's code in trial keys."""
    scoring = Scoring.of(composed.spec.metric, composed.objective)
    spec = composed.spec.model_copy(update={"metric": scoring.metric})
    _check_comparison(spec)

    resolve = _make_resolver(composed, version)
    cells = _make_cells(spec, resolve)
    unused.refuse_unused_settings(spec, cells, composed.optional)
    spec = unused.drop_unused_settings(spec, cells)

    cells = _keep_varying_conditions(cells)
    cells = _mark_baselines(spec, cells)
    cells = _assign_studies(spec, cells, composed.objective.pauses)

    plan = Plan(
        spec=spec,
        source=composed.source,
        objective=composed.objective,
        resolve=resolve,
        cells=cells,
        scoring=scoring,
        preview=composed.preview,
        written=composed.written,
        warnings=composed.warnings,
    )
    search_trials = sum(study.expected_trials() for study in plan.studies)
    grid.refuse_too_many(len(cells) * spec.most_seeds + search_trials)
    return plan


def _check_comparison(spec: Spec) -> None:
    """Refuse `seeds=auto` or `metric.epoch=best` without a suitable score, and a condition that is no parameter."""
    if spec.seeds == "auto" and not spec.metric.compared:
        raise Refusal("seeds=auto needs a score to settle: set metric.name.")
    if spec.metric.epoch == "best" and (not spec.metric.name or spec.metric.mode == "none"):
        raise Refusal("metric.epoch=best needs a score to choose the epoch by: set metric.name to one on validation.")
    if spec.metric.epoch == "best" and is_test_score(str(spec.metric.name)) and not spec.metric.tune_on_test:
        raise Refusal(
            f"metric.epoch=best would choose the epoch by {spec.metric.name}, which flatters a test score. Choose it "
            f"on validation, as in metric=val_acc metric.compare={spec.metric.name}, or set metric.tune_on_test=true."
        )
    for name in spec.conditions:
        if name not in spec.grid and name not in spec.params:
            raise Refusal(f"conditions: {name} is not an axis. {nearest(name, spec.grid)}")


def _make_resolver(composed: Composed, version: Any) -> Resolver:
    """Return the resolver of this sweep, which watches its input files and tells the objective what varies."""
    spec = composed.spec
    inputs = Inputs()
    for path in map(Path, composed.written):
        if path.exists() and not composed.source.command:
            inputs.watch(path)
    varying = {name: list(values) for name, values in spec.grid.items() if name not in grid.sweep_axes(spec)}
    for row in spec.rows.values():
        for name, value in row.items():
            if name not in varying:
                varying[name] = [spec.params[name]] if name in spec.params else []
            varying[name].append(value)
    context = Context(axes=varying, preset=spec.preset or "full")
    return Resolver(composed.objective, version, context, spec.files, inputs, composed.source.command)


def _make_cells(spec: Spec, resolve: Resolver) -> list[Cell]:
    """Return a cell for each point of the grid. Points that differ only on axes without effect are one cell."""
    cells: dict[str, Cell] = {}
    for point in grid.points(spec):
        cell = _make_cell(spec, point, resolve)
        cells.setdefault(repr(cell.axes), cell)
    return list(cells.values())


def _make_cell(spec: Spec, point: dict[str, Any], resolve: Resolver) -> Cell:
    """Have the objective check one point of the grid, and fit the search space to it."""
    applying = grid.applying_axes(spec, point)
    sweep_axes = {name: applying[name] for name in grid.sweep_axes(spec) if name in applying}
    given = {name: value for name, value in grid.settings(spec, applying).items() if name not in grid.sweep_axes(spec)}
    _refuse_key_inside_mapping(given)

    not_searched = grid.row_of(spec, applying).keys() | grid.unset_names(spec, applying)
    space = {name: options for name, options in _space_at(spec, applying).items() if name not in not_searched}
    fitted = fit_space(space, given, resolve, sweep_axes, not_searched)

    # An axis that the objective ignores is dropped. One that does not apply is in the point only as a row's condition.
    ignored = applying.keys() - fitted.base.params.keys() - sweep_axes.keys()
    axes = {name: value for name, value in point.items() if name not in ignored}
    if "search" in applying and not fitted.dimensions:
        axes["search"] = NO_SEARCH

    condition = dict(fitted.base.checked.conditions)
    set_by_rows = {name: given[name] for name in grid.set_by_rows(spec) if name in given}
    for name, value in (set_by_rows | axes).items():
        if name in spec.conditions or any(fnmatch.fnmatch(name, pattern) for pattern in resolve.objective.conditions):
            condition[name] = value
    return Cell(axes, given, fitted, condition)


def _refuse_key_inside_mapping(given: Mapping[str, Any]) -> None:
    """Refuse a parameter such as `opt.lr` where `opt` itself has whole mappings as values."""
    for name, value in given.items():
        if isinstance(value, dict):
            for other in given:
                if other.startswith(f"{name}."):
                    raise Refusal(f"{other} lies inside {name}, whose values are whole mappings. Change those instead.")


def _space_at(spec: Spec, point: Mapping[str, Any]) -> Space:
    """Return the search space at a point of the grid, without the parameters that are axes there."""
    named = point.get("search")
    if named == NO_SEARCH:
        return {}
    space = spec.search.spaces.get(str(named), {}) | spec.search.space
    return {name: options for name, options in space.items() if name not in point}


def _keep_varying_conditions(cells: list[Cell]) -> list[Cell]:
    """Drop from each cell's condition the keys whose value is the same in all cells."""
    varying = set()
    for name in {name for cell in cells for name in cell.condition}:
        if len({repr(cell.condition.get(name)) for cell in cells}) > 1:
            varying.add(name)
    reduced = []
    for cell in cells:
        condition = {name: value for name, value in cell.condition.items() if name in varying}
        reduced.append(replace(cell, condition=condition))
    return reduced


def _mark_baselines(spec: Spec, cells: list[Cell]) -> list[Cell]:
    """Mark the cells that `baseline` names, of which each condition may have one."""
    if spec.baseline is None:
        return cells
    rule = _baseline_rule(spec)
    marked = [replace(cell, baseline=_is_baseline(spec, rule, cell)) for cell in cells]
    conditions = [storage.digest(cell.condition) for cell in marked if cell.baseline]
    if not conditions:
        raise Refusal(f"baseline ({label(rule)}) matches no cell.")
    if len(set(conditions)) < len(conditions):
        raise Refusal(f"baseline ({label(rule)}) matches several cells of one condition; name more axes.")
    return marked


def _baseline_rule(spec: Spec) -> dict[str, Any]:
    """Return the baseline as a mapping from axes to values. A bare value stands for the axis that has it."""
    if isinstance(spec.baseline, dict):
        for name in spec.baseline:
            if name not in spec.grid and name not in spec.params:
                raise Refusal(f"baseline: {name} is not an axis. {nearest(name, spec.grid)}")
        return spec.baseline
    rule = {}
    for name, values in spec.grid.items():
        if any(same_value(spec.baseline, value, values) for value in values):
            rule[name] = spec.baseline
    if len(rule) != 1:
        raise Refusal(f"baseline={spec.baseline} must be a value of exactly one axis; or write baseline.AXIS=VALUE.")
    return rule


def _is_baseline(spec: Spec, rule: Mapping[str, Any], cell: Cell) -> bool:
    """Return whether a cell matches the baseline's rule on all of the rule's axes that apply to it, at least one."""
    values = spec.params | cell.axes
    applicable = {name: wanted for name, wanted in rule.items() if name in values}
    return len(applicable) > 0 and grid.matches(applicable, values, spec.grid)


def _assign_studies(spec: Spec, cells: list[Cell], objective_pauses: bool) -> list[Cell]:
    """Give a study to each cell that has something to search.

    Cells whose studies would be identical share one. Under `search.scope=shared`, so do all cells with one condition
    and one space. A shared study runs on the baseline, or else on the first of them.
    """
    searched = [index for index, cell in enumerate(cells) if cell.space.dimensions]
    if searched:
        _check_search_metric(spec)
    studies: dict[str, StudyPlan] = {}
    assigned = list(cells)
    baselines_first = sorted(searched, key=lambda index: not cells[index].baseline)
    for index in baselines_first:
        cell = cells[index]
        study = StudyPlan.of(index, cell.given, cell.space, spec, objective_pauses)
        group = study.key
        if spec.search.scope == "shared":
            space = {name: dimension.model_dump() for name, dimension in cell.space.dimensions.items()}
            group = storage.digest([cell.condition, space])
        assigned[index] = replace(cell, study=studies.setdefault(group, study))
    return assigned


def _check_search_metric(spec: Spec) -> None:
    """Refuse a search that has no score to select on, or would select on a test score."""
    name = spec.metric.name
    if name is None or spec.metric.mode == "none":
        raise Refusal("A search needs something to select on: set metric.name, and metric.mode to max or min.")
    if is_test_score(name) and not spec.metric.tune_on_test:
        raise Refusal(
            f"metric={name}: a search that selects on a test score flatters it. Select on validation and compare on "
            f"test, as in metric=val_acc metric.compare={name}. If there is no validation score, "
            "metric.tune_on_test=true allows it, and the caption says so."
        )
