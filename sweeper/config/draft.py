"""Merges layers and overrides into a draft of the spec. Whatever says last what a parameter is, wins."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sweeper import catalog
from sweeper.config import foreign, rows
from sweeper.config.layers import RIVALS, Layer
from sweeper.config.overrides import Axis, Override, Searched
from sweeper.config.sources import Sources
from sweeper.config.spec import NO_SEARCH, OWN_KEYS, ROW, Dimension
from sweeper.config.values import as_list
from sweeper.errors import Refusal, nearest

_SET_ENTRY_BY_ENTRY = ("baseline.", "metric.modes.", "labels.", "slurm.options.")


class Retyped(NamedTuple):
    """The values of an axis before something was typed over it, and the typed ones."""

    before: list[Any]
    typed: list[Any]


@dataclass
class Draft:
    """The settings while they are merged. A parameter is fixed (`params`), an axis (`grid`) or searched (`space`)."""

    settings: dict[str, Any] = field(default_factory=dict)
    """These are the sweep's own settings, under dotted keys."""
    params: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    when: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each axis applies where its rule holds."""
    space: dict[str, Any] = field(default_factory=dict)
    spaces: dict[str, Any] = field(default_factory=dict)
    """These are the spaces that the names on a `search` axis stand for."""
    origins: dict[str, Path] = field(default_factory=dict)
    """Each key's relative paths start from this folder."""
    declared_in_files: set[str] = field(default_factory=set)
    """The files set these parameters, before anything was typed."""
    optional: set[str] = field(default_factory=set)
    """These parameters came from a preset or a named search, so it is no mistake if they have no effect."""
    built_in_dimensions: set[str] = field(default_factory=set)
    """These came from the package's named searches, so an objective need not have them."""
    retyped: dict[str, Retyped] = field(default_factory=dict)
    rows_are_without: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def all_spaces(self) -> list[dict[str, Any]]:
        """Return the search space, and the spaces of a `search` axis."""
        return [self.space, *self.spaces.values()]

    @property
    def set_by_rows(self) -> list[str]:
        """Return the parameters that some row sets."""
        return [name for row in self.settings.get("rows", {}).values() for name in row]

    def declares(self, name: str) -> bool:
        """Return whether a parameter is fixed, an axis or searched."""
        return name in self.params or name in self.grid or self._searches(name)

    def _searches(self, name: str) -> bool:
        """Return whether any space has a dimension for a parameter."""
        return any(name in space for space in self.all_spaces)

    def _stop_searching(self, name: str) -> None:
        """Remove a parameter's dimension from every space."""
        for space in self.all_spaces:
            space.pop(name, None)

    def add_layer(self, layer: Layer) -> None:
        """Lay a file, a preset or one typed setting over what has been merged so far."""
        self._add_parameters(layer)
        if layer.rows_key:
            self._add_rows(layer.rows_key, layer)
        if isinstance(layer.search, Mapping):
            self._add_search_section(layer.search, layer)
        elif layer.search is not None:
            self._choose_search(layer.search, layer.origin)
        if isinstance(layer.grid.get("search"), list):
            self._choose_search(layer.grid["search"], layer.origin, keep_space=True)
        for key, value in layer.settings.items():
            self._set(key, value, layer.origin, layer.where)

    def _add_parameters(self, layer: Layer) -> None:
        """Merge a layer's fixed values and axes."""
        for name, value in layer.params.items():
            self.grid.pop(name, None)
            self._stop_searching(name)
            self.params[name] = value
        for name, values in layer.grid.items():
            self.space.pop(name, None)
            self.grid[name] = values
        self.when |= layer.when
        for name in (*layer.params, *layer.grid):
            self.origins[name] = layer.origin
            self.optional.discard(name)
        if layer.from_preset or layer.origin.is_relative_to(catalog.BUILT_IN):  # The user has not asked for these.
            self.optional.update(layer.params)

    def _add_rows(self, key: str, layer: Layer) -> None:
        """Replace the rows, and make them the first axis. The layer's own grid may choose some of them."""
        given = layer.rows
        if key == "without" and isinstance(given, list) and all(self.params.get(str(name)) is True for name in given):
            given = rows.rows_for_switches(given)
        self.settings["rows"] = rows.read_rows(key, given, layer.where)
        self.rows_are_without = key == "without"
        self.origins[ROW] = layer.origin
        self.grid.pop(ROW, None)
        self.grid = {ROW: layer.grid.get(ROW, list(self.settings["rows"])), **self.grid}

    def _set(self, key: str, value: Any, origin: Path, where: str) -> None:
        """Set one of the sweep's own keys, or one entry of it, and remove its rival."""
        if key == "search.trials":
            key = "search.budget"
        if key == "labels" and isinstance(value, Mapping):
            value = self.settings.get(key, {}) | _flatten_labels(value)
        for prefix in _SET_ENTRY_BY_ENTRY:
            if key.startswith(prefix):
                entry = {key.removeprefix(prefix): value}
                key = prefix.removesuffix(".")
                earlier = self.settings.get(key)
                value = earlier | entry if isinstance(earlier, dict) else entry
        if key not in OWN_KEYS:
            raise Refusal(
                f"{where}: unknown key {key}. {nearest(key, OWN_KEYS)} An objective's parameters go under params."
            )
        self.settings[key] = value
        self.origins[key] = origin
        if key == "seeds.max":
            self.settings["seeds"] = "auto"
        elif key in RIVALS and value not in (None, "auto"):
            self.settings.pop(RIVALS[key], None)

    def _add_search_section(self, search: Mapping[str, Any], layer: Layer) -> None:
        """Merge the mapping under a layer's `search`."""
        for key, value in search.items():
            if key in ("space", "spaces") and not isinstance(value, Mapping):
                raise Refusal(
                    f"{layer.where}: search.{key} must map names to dimensions, such as lr: {{low: 0.1, high: 1}}."
                )
            if key == "name":
                self._choose_search(value, layer.origin)
            elif key == "spaces":
                if not all(isinstance(space, Mapping) for space in value.values()):
                    raise Refusal(f"{layer.where}: search.spaces must map each name to a space.")
                self.spaces |= {name: dict(space) for name, space in value.items()}
            elif key == "space":
                for name, dimension in _flatten_space(value).items():
                    self.space[name] = dimension
                    self.optional.discard(name)
                    self.grid.pop(name, None)
            else:
                self._set(f"search.{key}", value, layer.origin, layer.where)

    def _choose_search(self, given: Any, origin: Path, keep_space: bool = False) -> None:
        """Replace the search space by a named one. Several names make an axis, beside which the space can be kept."""
        names = [NO_SEARCH if name in (None, False) else str(name) for name in as_list(given)] or [NO_SEARCH]
        for name in names:
            if name != NO_SEARCH and name not in self.spaces:
                self._read_named_search(name, origin)
            self.optional |= self.spaces.get(name, {}).keys() - self.params.keys() - self.grid.keys()
        if len(names) == 1:
            self.grid.pop("search", None)
            self.space = dict(self.spaces.get(names[0], {}))
            self.spaces = {}
            return
        self.grid["search"] = names
        self.spaces = {name: self.spaces[name] for name in names if name != NO_SEARCH}
        if not keep_space:
            self.space = {}

    def _read_named_search(self, name: str, origin: Path) -> None:
        """Add a named search's space to `spaces`, and take those of its settings that are not given yet."""
        path = catalog.find("search", name, origin)
        content = catalog.read_yaml(path)
        self.warnings += foreign.review(path)
        if not isinstance(content.get("space"), Mapping):
            raise Refusal(f"{path} must have a space that maps names to dimensions.")
        self.spaces[name] = _flatten_space(content.pop("space"))
        if path.is_relative_to(catalog.BUILT_IN):
            self.built_in_dimensions.update(self.spaces[name])
        content.pop("description", None)
        for short_key, value in content.items():
            key = f"search.{short_key}"
            if key not in self.settings and RIVALS.get(key) not in self.settings:
                self._set(key, value, origin, str(path))

    def add_override(self, override: Override) -> None:
        """Apply a typed argument that is no layer: a removal, a part of a setting, or a parameter."""
        key = override.key
        value = override.value.values if isinstance(override.value, Axis) else override.value
        if key in ("rows", "without"):
            self.settings.pop("rows", None)
            self.grid.pop(ROW, None)
        elif key in OWN_KEYS:
            self.settings.pop("search.budget" if key == "search.trials" else key, None)
        elif key.startswith(_SET_ENTRY_BY_ENTRY) and not self.declares(key) and not override.adds:
            self._set(key, value, Path.cwd(), key)
        elif key.startswith("search.space."):
            self._edit_dimension(key.removeprefix("search.space."), value)
        else:
            self._override_parameter(key.removeprefix("params."), override)

    def _edit_dimension(self, key: str, value: Any) -> None:
        """Set a whole dimension (`search.space.lr={low:0,high:1}`) or one field of it (`search.space.lr.high=1`)."""
        if isinstance(value, Searched):
            value = value.dimension
        name, _, last_part = key.rpartition(".")
        if last_part not in Dimension.model_fields:
            self.space[key] = value
            return
        dimension = self.space.get(name, {})
        if not isinstance(dimension, Mapping):
            raise Refusal(f"{name} has ranges by model; set a whole one, such as {name}=tag(log,interval(1e-5,1e-3)).")
        self.space[name] = {**dimension, last_part: value}

    def _override_parameter(self, name: str, override: Override) -> None:
        """Remove a parameter, or make it searched, an axis or fixed."""
        self.origins[name] = Path.cwd()
        self.optional.discard(name)
        if override.deletes:
            self._stop_searching(name)
            self.grid.pop(name, None)
            self.params.pop(name, None)
        elif isinstance(override.value, Searched):
            self._make_searched(name, override.value.dimension)
        elif isinstance(override.value, Axis):
            self._note_retyped(name, override.value.values)
            self._stop_searching(name)
            self.grid[name] = override.value.values
        else:
            self._note_retyped(name, [override.value])
            self._make_fixed(name, override.value)

    def _note_retyped(self, name: str, typed: list[Any]) -> None:
        """Remember the values that an axis had, so that the axes that are zipped with it can follow."""
        if isinstance(self.grid.get(name), list):
            self.retyped[name] = Retyped(self.grid[name], typed)

    def _make_fixed(self, name: str, value: Any) -> None:
        """Give a parameter one value. On a conditional axis, that value applies only where the axis did."""
        if name in self.grid and self.when.get(name):
            self.grid[name] = [value]
            return
        if self._searches(name):
            self.warnings.append(
                f"{name} is fixed as typed, and not searched. A value under params in a file only starts the search."
            )
        self._stop_searching(name)
        self.grid.pop(name, None)
        if not catalog.is_group(value):
            self.params[name] = value
            return
        for part, part_value in catalog.flatten({name: value}).items():
            self._note_retyped(part, [part_value])
            self._make_fixed(part, part_value)

    def _make_searched(self, name: str, typed: Mapping[str, Any]) -> None:
        """Search a parameter over a typed range, under the `when` of the dimension or axis that it replaces."""
        dimension = dict(typed)
        earlier = self.space.get(name)
        rule = self.when.get(name) if name in self.grid else None
        if isinstance(earlier, Mapping):
            rule = earlier.get("when")
            # Hydra's intervals are of floats, but new bounds for whole bounds are meant as those were.
            was_integer = isinstance(earlier.get("low"), int) and isinstance(earlier.get("high"), int)
            if was_integer and "low" in typed and typed["low"] % 1 == 0 and typed["high"] % 1 == 0:
                dimension |= {"low": int(typed["low"]), "high": int(typed["high"])}
        if rule:
            dimension["when"] = rule
        self._stop_searching(name)
        self.grid.pop(name, None)
        self.space[name] = dimension


def merge(sources: Sources, preset: str | None) -> Draft:
    """Merge the preset, the files and what was typed, in that order."""
    draft = Draft()
    for layer in sources.layers(preset):
        draft.add_layer(layer)
    declared = {*draft.params, *draft.grid, *draft.set_by_rows, *draft.space}
    draft.declared_in_files = declared - draft.built_in_dimensions
    for step in sources.typed_steps:
        if isinstance(step, Layer):
            draft.add_layer(step)
        else:
            draft.add_override(step)
    return draft


def _flatten_labels(labels: Mapping[Any, Any]) -> dict[str, Any]:
    """Return labels with those of values as `key=value`: `{model: {sn: X}}` becomes `{"model=sn": "X"}`."""
    flat: dict[str, Any] = {}
    for name, given in labels.items():
        if isinstance(given, Mapping):
            flat |= {f"{name}={value}": text for value, text in given.items()}
        else:
            flat[str(name)] = given
    return flat


def _flatten_space(space: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a space's dimensions under dotted names, however they were nested."""
    flat: dict[str, Any] = {}
    for name, value in space.items():
        if _is_group_of_dimensions(value):
            flat |= _flatten_space(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _is_group_of_dimensions(value: Any) -> bool:
    """Return whether a value in a space holds further dimensions, rather than being one."""
    if not isinstance(value, Mapping) or not value or value.keys() & Dimension.model_fields.keys():
        return False
    return all(isinstance(part, Mapping | list) for part in value.values())
