"""Compares and wraps parameter values, in which `1`, `1.0` and `true` are different things."""

from collections.abc import Sequence
from typing import Any


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def is_number(value: Any) -> bool:
    """Return whether a value is an integer or a float. A boolean is neither."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def same_value(value: Any, other: Any, among: Sequence[Any] = ()) -> bool:
    """Return whether two values are the same.

    `true` is never 1. `1.0` is 1, unless the values that they stand `among`, such as an axis, have both.
    """
    if value != other or isinstance(value, bool) != isinstance(other, bool):
        return False
    if type(value) is type(other):
        return True
    types_present = {type(candidate) for candidate in among if candidate == value}
    return type(value) not in types_present or type(other) not in types_present
