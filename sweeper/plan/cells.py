"""The plan: every cell of a sweep, checked, with its study."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.config.compose import Composed
from sweeper.config.layers import NO_SEARCH
from sweeper.config.spec import ROW, Spec, same
from sweeper.errors import Refusal, nearest
from sweeper.objectives.inputs import Inputs
from sweeper.objectives.source import Source
from sweeper.plan import grid, space
from sweeper.plan.keys import Configuration, Resolver
from sweeper.plan.scoring import Scoring
from sweeper.plan.space import Fitted, StudyPlan
from sweeper.records import CellInfo, Manifest, label
from sweeper.trial import Context, Objective


@dataclass(frozen=True)
class Cell:
    axes: dict[str, Any]
    given: dict[str, Any]
    fitted: Fitted
    condition: dict[str, Any]
    study: StudyPlan | None = None
    baseline: bool = False

    @property
    def base(self) -> Configuration:
        return self.fitted.base


@dataclass(frozen=True)
class Plan:
    spec: Spec
    source: Source
    objective: Objective
    resolve: Resolver
    cells: list[Cell]
    scoring: Scoring
    preview: bool
    written: dict[str, str]
    warnings: list[str]

    @property
    def seeds(self) -> range:
        return range(self.spec.first_seed, self.spec.first_seed + self.spec.most_seeds)

    @property
    def studies(self) -> list[StudyPlan]:
        return [cell.study for index, cell in enumerate(self.cells) if cell.study and cell.study.cell == index]

    @property
    def folder(self) -> Path:
        name = re.sub(r"[^\w.-]+", "-", self.spec.name).strip("-.")[:60] or "sweep"
        return storage.local_workspace(self.spec.out) / f"{name}-{self.manifest.id[:8]}"

    def spec_content(self) -> dict[str, Any]:
        """Launchable as it is. It leaves out where it ran, which may hold credentials."""
        content = self.spec.model_dump(exclude_defaults=True, by_alias=True, exclude={"out", "ray", "runner", "time"})
        for name, rule in content.pop("when", {}).items():
            content["grid"][name] = {"values": content["grid"][name], "when": rule}
        return {"format": self.spec.format, "name": self.spec.name, **content, "seeds": self.spec.seeds}

    @staticmethod
    def _shown(values: Mapping[str, Any], paths: Mapping[str, str]) -> dict[str, Any]:
        return {name: paths.get(value, value) if isinstance(value, str) else value for name, value in values.items()}

    @cached_property
    def manifest(self) -> Manifest:
        spec, scores, compared = self.spec, dict(self.objective.scores), dict(self.scoring.compared)
        lead, mode = next(iter(compared), None), self.scoring.selecting
        checked = [cell.base.checked for cell in self.cells]
        caption = list(dict.fromkeys(sentence for found in checked for sentence in found.caption))
        cells = [
            CellInfo(
                axes=self._shown(cell.axes, self.written),
                condition=self._shown(cell.condition, self.written),
                params=cell.base.params,
                fingerprint=cell.base.fingerprint,
                published={} if cell.study else dict(cell.base.checked.published),
                study=cell.study.key if cell.study else None,
                tuned_on=cell.study.cell if cell.study else None,
                space={
                    n: d.model_dump(exclude_defaults=True, exclude={"when"}) for n, d in cell.fitted.dimensions.items()
                },
                baseline=cell.baseline,
                cost=float(cell.base.checked.cost),
            )
            for cell in self.cells
        ]
        pathless = dict.fromkeys(self.written, "")  # moving the data does not make another sweep
        content = [
            [self._shown(c.axes, pathless), sorted(c.condition), c.baseline, c.base.identity, c.study and c.study.key]
            for c in self.cells
        ]
        budget = spec.search.budget if self.studies else None
        trials = max((study.expected_trials for study in self.studies), default=0)
        design: list[Any] = [["budget", budget] if budget else trials]
        design += [[spec.looks, spec.seeds_margin]] if spec.looks or spec.seeds_margin is not None else []
        metric = spec.metric.model_dump(exclude=set() if spec.metric.modes else {"modes"})
        doubt = f"Nothing is reused, now or later: {self.source.doubt}."
        return Manifest(
            id=storage.digest([spec.name, self.preview, metric, content, list(self.seeds), *design]),
            name=spec.name,
            description=spec.description,
            objective=None if self.source.pickled else self.source.reference,
            preset=spec.preset,
            preview=self.preview,
            axes={
                name: list({repr(cell.axes[name]): cell.axes[name] for cell in cells if name in cell.axes}.values())
                for name in spec.grid
            },
            cells=cells,
            seeds=list(self.seeds),
            search_trials=trials,
            metric=spec.metric.name,
            mode=mode,
            compare=lead,
            compare_mode=compared.pop(lead or "", mode),
            scores=scores,
            notes=list(dict.fromkeys([*caption, *(note for found in checked for note in found.notes)])),
            has_figures=self.objective.figures is not None,
            also_compare=compared,
            caption=caption,
            labels={**self.objective.labels, **spec.labels},
            sampler=spec.search.sampler,
            command=spec.command,
            warnings=[*self.warnings, *self.scoring.warnings, *[doubt] * bool(self.source.doubt)],
            budget=budget,
            looks=spec.looks,
            margin=spec.seeds_margin,
            checks_luck=len(self.studies) > 1 and (spec.format > 1 if spec.search.check is None else spec.search.check),
        )


def make_plan(composed: Composed, version: Any = None) -> Plan:
    """`version` stands for the objective's code in keys, where its hash does not."""
    objective, scoring, inputs = composed.objective, Scoring.of(composed.spec.metric, composed.objective), Inputs()
    spec = composed.spec.model_copy(update={"metric": scoring.metric})
    for path in filter(Path.exists, map(Path, composed.written)):
        inputs.watch(path)
    if spec.looks and not scoring.compared:
        raise Refusal("seeds=auto needs a score to settle: set metric.name.")
    for name in spec.conditions:
        if name not in spec.grid and name not in spec.params:
            raise Refusal(f"conditions: {name} is not an axis. {nearest(name, spec.grid)}")
    axes = {name: list(values) for name, values in spec.grid.items() if name not in _not_parameters(spec)}
    for name, value in (pair for row in spec.rows.values() for pair in row.items()):
        axes.setdefault(name, [spec.params[name]] if name in spec.params else []).append(value)
    context = Context(axes, spec.preset or "full", spec.format)
    resolve = Resolver(objective, version or composed.source.version, context, spec.files, inputs)
    cells: dict[str, Cell] = {}
    for point in grid.points(spec):
        cell = _cell(spec, point, resolve)
        cells.setdefault(repr(cell.axes), cell)
    _refuse_idle_rows(spec, list(cells.values()))
    spec = _without_idle_settings(spec, list(cells.values()), composed.optional)
    planned = _with_studies(spec, _with_baseline(spec, _with_conditions(list(cells.values()))), objective.pauses)
    plan = Plan(
        spec,
        composed.source,
        objective,
        resolve,
        planned,
        scoring,
        composed.preview,
        composed.written,
        composed.warnings,
    )
    grid.refuse_too_many(len(planned) * spec.most_seeds + sum(study.expected_trials for study in plan.studies))
    return plan


def _not_parameters(spec: Spec) -> set[str]:
    """The axes that the objective does not see."""
    return {"search", ROW} if spec.rows else {"search"}


def _refuse_idle_rows(spec: Spec, cells: list[Cell]) -> None:
    """A setting of a row that its cells ignore would pass for a part that does not matter."""
    for name in spec.grid[ROW] if spec.rows else ():
        own = [cell for cell in cells if cell.axes[ROW] == name]
        for key in (key for key in spec.rows[name] if own and not any(key in cell.base.params for cell in own)):
            raise Refusal(
                f"The row {name} sets {key}: {own[0].base.checked.unused.get(key, 'the objective ignores it')}."
            )


def _cell(spec: Spec, point: dict[str, Any], resolve: Resolver) -> Cell:
    whole, point = point, grid.applying(spec, point)
    named = point.get("search")
    row, apart = grid.row_of(spec, point), _not_parameters(spec)
    given = {name: value for name, value in grid.settings(spec, point).items() if name not in apart}
    for name in (name for name, value in given.items() if isinstance(value, dict)):
        if inner := next((other for other in given if other.startswith(f"{name}.")), None):
            raise Refusal(f"{inner} lies inside {name}, whose values are whole mappings. Change those instead.")
    dimensions = {} if named == NO_SEARCH else spec.search.spaces.get(str(named), {}) | spec.search.space
    open_ones = {name: options for name, options in dimensions.items() if name not in point | row}
    fitted = space.fit(open_ones, given, resolve, {name: point[name] for name in apart if name in point}, row)
    axes = {
        name: value for name, value in whole.items() if name in fitted.base.params or name in apart or name not in point
    }
    if named is not None and not fitted.dimensions:
        axes["search"] = NO_SEARCH
    patterns = resolve.objective.conditions
    varied = {name: given[name] for other in spec.rows.values() for name in other if name in given} | axes
    conditions = [name for name in varied if name in spec.conditions or any(fnmatch.fnmatch(name, p) for p in patterns)]
    return Cell(axes, given, fitted, {**fitted.base.checked.conditions, **{name: varied[name] for name in conditions}})


def _without_idle_settings(spec: Spec, cells: list[Cell], optional: set[str]) -> Spec:
    """A setting that no cell uses is a mistake, unless a preset or a named search brought it."""
    used = {name for cell in cells for name in cell.base.params} | _not_parameters(spec)
    searched = {name for cell in cells for name in cell.fitted.dimensions}
    unused = {name: why for cell in reversed(cells) for name, why in cell.base.checked.unused.items()}
    idle = [name for name in (*spec.grid, *spec.params) if name not in used and name not in optional]
    idle += [name for name in spec.search.space if name not in used | optional and not fnmatch.filter(used, name)]
    idle += [name for name in spec.when if not any(name in cell.axes and name in cell.given for cell in cells)]
    conditional = {*spec.when, *(name for name, options in spec.search.space.items() if all(o.when for o in options))}
    idle += [n for n in spec.search.space if n in conditional and n not in searched | optional and spec.format > 1]
    if idle:
        why = unused.get(idle[0], "its when holds in none" if idle[0] in conditional else "the objective ignores it")
        raise Refusal(
            f"{idle[0]} applies to no cell of this sweep: {why}. Remove it (~{idle[0]}), or change what runs."
        )
    if (spec.search.space or spec.search.spaces) and not searched:
        reasons = [
            unused[name]
            for name in (*spec.search.space, *(n for s in spec.search.spaces.values() for n in s))
            if name in unused
        ]
        raise Refusal(f"The search has no dimension that applies to any cell{': ' + reasons[0] if reasons else ''}.")

    def kept(dimensions: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: options for name, options in dimensions.items() if name in searched or fnmatch.filter(searched, name)
        }

    spaces = {name: kept(dimensions) for name, dimensions in spec.search.spaces.items()}
    search = spec.search.model_copy(update={"space": kept(spec.search.space), "spaces": spaces})
    params = {
        name: value
        for name, value in spec.params.items()
        if name in used and (name not in spec.grid or name in spec.when)
    }
    return spec.model_copy(update={"params": params, "search": search})


def _with_conditions(cells: list[Cell]) -> list[Cell]:
    """Keep only what tells one condition from another."""
    names = {name for cell in cells for name in cell.condition}
    varied = {name for name in names if len({repr(cell.condition.get(name)) for cell in cells}) > 1}
    return [replace(cell, condition={k: v for k, v in cell.condition.items() if k in varied}) for cell in cells]


def _with_baseline(spec: Spec, cells: list[Cell]) -> list[Cell]:
    if spec.baseline is None:
        return cells
    rule = spec.baseline
    if not isinstance(rule, dict):
        rule = {name: rule for name, values in spec.grid.items() if any(same(rule, one, values) for one in values)}
        if len(rule) != 1:
            raise Refusal(
                f"baseline={spec.baseline} must be a value of exactly one axis; or write baseline.AXIS=VALUE."
            )
    for name in rule:
        if name not in spec.grid and name not in spec.params:
            raise Refusal(f"baseline: {name} is not an axis. {nearest(name, spec.grid)}")
    # A cell to which an axis does not apply matches on the others.
    marked = [
        bool(rule.keys() & (values := spec.params | cell.axes).keys())
        and grid.matches({name: wanted for name, wanted in rule.items() if name in values}, values, spec.grid)
        for cell in cells
    ]
    groups = [storage.digest(cell.condition) for cell, mark in zip(cells, marked) if mark]
    if not groups or len(set(groups)) < len(groups):
        amount = "several cells of one condition; name more axes" if groups else "no cell"
        raise Refusal(f"baseline ({label(rule)}) matches {amount}.")
    return [replace(cell, baseline=mark) for cell, mark in zip(cells, marked)]


def _with_studies(spec: Spec, cells: list[Cell], pauses: bool) -> list[Cell]:
    """A shared study runs on the baseline, or else the first, of the cells with one condition and one space."""
    name, mode = spec.metric.name, spec.metric.mode
    owners: dict[str, StudyPlan] = {}
    planned = list(cells)
    for index in sorted(range(len(cells)), key=lambda index: not cells[index].baseline):
        if (cell := cells[index]).fitted.dimensions:
            if name is None or mode == "none":
                raise Refusal("A search needs something to select on: set metric.name, and metric.mode to max or min.")
            if name.startswith("test/"):
                raise Refusal(
                    f"metric.name={name}: a search selects on validation. Compare on test with metric.compare."
                )
            study = StudyPlan.of(index, cell.given, cell.fitted, spec, pauses)
            shape = [cell.condition, {key: dimension.model_dump() for key, dimension in cell.fitted.dimensions.items()}]
            group = storage.digest(shape) if spec.search.scope == "shared" else study.key
            planned[index] = replace(cell, study=owners.setdefault(group, study))
    return planned
