"""A layer is one source of settings, such as a file or a preset's section, in a uniform shape."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.config.spec import SECTIONS
from sweeper.errors import Refusal

# Each key excludes its rival. Within one layer that is a mistake; across layers the later one holds.
RIVALS = {"search.trials": "search.budget", "search.budget": "search.trials", "seeds": "seeds.max"}

_PARSED_SEPARATELY = ("params", "grid", "search", "rows", "without", "presets")


@dataclass(frozen=True)
class Layer:
    """What one source says, under dotted keys."""

    origin: Path
    """Its relative paths start from this folder."""
    where: str
    """Messages call it by this name."""
    settings: dict[str, Any]
    """These are the sweep's own keys, other than those below."""
    params: dict[str, Any]
    grid: dict[str, Any]
    when: dict[str, dict[str, Any]]
    """Each axis applies where its rule holds. An empty rule always does."""
    search: Any
    """This is a mapping of settings, the name of a space, a list of names, or None."""
    rows_key: str | None
    """This says whether the rows were given as `rows` or as `without`."""
    rows: Any
    presets: dict[str, "Layer"]
    """Each of these layers follows this one if its preset is chosen."""
    from_preset: bool
    """A parameter from a preset may have no effect without that being a mistake."""

    @classmethod
    def parse(cls, content: Mapping[str, Any], origin: Path, where: str, from_preset: bool = False) -> "Layer":
        """Return the layer for settings in the form of an ablation file."""
        refuse_rivals(catalog.flatten(content), f"{where}: ")
        for section in ("params", "grid"):
            if not isinstance(content.get(section) or {}, Mapping):
                raise Refusal(f"{where}: {section} must map names to values.")
        if "rows" in content and "without" in content:
            raise Refusal(f"{where}: give rows or without, not both.")
        rows_key = next((key for key in ("rows", "without") if key in content), None)
        axes = _parse_axes(content.get("grid") or {}, where)
        return cls(
            origin=origin,
            where=where,
            settings=_parse_settings(content),
            params=catalog.flatten(content.get("params") or {}),
            grid={name: values for name, (values, _) in axes.items()},
            when={name: rule for name, (_, rule) in axes.items()},
            search=content.get("search"),
            rows_key=rows_key,
            rows=content[rows_key] if rows_key else None,
            presets=_parse_presets(content.get("presets") or {}, origin, where),
            from_preset=from_preset,
        )


def refuse_rivals(settings: Mapping[str, Any], prefix: str = "") -> None:
    """Refuse two keys that exclude each other. `seeds=auto` goes with `seeds.max`."""
    for key, rival in RIVALS.items():
        if settings.get(key) not in (None, "auto") and settings.get(rival) is not None:
            raise Refusal(f"{prefix}{key}={settings[key]} and {rival}={settings[rival]} exclude each other; give one.")


def _parse_settings(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sweep's own settings under dotted keys, with their short forms written out."""
    settings: dict[str, Any] = {}
    for key, value in content.items():
        if key in _PARSED_SEPARATELY:
            continue
        if key == "metric" and isinstance(value, str):
            settings["metric.name"] = value
        elif key == "command" and isinstance(value, list):
            settings["command"] = shlex.join(map(str, value))
        elif key in SECTIONS and isinstance(value, Mapping):
            if key == "seeds":
                settings["seeds"] = "auto"
            settings |= catalog.flatten(value, f"{key}.")
        else:
            settings[key] = value
    return settings


def _parse_axes(grid: Mapping[str, Any], where: str, prefix: str = "") -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return each axis under its dotted name, as its values and the rule for when it applies."""
    axes: dict[str, tuple[Any, dict[str, Any]]] = {}
    for short_name, given in grid.items():
        name = f"{prefix}{short_name}"
        if not catalog.is_group(given):
            axes[name] = (given, {})
        elif "values" in given and given.keys() <= {"values", "when"}:
            rule = given.get("when", {})
            if not isinstance(rule, Mapping):
                raise Refusal(f"{where}: grid.{name}: when must map a parameter to values, as {{opt: sgd}}.")
            axes[name] = (given["values"], catalog.flatten(rule))
        elif "when" in given:
            raise Refusal(f"{where}: grid.{name} has when, so it takes values, and nothing else.")
        else:
            axes |= _parse_axes(given, where, f"{name}.")
    return axes


def _parse_presets(presets: Any, origin: Path, where: str) -> dict[str, Layer]:
    """Return a layer for each section under `presets`."""
    if not isinstance(presets, Mapping):
        raise Refusal(f"{where}: presets must map each preset's name to settings.")
    layers = {}
    for name, section in presets.items():
        if isinstance(section, list) or (isinstance(section, Mapping) and "unless" in section):
            raise Refusal(
                f"{where}: presets.{name} must be one mapping of settings, without `unless` or a list of "
                "alternatives. A typed key changes that key alone. Give each alternative a preset name of its own."
            )
        if not isinstance(section, Mapping):
            raise Refusal(f"{where}: presets must map each preset's name to settings.")
        layers[str(name)] = Layer.parse(section, origin, where, from_preset=True)
    return layers
