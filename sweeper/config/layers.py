"""Merging one source of settings over the earlier ones. Whatever says what a parameter is last, wins."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.config import rows
from sweeper.config.overrides import Axis, Override, Searched
from sweeper.config.spec import OWN_KEYS, ROW, SECTIONS, Dimension, listed
from sweeper.errors import Refusal, nearest

NO_SEARCH = "none"
RIVALS = {"search.trials": "search.budget", "search.budget": "search.trials", "seeds": "seeds.max"}
"""Keys that exclude each other. The one that is set later holds."""


def refuse_rivals(settings: Mapping[str, Any], where: str = "") -> None:
    for key, rival in RIVALS.items():
        if key in settings and rival in settings and settings[key] != "auto":
            raise Refusal(f"{where}{key}={settings[key]} and {rival}={settings[rival]} exclude each other; give one.")


@dataclass
class Draft:
    own: dict[str, Any] = field(default_factory=dict)
    """The sweep's own settings, under dotted keys."""
    params: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    space: dict[str, Any] = field(default_factory=dict)
    spaces: dict[str, Any] = field(default_factory=dict)
    narrowed: dict[str, tuple[list[Any], list[Any]]] = field(default_factory=dict)
    """Axes that were typed over: their values before, and as typed."""
    pinned: list[str] = field(default_factory=list)
    """Search dimensions that a typed value replaced."""
    optional: set[str] = field(default_factory=set)
    """Keys from a preset or a named search, which may have no effect without that being a mistake."""
    offered: set[str] = field(default_factory=set)
    """Dimensions of the package's named searches, which an objective need not have."""
    when: dict[str, dict[str, Any]] = field(default_factory=dict)
    named_search: bool = False
    without: bool = False
    origins: dict[str, Path] = field(default_factory=dict)
    """The folder that each key's relative paths start from."""

    def merge(self, content: Mapping[str, Any], origin: Path, where: str, optional: bool = False) -> None:
        content = dict(content)
        refuse_rivals(catalog.flatten(content), f"{where}: ")
        for section in ("params", "grid"):
            if not isinstance(content.get(section) or {}, Mapping):
                raise Refusal(f"{where}: {section} must map names to values.")
        params, grid = catalog.flatten(content.pop("params", None) or {}), {}
        for key, (values, when) in _axes(content.pop("grid", None) or {}, where).items():
            grid[key], self.when[key] = values, when
        search = content.pop("search", None)
        for key, value in params.items():
            self._forget(key)
            self.params[key] = value
        self.grid |= grid
        for key in grid:
            self.space.pop(key, None)
        for key in (*params, *grid):
            self.origins[key] = origin
            (self.optional.add if optional and key in params else self.optional.discard)(key)
        for key in [key for key in ("rows", "without") if key in content]:
            if "rows" in content and "without" in content:
                raise Refusal(f"{where}: give rows or without, not both.")
            self.own["rows"], self.without = rows.read(key, content.pop(key), self.params, where), key == "without"
            self.grid = {ROW: list(self.own["rows"])} | {k: v for k, v in self.grid.items() if k != ROW or k in grid}
            self.origins[ROW] = origin
        if isinstance(content.get("command"), list):
            content["command"] = shlex.join(map(str, content["command"]))
        if isinstance(search, Mapping):
            self._merge_search(search, origin, where)
        elif search is not None:
            self.choose_search(search, origin)
        if isinstance(grid.get("search"), list):
            self.choose_search(grid["search"], origin, replacing=False)
        for key, value in content.items():
            if key == "seeds" and isinstance(value, Mapping):
                self.set_own("seeds", "auto", origin)
            if key == "metric" and isinstance(value, str):
                value = {"name": value}
            parts = (
                catalog.flatten(value, f"{key}.") if key in SECTIONS and isinstance(value, Mapping) else {key: value}
            )
            for name, part in parts.items():
                self.set_own(name, part, origin, f"{where}: ")

    def set_own(self, key: str, value: Any, origin: Path, where: str = "") -> None:
        if key == "labels" and isinstance(value, Mapping):
            value = self.own.get(key, {}) | {
                f"{name}={inner}" if isinstance(given, Mapping) else str(name): text
                for name, given in value.items()
                for inner, text in (given.items() if isinstance(given, Mapping) else [(None, given)])
            }
        for mapping in ("baseline", "metric.modes", "labels"):
            if key.startswith(f"{mapping}."):
                before = self.own.get(mapping)
                key, value = mapping, (before if isinstance(before, dict) else {}) | {key[len(mapping) + 1 :]: value}
        if key not in OWN_KEYS:
            raise Refusal(
                f"{where}unknown key {key}. {nearest(key, OWN_KEYS)} An objective's parameters go under params."
            )
        self.own[key], self.origins[key] = value, origin
        if key == "seeds.max":
            self.own["seeds"] = "auto"
        elif key in RIVALS and value != "auto":
            self.own.pop(RIVALS[key], None)

    def _merge_search(self, search: Mapping[str, Any], origin: Path, where: str) -> None:
        for key, value in search.items():
            if key == "name":
                self.choose_search(value, origin)
            elif key in ("space", "spaces") and not isinstance(value, Mapping):
                raise Refusal(f"{where}: search.{key} must map names to dimensions, such as lr: {{low: 0.1, high: 1}}.")
            elif key == "spaces":
                if not all(isinstance(space, Mapping) for space in value.values()):
                    raise Refusal(f"{where}: search.spaces must map each name to a space.")
                self.spaces |= value
            elif key == "space":
                self.space |= (space := _dimensions(value))
                self.optional -= space.keys()
                for name in space:
                    self.grid.pop(name, None)
            else:
                self.set_own(f"search.{key}", value, origin, f"{where}: ")

    def choose_search(self, names: Any, origin: Path, replacing: bool = True) -> None:
        """A named space replaces the dimensions so far; several names make an axis."""
        names = [
            NO_SEARCH if name in (None, False) else str(name)
            for name in (names if isinstance(names, list) else [names])
        ]
        for name in names:
            if name != NO_SEARCH and name not in self.spaces:
                content = catalog.read_yaml(path := catalog.find("search", name, origin))
                if not isinstance(content.get("space"), Mapping):
                    raise Refusal(f"{path} must have a space that maps names to dimensions.")
                self.spaces[name] = _dimensions(content.pop("space"))
                if path.is_relative_to(catalog.BUILT_IN):
                    self.offered |= self.spaces[name].keys()
                self.named_search = True
                for key in content.keys() - {"description"}:
                    if RIVALS.get(f"search.{key}") in self.own:
                        continue
                    self.set_own(f"search.{key}", self.own.get(f"search.{key}", content[key]), origin, f"{path}: ")
            self.optional |= self.spaces.get(name, {}).keys() - self.params.keys() - self.grid.keys()
        if len(names) > 1:
            self.grid["search"], self.space = names, {} if replacing else self.space
            self.spaces = {name: self.spaces[name] for name in names if name != NO_SEARCH}
        else:
            self.grid.pop("search", None)
            self.space, self.spaces = dict(self.spaces.get(names[0], {})), {}

    def edit_dimension(self, key: str, value: Any) -> None:
        """`search.space.lr.high=0.1`, or `search.space.lr={low:0,high:1}`."""
        name, _, part = key.rpartition(".")
        if part not in Dimension.model_fields:
            self.space[key] = value
        elif isinstance(before := self.space.get(name, {}), Mapping):
            self.space[name] = {**before, part: value}
        else:
            raise Refusal(f"{name} has ranges by model; set a whole one, such as {name}=tag(log,interval(1e-5,1e-3)).")

    def values(self) -> dict[str, list[Any]]:
        """All that each parameter is set to, fixed, on an axis or in a row."""
        found = {key: [value] for key, value in self.params.items()} | {
            k: list(listed(v)) for k, v in self.grid.items()
        }
        for key, value in (pair for row in self.own.get("rows", {}).values() for pair in row.items()):
            found.setdefault(key, []).append(value)
        return found

    def declares(self, key: str) -> bool:
        return any(key in holder for holder in (self.params, self.grid, self.space, *self.spaces.values()))

    def _forget(self, key: str) -> None:
        for holder in (self.grid, self.space, *self.spaces.values()):
            holder.pop(key, None)

    def override(self, typed: Override, key: str) -> None:
        """Set the objective's parameter `key` from the command line."""
        value = typed.value
        if isinstance(self.grid.get(key), list) and not typed.deletes and not isinstance(value, Searched):
            self.narrowed[key] = (self.grid[key], value.values if isinstance(value, Axis) else [value])
        self.origins[key] = Path.cwd()
        self.optional.discard(key)
        if isinstance(value, Axis):
            position = dict(self.grid)
            self._forget(key)
            self.grid = position | {key: value.values}
            return
        if self.when.get(key) and key in self.grid and not typed.deletes and not isinstance(value, Searched):
            self.grid[key] = [value]  # it still applies only where the axis did
            return
        before = self.space.get(key)
        when = before.get("when") if isinstance(before, Mapping) else key in self.grid and self.when.get(key)
        searched = any(key in space for space in (self.space, *self.spaces.values()))
        self._forget(key)
        if typed.deletes:
            self.params.pop(key, None)
        elif isinstance(value, Searched):
            dimension: dict[str, Any] = value.dimension | ({"when": when} if when else {})
            self.space[key] = dimension
            # Hydra's intervals are of floats, but new bounds for an integer dimension are meant as integers.
            if isinstance(before, Mapping) and all(isinstance(before.get(end), int) for end in ("low", "high")):
                whole = {end: int(dimension[end]) for end in ("low", "high") if dimension.get(end, 0.5) % 1 == 0}
                dimension |= whole if len(whole) == 2 else {}
        else:
            self.params |= catalog.flatten({key: value})
            self.pinned += [key] * searched


def _axes(grid: Mapping[str, Any], where: str, prefix: str = "") -> dict[str, tuple[Any, dict[str, Any]]]:
    """By dotted name: the values, and when the axis applies."""
    found: dict[str, tuple[Any, dict[str, Any]]] = {}
    for name, given in grid.items():
        if not (isinstance(given, Mapping) and given and all(isinstance(key, str) for key in given)):
            found[f"{prefix}{name}"] = (given, {})
        elif "values" in given and given.keys() <= {"values", "when"}:
            if not isinstance(when := given.get("when", {}), Mapping):
                raise Refusal(f"{where}: grid.{prefix}{name}: when must map a parameter to values, as {{opt: sgd}}.")
            found[f"{prefix}{name}"] = (given["values"], catalog.flatten(when))
        elif "when" in given:
            raise Refusal(f"{where}: grid.{prefix}{name} has when, so it takes values, and nothing else.")
        else:
            found |= _axes(given, where, f"{prefix}{name}.")
    return found


def _dimensions(space: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted names, however they were nested."""
    found: dict[str, Any] = {}
    for name, value in space.items():
        nested = isinstance(value, Mapping) and value and not value.keys() & Dimension.model_fields.keys()
        if nested and all(isinstance(part, Mapping | list) for part in value.values()):
            found |= _dimensions(value, f"{prefix}{name}.")
        else:
            found[f"{prefix}{name}"] = value
    return found
