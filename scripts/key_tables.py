"""Rewrites the tables of keys in docs/configuration.md from the fields of the spec and of the few-shot trainer.

A field's docstring is its meaning. The trainer's defaults are those that a launch would complete a cell with.
"""

import ast
import functools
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
HEADER = "| key | takes | default | meaning |\n|---|---|---|---|\n"
TYPE_NAMES = {
    bool: "`true`, `false`",
    int: "integer",
    float: "number",
    str: "text",
    list: "list",
    tuple: "list",
    dict: "mapping",
    Any: "any value",
}
# The table also gives the defaults of these cells, where they differ from those of the default model.
OTHER_CELLS = {
    "transformers": {"model": "distilbert"},
    "encoder": {"model": "encoder"},
    "matching": {"model": "matching"},
    "classify": {"episode.kind": "classify"},
}


def field_docstrings(section: type) -> dict[str, str]:
    """Return the docstring below each field of a class, on one line."""
    statements = ast.parse(inspect.getsource(section)).body[0].body
    docstrings = {}
    for statement, following in itertools.pairwise(statements):
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
            docstrings[statement.target.id] = " ".join(following.value.value.split())
    return docstrings


def dotted_fields(section: type, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yield the dotted name, the type and the docstring of each field of a section and of the sections inside it."""
    docstrings = field_docstrings(section)
    for name, hint in typing.get_type_hints(section).items():
        if isinstance(hint, type) and issubclass(hint, spec.Section | config.Section):
            yield from dotted_fields(hint, f"{name}.")
        else:
            yield prefix + name, hint, docstrings.get(name, "")


def describe_type(hint: Any) -> str:
    """Return in words which values a type allows."""
    origin = typing.get_origin(hint) or hint
    arguments = typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return ", ".join(describe_type(argument) for argument in arguments if argument is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{argument}`" for argument in arguments)
    return TYPE_NAMES[origin]


def describe_value(value: Any) -> str:
    """Return a default as it would be typed, or nothing for an empty one."""
    if value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def sweep_rows() -> Iterator[tuple[str, ...]]:
    """Yield a row for each key of the sweep."""
    for name, hint, meaning in dotted_fields(spec.Spec):
        field = spec.Spec.model_fields.get(name)
        key = field.alias if field and field.alias else name
        if key in spec.OWN_KEYS and key != "format":
            default = functools.reduce(getattr, name.split("."), spec.Spec())
            yield f"`{key}`", describe_type(hint), describe_value(default), meaning


def trainer_rows() -> Iterator[tuple[str, ...]]:
    """Yield a row for each key of the few-shot trainer, but for `select.*`, which follow `eval.*`."""
    context = Context(preset="full")
    usual = defaults.complete({}, context).flat()
    others = {label: defaults.complete(given, context).flat() for label, given in OTHER_CELLS.items()}
    for name, hint, meaning in dotted_fields(config.Config):
        key = name.removesuffix(".name")
        if key in config.KEYS and not key.startswith("select."):
            yield f"`{key}`", describe_type(hint), describe_defaults(key, usual, others), meaning


def describe_defaults(key: str, usual: dict[str, Any], others: dict[str, dict[str, Any]]) -> str:
    """Return a key's usual default, and then each different one with the cells that have it."""
    labels_by_default: dict[str, list[str]] = {}
    for label, cell in others.items():
        if cell[key] != usual[key] and key not in OTHER_CELLS[label]:
            labels_by_default.setdefault(describe_value(cell[key]), []).append(label)
    parts = [describe_value(usual[key])]
    parts += [f"{', '.join(labels)}: {default}" for default, labels in labels_by_default.items()]
    return "; ".join(part for part in parts if part)


def generated(page: str) -> str:
    """Return the page with the rows of its two tables of keys replaced."""
    before, between, after = re.split(re.escape(HEADER) + r"(?:\|.*\n)*", page)
    return before + table(sweep_rows()) + between + table(trainer_rows()) + after


def table(rows: Iterator[tuple[str, ...]]) -> str:
    """Return a table of keys as Markdown."""
    return HEADER + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(generated(PAGE.read_text()))
