"""Describes a plan as the manifest that is stored with its results, and gives the sweep its id."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.direction import is_test_score
from sweeper.records import CellInfo, Manifest

if TYPE_CHECKING:
    from sweeper.plan.cells import Cell, Plan


def build_manifest(plan: "Plan") -> Manifest:
    """Return all that reports need to know about a plan, as plain data."""
    spec = plan.spec
    cells = [_describe_cell(cell, plan.written) for cell in plan.cells]
    budget = spec.search.budget if plan.studies else None
    search_trials = max((study.expected_trials() for study in plan.studies), default=0)

    other_scores = dict(plan.scoring.compared)
    leading_score = next(iter(other_scores), None)
    leading_direction = other_scores.pop(leading_score) if leading_score else plan.scoring.selecting

    caption = [sentence for cell in plan.cells for sentence in cell.base.checked.caption]
    if plan.studies and is_test_score(str(spec.metric.name)):
        caption.append("Settings were tuned on the test score, which flatters it.")
    notes = [note for cell in plan.cells for note in cell.base.checked.notes]
    warnings = [*plan.warnings, *plan.scoring.warnings]
    if plan.source.why_not_reusable:
        warnings.append(f"Nothing is reused, now or later: {plan.source.why_not_reusable}.")

    return Manifest(
        id=_sweep_id(plan, budget),
        name=spec.name,
        description=spec.description,
        objective=None if plan.source.pickled else plan.source.reference,
        preset=spec.preset,
        preview=plan.preview,
        axes={name: _values_on_axis(name, cells) for name in spec.grid},
        cells=cells,
        seeds=list(plan.seeds),
        search_trials=search_trials,
        metric=spec.metric.name,
        mode=plan.scoring.selecting,
        compare=leading_score,
        compare_mode=leading_direction,
        scores=dict(plan.objective.scores),
        notes=list(dict.fromkeys(caption + notes)),
        has_figures=plan.objective.figures is not None,
        also_compare=other_scores,
        caption=list(dict.fromkeys(caption)),
        labels={**plan.objective.labels, **spec.labels},
        sampler=spec.search.sampler,
        command=spec.command,
        epoch=spec.metric.epoch,
        warnings=warnings,
        budget=budget,
        interim_seeds=spec.interim_seeds,
        margin=spec.seeds_margin,
        repeats=spec.search.repeats if spec.search.check and _tunes_cells_apart(plan) else 1,
    )


def _tunes_cells_apart(plan: "Plan") -> bool:
    """Return whether some condition has cells whose settings do not all come from one search."""
    studies = defaultdict(set)
    for cell in plan.cells:
        studies[storage.digest(cell.condition)].add(cell.study.key if cell.study else None)
    return any(len(keys) > 1 for keys in studies.values())


def _sweep_id(plan: "Plan", budget: int | None) -> str:
    """Return the hash that names the sweep's folder.

    A setting that is at its default adds nothing to the hash, so that a new key leaves stored sweeps their ids.
    """
    spec = plan.spec
    without_paths = dict.fromkeys(plan.written, "")  # Moving the data does not make another sweep.
    cells = []
    for cell in plan.cells:
        axes = _replace_paths(cell.axes, without_paths)
        study_key = cell.study.key if cell.study else None
        cells.append([axes, sorted(cell.condition), cell.baseline, cell.base.identity, study_key])
    metric = spec.metric.model_dump(include={"name", "mode", "compare"}) | spec.metric.model_dump(exclude_defaults=True)
    search_size = ["budget", budget] if budget else 0
    parts = [spec.name, plan.preview, metric, cells, list(plan.seeds), search_size]
    if spec.interim_seeds or spec.seeds_margin is not None:
        parts.append([spec.interim_seeds, spec.seeds_margin])
    return storage.digest(parts)


def _describe_cell(cell: "Cell", written_paths: Mapping[str, str]) -> CellInfo:
    """Return a cell as plain data, with its paths as the user wrote them."""
    space = {
        name: dimension.model_dump(exclude_defaults=True, exclude={"when"})
        for name, dimension in cell.space.dimensions.items()
    }
    return CellInfo(
        axes=_replace_paths(cell.axes, written_paths),
        condition=_replace_paths(cell.condition, written_paths),
        params=cell.base.params,
        fingerprint=cell.base.fingerprint,
        published={} if cell.study else dict(cell.base.checked.published),
        study=cell.study.key if cell.study else None,
        tuned_on=cell.study.cell if cell.study else None,
        space=space,
        baseline=cell.baseline,
        cost=float(cell.base.checked.cost),
    )


def _replace_paths(values: Mapping[str, Any], replacements: Mapping[str, str]) -> dict[str, Any]:
    """Return `values` with each absolute path swapped for its replacement."""
    replaced = dict(values)
    for name, value in values.items():
        if isinstance(value, str) and value in replacements:
            replaced[name] = replacements[value]
    return replaced


def _values_on_axis(name: str, cells: list[CellInfo]) -> list[Any]:
    """Return the distinct values that the cells have on an axis. `repr` tells 1 from 1.0 and from true."""
    by_repr = {repr(cell.axes[name]): cell.axes[name] for cell in cells if name in cell.axes}
    return list(by_repr.values())
