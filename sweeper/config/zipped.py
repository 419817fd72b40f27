"""Checks the groups of axes under `zip`, and keeps them in step when one of them is typed over."""

from sweeper.config.draft import Draft
from sweeper.errors import Refusal, nearest


def settle_zip(draft: Draft) -> None:
    """Rewrite the draft's `zip` as the groups that still have several axes."""
    remaining = []
    for group in _read_groups(draft):
        _follow_typed_values(draft, group)
        axes = [name for name in group if name in draft.grid]
        if len(axes) > 1:
            remaining.append(axes)
    draft.settings["zip"] = remaining


def _read_groups(draft: Draft) -> list[list[str]]:
    """Return the groups under `zip`. A plain list of names is one group."""
    groups = draft.settings.get("zip") or []
    if isinstance(groups, list) and groups and all(isinstance(name, str) for name in groups):
        groups = [groups]
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise Refusal("zip must list the axes that vary together, such as zip: [[model, learner]].")
    known = {*draft.grid, *draft.params, *draft.space, *draft.retyped}
    for group in groups:
        for name in group:
            if not isinstance(name, str) or name not in known:
                raise Refusal(f"zip: {name} is not an axis. {nearest(str(name), draft.grid)}")
    return groups


def _follow_typed_values(draft: Draft, group: list[str]) -> None:
    """Keep the positions of a group that have the typed values, if those were all on their axes already.

    With `depth: [1, 2, 3]` zipped to `width: [10, 20, 30]`, typing `depth=1,3` leaves `width: [10, 30]`.
    """
    retyped = {name: draft.retyped[name] for name in group if name in draft.retyped}
    if not retyped:
        return
    columns = {}
    for name in group:
        column = retyped[name].before if name in retyped else draft.grid.get(name)
        if not isinstance(column, list):
            return
        columns[name] = column
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        return

    positions = list(range(lengths.pop()))
    for before, typed in retyped.values():
        if not all(value in before for value in typed):
            return
        positions = [position for position in positions if before[position] in typed]
    for name in group:
        if positions and name in draft.grid:
            draft.grid[name] = [columns[name][position] for position in positions]
