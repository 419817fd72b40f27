"""Reads every source of a sweep's settings, and puts them in the order in which they are merged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sweeper import catalog
from sweeper.config import foreign, rows, wandb
from sweeper.config.layers import Layer, refuse_rivals
from sweeper.config.overrides import Axis, Override, Searched, by_key
from sweeper.config.spec import NO_SEARCH, OWN_KEYS
from sweeper.config.values import as_list
from sweeper.errors import Refusal, nearest

# This function returns a file's content in the current format: the very same object, if it already is.
Upgrade = Callable[[dict[str, Any], Path], dict[str, Any]]

_KEYS_WITH_SEVERAL_VALUES = ("search", "conditions", "files", "metric.compare", "command.adds", "command.shared")
_NOT_SETTINGS_OF_A_PRESET = ("description", "preview", "trainer")


class Setting(NamedTuple):
    """The value of one of the sweep's own keys, and the folder that it starts from if it is a path."""

    value: Any
    origin: Path


@dataclass(frozen=True)
class Sources:
    """Everything that was read, before it is merged."""

    files: list[Layer]
    """These are the ablation file, those that it builds on, and the keywords of `sweeper.run`. The last one wins."""
    typed: dict[str, Override]
    typed_steps: list[Layer | Override]
    """These are the same overrides in the order of merging. One that sets a key of the sweep has become a layer."""
    warnings: list[str]

    def layers(self, preset: str | None) -> list[Layer]:
        """Return the preset's file, and then each other file followed by its section for that preset."""
        if preset is None:
            return self.files
        known = set(catalog.entries("preset")).union(*(layer.presets for layer in self.files))
        if preset not in known:
            raise Refusal(f"preset={preset}: unknown name. {nearest(preset, known)}")
        shared = {key: value for key, value in read_preset(preset).items() if key not in _NOT_SETTINGS_OF_A_PRESET}
        layers = [Layer.parse(shared, Path.cwd(), f"preset={preset}", from_preset=True)]
        for layer in self.files:
            layers.append(layer)
            if preset in layer.presets:
                layers.append(layer.presets[preset])
        return layers

    def look_up(self, key: str, preset: str | None = None) -> Setting | None:
        """Return the last word on one of the sweep's own keys, or None if it is not set."""
        for step in reversed([*self.layers(preset), *self.typed_steps]):
            if isinstance(step, Layer) and key in step.settings:
                return Setting(step.settings[key], step.origin)
            if isinstance(step, Override) and step.deletes and step.key == key:
                return None
        return None


def parameter_values(steps: Sequence[Layer | Override]) -> dict[str, list[Any]]:
    """Return the values that each parameter is last given, as a fixed value or an axis, and those of the rows."""
    values: dict[str, list[Any]] = {}
    last_rows: rows.Rows = {}
    for step in steps:
        if isinstance(step, Layer):
            values |= {name: [value] for name, value in step.params.items()}
            values |= {name: as_list(axis) for name, axis in step.grid.items()}
            if step.rows_key and isinstance(step.rows, Mapping):
                last_rows = rows.read_rows(step.rows_key, step.rows, step.where)
        elif step.deletes or isinstance(step.value, Searched):
            values.pop(step.key.removeprefix("params."), None)
        elif isinstance(step.value, Axis):
            values[step.key.removeprefix("params.")] = step.value.values
        else:
            given = catalog.flatten({step.key.removeprefix("params."): step.value})
            values |= {name: [value] for name, value in given.items()}
    for row in last_rows.values():
        for name, value in row.items():
            values[name] = [*values.get(name, []), value]
    return values


def read_sources(overrides: Sequence[Override], settings: Mapping[str, Any] | None, upgrade: Upgrade) -> Sources:
    """Read the ablation file that the overrides name. `settings` are the keywords of `sweeper.run`."""
    typed, warnings = by_key(overrides)
    files = []
    if "ablation" in typed:
        path = catalog.find("ablation", str(typed.pop("ablation").value))
        files.append(_implied_by_location(path))
        files += _read_file(path, upgrade, warnings)
    if settings:
        files.append(Layer.parse(settings, Path.cwd(), "sweeper.run"))
    return Sources(files, typed, _typed_steps(typed), warnings)


def read_preset(name: str | None) -> dict[str, Any]:
    """Return the content of a preset's file. A preset that only an ablation file defines has none."""
    path = catalog.entries("preset").get(str(name))
    return catalog.read_yaml(path) if path else {}


def _implied_by_location(path: Path) -> Layer:
    """Return what a file's path implies: the sweep's name, and for a sweep's own spec.yaml its workspace."""
    implied = {"name": path.stem}
    if (path.parent.parent / "workspace.json").exists():
        implied["out"] = ".."
    return Layer.parse(implied, path.parent, str(path))


def _read_file(path: Path, upgrade: Upgrade, warnings: list[str], included_by: tuple[Path, ...] = ()) -> list[Layer]:
    """Return the layers of a file and of its `defaults` list. As in Hydra, `_self_` marks the file's own place."""
    if path in included_by:
        raise Refusal(f"{path} includes itself through its defaults.")
    content = _read_content(path, upgrade, warnings)
    defaults = as_list(content.pop("defaults", []))
    if "_self_" not in defaults:
        defaults = [*defaults, "_self_"]

    layers = []
    for item in defaults:
        if item == "_self_":
            layers.append(Layer.parse(content, path.parent, str(path)))
            continue
        choices = item if isinstance(item, Mapping) else {"ablation": item}
        for written_group, name in choices.items():
            group = str(written_group).removeprefix("override ").lstrip("/")
            if group == "ablation":
                other = catalog.find(group, str(name), path.parent)
                layers += _read_file(other, upgrade, warnings, (*included_by, path))
            elif group in OWN_KEYS:
                layers.append(Layer.parse({group: name}, path.parent, str(path)))
            else:
                layers.append(Layer.parse({"params": {group: name}}, path.parent, str(path)))
    return layers


def _read_content(path: Path, upgrade: Upgrade, warnings: list[str]) -> dict[str, Any]:
    """Return the settings of an ablation file, a stored spec or a W&B sweep file. Doubts are added to `warnings`."""
    written = catalog.read_yaml(path)
    content = upgrade(written, path)
    if content is written:  # What needed upgrading was stored by a launch, so its text holds no slip of the pen.
        warnings += foreign.review(path)
    if wandb.is_wandb(content):
        content, doubts = wandb.translate(content)
        warnings += doubts
    return content


def _typed_steps(typed: Mapping[str, Override]) -> list[Layer | Override]:
    """Return the overrides in the order of merging. `search` goes first, so that the others can edit its space."""
    refuse_rivals({key: override.value for key, override in typed.items()})
    steps: list[Layer | Override] = []
    if "search" in typed:
        steps.append(_setting_as_layer("search", typed["search"].value or NO_SEARCH))
    for key, override in typed.items():
        if key == "search":
            continue
        if key.startswith("grid."):
            axis = override.value if isinstance(override.value, Axis) else Axis(as_list(override.value))
            steps.append(Override(f"params.{key.removeprefix('grid.')}", axis))
        elif key in OWN_KEYS and not override.deletes:
            steps.append(_setting_as_layer(key, override.value))
        else:
            steps.append(override)
    return steps


def _setting_as_layer(key: str, value: Any) -> Layer:
    """Return a typed key of the sweep as the layer of a file that has only this key."""
    if isinstance(value, Axis | Searched) and key not in _KEYS_WITH_SEVERAL_VALUES:
        raise Refusal(
            f"{key} takes one value; only the objective's parameters and search can vary. "
            f"A parameter of that name goes as params.{key}."
        )
    if isinstance(value, Axis):
        value = value.values
    if key == "search.pruner":
        value = value or "none"
    if key in ("search.space", "search.spaces"):
        return Layer.parse({"search": {key.removeprefix("search."): value}}, Path.cwd(), key)
    return Layer.parse({key: value}, Path.cwd(), key)
