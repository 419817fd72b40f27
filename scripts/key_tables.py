"""Rewrites the tables of keys in docs/configuration.md from the spec's and the trainer's own fields.

A field's docstring is its meaning. The trainer's defaults are those that a launch would complete a cell with.
"""

import ast
import inspect
import itertools
import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

from sweeper.config import spec
from sweeper.fewshot import config, defaults
from sweeper.trial import Context

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
KINDS = {bool: "`true`, `false`", int: "integer", float: "number", str: "text", list: "list", tuple: "list"}
KINDS |= {dict: "mapping", Any: "any value"}
USUAL = {
    "": {},
    "transformers": {"model": "distilbert"},
    "encoder": {"model": "encoder"},
    "matching": {"model": "matching"},
    "classify": {"episode.kind": "classify"},
}


def _meanings(section: type) -> dict[str, str]:
    body = ast.parse(inspect.getsource(section)).body[0].body
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _fields(section: type, prefix: str = "") -> Iterator[tuple[str, Any, str | None]]:
    """Each dotted name with its type and meaning."""
    meanings = _meanings(section)
    for name, hint in typing.get_type_hints(section).items():
        if isinstance(hint, type) and issubclass(hint, spec.Section | config.Section):
            yield from _fields(hint, f"{name}.")
        else:
            yield prefix + name, hint, meanings.get(name)


def _takes(hint: Any) -> str:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return ", ".join(_takes(part) for part in parts if part is not NoneType)
    return ", ".join(f"`{part}`" for part in parts) if origin is Literal else KINDS[origin]


def _shown(value: Any) -> str:
    if value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def sweep_rows() -> Iterator[tuple[str, ...]]:
    for name, hint, meaning in _fields(spec.Spec):
        key = getattr(spec.Spec.model_fields.get(name), "alias", None) or name
        if key in spec.OWN_KEYS and key != "format":
            default: Any = spec.Spec()
            for part in name.split("."):
                default = getattr(default, part)
            yield f"`{key}`", _takes(hint), _shown(default), meaning


def trainer_rows() -> Iterator[tuple[str, ...]]:
    cells = {label: defaults.complete(given, Context(preset="full")).flat() for label, given in USUAL.items()}
    for name, hint, meaning in _fields(config.Config):
        key = name.removesuffix(".name")
        if key in config.KEYS and not key.startswith("select."):
            others: dict[str, list[str]] = {}
            for label, cell in cells.items():
                if cell[key] != cells[""][key] and key not in USUAL[label]:
                    others.setdefault(_shown(cell[key]), []).append(label)
            shown = [_shown(cells[""][key]), *(f"{', '.join(labels)}: {value}" for value, labels in others.items())]
            yield f"`{key}`", _takes(hint), "; ".join(filter(None, shown)), meaning


def generated(page: str) -> str:
    """The page, with the rows of its first two tables replaced."""
    tables = ("".join(f"| {' | '.join(row)} |\n" for row in rows) for rows in (sweep_rows(), trainer_rows()))
    header = "| key | takes | default | meaning |\n|---|---|---|---|\n"
    return re.sub(re.escape(header) + r"(\|.*\n)*", lambda _: header + next(tables), page)


if __name__ == "__main__":
    PAGE.write_text(generated(PAGE.read_text()))
