"""Turn the keyword arguments of `sweeper.run` into the values that an ablation file would hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_SECTIONS_OF_PARAMETERS = ("params", "rows", "without")


def as_file_content(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with lists, strings and numbers in place of Python's other ways to write them.

    A tuple that is a parameter's value stays a tuple, as `(0.9, 0.99)` does in `params={"betas": (0.9, 0.99)}` and in
    `grid={"betas": [(0.9, 0.99)]}`. A tuple that lists things, as in `grid={"x": (1, 2)}`, becomes a list.
    """
    return {key: _tuples_as_lists(_as_builtin(value), (key,)) for key, value in settings.items()}


def _as_builtin(value: Any) -> Any:
    """Replace paths, ranges and NumPy's arrays and numbers, at any depth, with strings, lists and Python's numbers."""
    if isinstance(value, Mapping):
        return {key: _as_builtin(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_builtin(part) for part in value)
    if isinstance(value, list | range):
        return [_as_builtin(part) for part in value]
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return value


def _tuples_as_lists(value: Any, keys: tuple[Any, ...]) -> Any:
    """Replace the tuples that list things with lists. `keys` lead from the top of the settings to `value`."""
    section = keys[0]
    if section in _SECTIONS_OF_PARAMETERS and len(keys) > 1:
        return value
    if isinstance(value, Mapping):
        return {key: _tuples_as_lists(part, (*keys, key)) for key, part in value.items()}
    if not isinstance(value, list | tuple):
        return value
    lists_values_of_a_parameter = section == "grid" or keys[-1] == "choices"
    if lists_values_of_a_parameter:
        return list(value)
    return [_tuples_as_lists(part, keys) for part in value]
