"""Turns a preset, an ablation file and typed overrides into one checked spec."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from sweeper.config import rows
from sweeper.config.draft import Draft, merge
from sweeper.config.loading import Function, load_command, load_function
from sweeper.config.overrides import Override
from sweeper.config.paths import with_absolute_paths, workspace_location
from sweeper.config.secrets import withhold_secrets
from sweeper.config.sources import Sources, Upgrade, parameter_values, read_preset, read_sources
from sweeper.config.spec import ROW, Spec
from sweeper.config.typos import check_keys
from sweeper.config.values import as_list
from sweeper.config.zipped import settle_zip
from sweeper.errors import Refusal, explain
from sweeper.objectives.source import Source
from sweeper.trial import Objective


@dataclass(frozen=True)
class Composed:
    """A spec, the objective that it names, and what planning must know about where the settings came from."""

    spec: Spec
    source: Source
    objective: Objective
    preview: bool
    """The preset gives a preview, not a result."""
    optional: set[str]
    """These parameters came from a preset or a named search, so it is no mistake if they have no effect."""
    written: dict[str, str]
    """This maps each absolute path in the spec to how it was written."""
    warnings: list[str]


def compose(
    overrides: Sequence[Override], settings: Mapping[str, Any] | None, function: Function | None, upgrade: Upgrade
) -> Composed:
    """Return the spec for a launch's arguments. A snapshot of the user's code must be active.

    `settings`, in the form of an ablation file, and `function` come from `sweeper.run`. `upgrade` brings each file
    that is read to the current format.
    """
    sources = read_sources(overrides, settings, upgrade)

    # The preset lies under everything else, and a function may choose it. So both are settled before the merge.
    preset = _preset_from_settings(sources)
    loaded = load_function(sources, preset, function)
    if loaded:
        preset = _preset_from_objective(sources, preset, loaded[1])

    draft = merge(sources, preset)
    secrets = withhold_secrets(draft)
    if loaded:
        source = replace(loaded[0], secrets=secrets)
        objective = source.revealing(loaded[1])
    else:
        source = load_command(draft, sources.typed, secrets)
        objective = source.load()
    check_keys(draft, sources.typed, objective, source.command)
    _settle_rows(draft, sources.typed)
    settle_zip(draft)

    spec, written = with_absolute_paths(_freeze(draft, source, preset), draft, objective)
    preview = bool(read_preset(preset).get("preview"))
    return Composed(spec, source, objective, preview, draft.optional, written, sources.warnings + draft.warnings)


def _named_preset(sources: Sources) -> str | None:
    """Return the preset that was typed or that a file sets."""
    setting = sources.look_up("preset")
    return str(setting.value) if setting and setting.value else None


def _preset_from_settings(sources: Sources) -> str | None:
    """Return the named preset, or else `quick` if a file has a section for it."""
    named = _named_preset(sources)
    if named is None and any("quick" in layer.presets for layer in sources.files):
        return "quick"
    return named


def _preset_from_objective(sources: Sources, preset: str | None, objective: Objective) -> str | None:
    """Return the objective's choice in place of `preset`, unless a preset is named or the objective makes none."""
    if _named_preset(sources) or objective.preset is None:
        return preset
    return objective.preset(parameter_values([*sources.layers(preset), *sources.typed_steps]))


def _settle_rows(draft: Draft, typed: Mapping[str, Override]) -> None:
    """Make the chosen rows an axis. Under `without`, the full system becomes the baseline."""
    if "rows" not in draft.settings:
        return
    given = draft.grid.get(ROW) or draft.params.pop(ROW, [])
    chosen = [str(name) for name in as_list(given)]
    draft.grid[ROW] = chosen
    if draft.rows_are_without and rows.FULL in chosen and "baseline" not in draft.settings:
        # Each row is held against the full system at the same values of the other axes.
        other_axes = [name for name in draft.grid if name != ROW]
        conditions = as_list(draft.settings.get("conditions", [])) + other_axes
        draft.settings["conditions"] = list(dict.fromkeys(conditions))
        draft.settings["baseline"] = {ROW: rows.FULL}
    typed_names = [key.removeprefix("params.") for key in typed]
    draft.warnings += rows.review_rows(draft.settings["rows"], chosen, typed_names)


def _freeze(draft: Draft, source: Source, preset: str | None) -> Spec:
    """Validate the draft as a `Spec`."""
    settings = draft.settings | {"preset": preset, "out": workspace_location(draft)}
    settings.setdefault("name", source.attribute if source.version else "sweep")
    if source.command:
        settings["command.cwd"] = str(source.command.folder)
    else:
        settings["objective"] = source.reference

    content: dict[str, Any] = {
        "params": draft.params,
        "grid": draft.grid,
        "when": {name: rule for name, rule in draft.when.items() if rule and name in draft.grid},
        "search": {"space": draft.space, "spaces": draft.spaces},
    }
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if name and section not in ("seeds", "command"):  # These two have values of their own, and so cannot nest.
            content.setdefault(section, {})[name] = value
        else:
            content[key] = value
    try:
        return Spec.model_validate(content)
    except ValidationError as error:
        # A dimension is validated as a list of alternatives, whose index 0 the user never wrote.
        raise Refusal(re.sub(r"(?m)^(search\.spaces?\.[^=:]*?)\.0(?=[:.=])", r"\1", str(explain(error)))) from None
