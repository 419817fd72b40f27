"""Finds the settings that no cell uses. One that the user chose is a mistake; one from a preset is dropped."""

import fnmatch

from sweeper.config.spec import ROW, Space, Spec
from sweeper.errors import Refusal
from sweeper.plan import grid
from sweeper.plan.cells import Cell

_IGNORED = "the objective ignores it"


def refuse_unused_settings(spec: Spec, cells: list[Cell], optional: set[str]) -> None:
    """Refuse a setting, other than the `optional` ones, that has no effect on any cell, and say why."""
    if spec.rows:
        _refuse_unused_row_settings(spec, cells)

    reasons: dict[str, str] = {}
    for cell in cells:
        reasons = dict(cell.base.checked.unused) | reasons
    conditional = _conditional_names(spec)
    unused = _unused_names(spec, cells, optional)
    if unused:
        name = unused[0]
        reason = reasons.get(name, "its when holds in none" if name in conditional else _IGNORED)
        raise Refusal(f"{name} applies to no cell of this sweep: {reason}. Remove it (~{name}), or change what runs.")

    if (spec.search.space or spec.search.spaces) and not _searched_names(cells):
        message = "The search has no dimension that applies to any cell"
        spaces = [spec.search.space, *spec.search.spaces.values()]
        explained = [name for space in spaces for name in space if name in reasons]
        if explained:
            message += f": {reasons[explained[0]]}"
        raise Refusal(f"{message}.")


def drop_unused_settings(spec: Spec, cells: list[Cell]) -> Spec:
    """Return the spec without the fixed values and dimensions that no cell uses, so that it launches as it is."""
    used = _used_names(spec, cells)
    searched = _searched_names(cells)
    hidden_by_an_axis = spec.grid.keys() - spec.when.keys()
    params = {name: value for name, value in spec.params.items() if name in used and name not in hidden_by_an_axis}
    space = _searched_part(spec.search.space, searched)
    spaces = {name: _searched_part(named, searched) for name, named in spec.search.spaces.items()}
    search = spec.search.model_copy(update={"space": space, "spaces": spaces})
    return spec.model_copy(update={"params": params, "search": search})


def _refuse_unused_row_settings(spec: Spec, cells: list[Cell]) -> None:
    """Refuse a row's setting that its cells ignore, since that would pass for a part that does not matter."""
    for row in spec.grid[ROW]:
        row_cells = [cell for cell in cells if cell.axes[ROW] == row]
        if not row_cells:
            continue
        for name in spec.rows[row]:
            if not any(name in cell.base.params for cell in row_cells):
                raise Refusal(f"The row {row} sets {name}: {row_cells[0].base.checked.unused.get(name, _IGNORED)}.")


def _unused_names(spec: Spec, cells: list[Cell], optional: set[str]) -> list[str]:
    """Return the parameters that the objective ignores in every cell, and then those whose `when` never holds."""
    used = _used_names(spec, cells)
    searched = _searched_names(cells)
    names = []
    for name in (*spec.grid, *spec.params):
        if name not in used and name not in optional:
            names.append(name)
    for name in spec.search.space:
        if not _matches_any(name, used) and name not in optional:
            names.append(name)
    for name in spec.when:
        if not any(name in cell.axes and name in cell.given for cell in cells):
            names.append(name)
    conditional_dimensions = _conditional_names(spec) & spec.search.space.keys()
    return names + sorted(conditional_dimensions - searched - optional)


def _conditional_names(spec: Spec) -> set[str]:
    """Return the axes that have a `when`, and the dimensions all of whose alternatives do."""
    dimensions = {name for name, options in spec.search.space.items() if all(option.when for option in options)}
    return dimensions | spec.when.keys()


def _used_names(spec: Spec, cells: list[Cell]) -> set[str]:
    """Return the parameters that some cell's trials receive, and the sweep's own axes."""
    return {name for cell in cells for name in cell.base.params}.union(grid.sweep_axes(spec))


def _searched_names(cells: list[Cell]) -> set[str]:
    """Return the parameters that some cell searches."""
    return {name for cell in cells for name in cell.space.dimensions}


def _searched_part(space: Space, searched: set[str]) -> Space:
    """Return the dimensions of a space that some cell searches."""
    return {name: options for name, options in space.items() if _matches_any(name, searched)}


def _matches_any(dimension: str, names: set[str]) -> bool:
    """Return whether a dimension's name, which may be a pattern such as `learner.*`, stands for one of `names`."""
    return dimension in names or len(fnmatch.filter(names, dimension)) > 0
