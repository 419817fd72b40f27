"""Named cells: `rows`, and `without`, which is the full system and a row for each part taken away."""

from collections.abc import Collection, Mapping
from typing import Any

from sweeper import catalog
from sweeper.config.spec import ROW
from sweeper.errors import Refusal, nearest

FULL = "full"


def read(key: str, given: Any, params: Mapping[str, Any], where: str) -> dict[str, dict[str, Any]]:
    """`without` may also list switches, each of which a row turns off."""
    if key == "without" and isinstance(given, list) and all(params.get(str(name)) is True for name in given):
        given = {f"no {name}": {name: False} for name in given}
    if (
        not isinstance(given, Mapping)
        or not given
        or not all(isinstance(row, Mapping | None) for row in given.values())
    ):
        raise Refusal(f"{where}: {key} must map each row's name to what it sets, such as `no dropout: {{dropout: 0}}`.")
    rows = {str(name): catalog.flatten(row or {}) for name, row in given.items()}
    if key == "without" and FULL in rows:
        raise Refusal(f"{where}: without has a row named {FULL} already, the system with nothing taken away.")
    return {FULL: {}, **rows} if key == "without" else rows


def review(rows: Mapping[str, Mapping[str, Any]], chosen: list[Any], typed: Collection[str]) -> list[str]:
    """A row holds even over what is typed. Returns warnings of that."""
    warnings = []
    for name in chosen:
        if name not in rows:
            raise Refusal(f"{ROW}={name}: there is no such row. {nearest(str(name), rows)}")
    for key in typed:
        setting = [name for name in chosen if key in rows[name]]
        if len(setting) == len(chosen):
            raise Refusal(f"{key} applies to no cell: every row sets it. Change the rows instead.")
        warnings += [f"{key} as typed does not reach the rows that set it: {', '.join(setting)}."] * bool(setting)
    return warnings
