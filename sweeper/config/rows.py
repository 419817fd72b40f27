"""Reads named cells: `rows`, and `without`, which stands for the full system and a row for each part taken away."""

from collections.abc import Collection, Mapping
from typing import Any

from sweeper import catalog
from sweeper.config.spec import ROW
from sweeper.errors import Refusal, nearest

FULL = "full"

Rows = dict[str, dict[str, Any]]


def read_rows(key: str, given: Any, where: str) -> Rows:
    """Return each row's settings under dotted names. `key` is `rows` or `without`, and `given` is its value."""
    is_valid = isinstance(given, Mapping) and all(isinstance(row, Mapping | None) for row in given.values())
    if not given or not is_valid:
        raise Refusal(
            f"{where}: {key} must map each row's name to what it sets, such as `no dropout: {{dropout: 0}}`. "
            f"A parameter of that name goes as params.{key}."
        )
    rows = {str(name): catalog.flatten(row or {}) for name, row in given.items()}
    if key == "rows":
        return rows
    if FULL in rows:
        raise Refusal(f"{where}: without has a row named {FULL} already, the system with nothing taken away.")
    return {FULL: {}, **rows}


def rows_for_switches(switches: list[Any]) -> Rows:
    """Return what `without: [attention]` stands for: a row that turns off each of the listed switches."""
    return {f"no {name}": {name: False} for name in switches}


def review_rows(rows: Rows, chosen: list[str], typed_keys: Collection[str]) -> list[str]:
    """Refuse a chosen row that does not exist, and return a warning for each typed key that some rows overrule."""
    for name in chosen:
        if name not in rows:
            raise Refusal(f"{ROW}={name}: there is no such row. {nearest(name, rows)}")
    warnings = []
    for key in typed_keys:
        overruling = [name for name in chosen if key in rows[name]]
        if len(overruling) == len(chosen):
            raise Refusal(f"{key} applies to no cell: every row sets it. Change the rows instead.")
        if overruling:
            warnings.append(f"{key} as typed does not reach the rows that set it: {', '.join(overruling)}.")
    return warnings
