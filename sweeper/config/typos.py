"""Refuses parameters that nothing declares, so that a typo cannot become a parameter that nothing reads."""

import re
from collections.abc import Mapping

from sweeper.config.draft import Draft
from sweeper.config.overrides import Axis, Override
from sweeper.config.spec import NO_SEARCH, OWN_KEYS, ROW, SECTIONS
from sweeper.errors import Refusal, nearest
from sweeper.objectives.command.objective import Command
from sweeper.trial import Objective

_SHORTEST_KEY_WITH_SLIPS = 5  # One slip from `out` or `time` is too many other words.
_USUAL_PARAMETERS = {"seed", "speeds", "label", "file", "tiles", "reset", "condition", "clusters", "param", "onset"}


def check_keys(draft: Draft, typed: Mapping[str, Override], objective: Objective, command: Command | None) -> None:
    """Hold the draft's parameters against those that the objective declares, or else those that the files do."""
    declared = set(objective.keys) or draft.declared_in_files
    if draft.rows_are_without and not objective.keys:
        _refuse_parts_that_the_full_system_lacks(draft)
    _drop_undeclared_built_in_dimensions(draft, declared)
    _refuse_unknown_parameters(draft, typed, declared, can_add=not objective.keys)
    _refuse_unknown_removals(draft, typed, declared)
    for key, override in typed.items():
        if isinstance(override.value, Axis) and override.value.pattern and not draft.grid.get(key):
            raise Refusal(f"{key}={override.text}: glob() matches no name. It chooses among those of `sweeper list`.")
        is_free = key not in declared and key not in OWN_KEYS and draft.declares(key) and not override.adds
        if is_free and not (command and command.declares(key)) and (meant := _key_nearly_spelt(key)):
            raise Refusal(f"Unknown key {key}. Did you mean {meant}? If it is your parameter, write +{key}=VALUE.")
    if "search" in typed and typed["search"].value not in (NO_SEARCH, None) and not any(draft.all_spaces):
        raise Refusal("search: none of its dimensions is left to vary; the objective lacks them, or they are pinned.")
    for key in typed:
        if key in OWN_KEYS and key != "search" and key in declared:
            draft.warnings.append(f"{key} as typed is the sweep's own key. Your parameter goes as params.{key}.")


def _key_nearly_spelt(name: str) -> str | None:
    """Return the sweep's own key that a name misses by one slip of the hand, or by its case or punctuation."""
    if name in _USUAL_PARAMETERS:
        return None
    plain = re.sub(r"[._-]", ".", name.lower())
    for key in OWN_KEYS:
        other = key.replace("_", ".")
        if plain == other or (len(key) >= _SHORTEST_KEY_WITH_SLIPS and _is_one_slip_apart(plain, other)):
            return key
    return None


def _is_one_slip_apart(first: str, second: str) -> bool:
    """Return whether two names differ by one letter that is added, left out or changed, or by two that are swapped."""
    same = next((index for index, (one, other) in enumerate(zip(f"{first}<", f"{second}>")) if one != other))
    first, second = first[same:], second[same:]
    is_swap = first[:2] == second[:2][::-1] and first[2:] == second[2:]
    return is_swap or first[1:] in (second, second[1:]) or first == second[1:]


def _refuse_parts_that_the_full_system_lacks(draft: Draft) -> None:
    """Refuse a row of `without` that changes a parameter which the full system does not set."""
    for name in draft.set_by_rows:
        is_group = any(other.startswith(f"{name}.") for other in draft.params)
        if not draft.declares(name) and not is_group:
            hint = nearest(name, [*draft.params, *draft.grid, *draft.space])
            raise Refusal(f"without: the full system does not set {name}. {hint} Give its value under params.")


def _drop_undeclared_built_in_dimensions(draft: Draft, declared: set[str]) -> None:
    """Remove the dimensions of the package's named searches that this objective does not have."""
    for space in draft.all_spaces:
        for name in draft.built_in_dimensions - declared - draft.params.keys():
            space.pop(name, None)


def _refuse_unknown_parameters(draft: Draft, typed: Mapping[str, Override], declared: set[str], can_add: bool) -> None:
    """Refuse the first parameter that is not declared. With `can_add`, `+name=` and rows declare their own."""
    allowed = declared | {"search"}
    if "rows" in draft.settings:
        allowed.add(ROW)
    if can_add:
        allowed |= draft.optional | set(draft.set_by_rows)
        for key, override in typed.items():
            if override.adds or key.startswith("params."):
                allowed.add(key.removeprefix("params."))
    reserved = SECTIONS if "command" in draft.settings else SECTIONS - {"command"}

    searched = [name for space in draft.all_spaces for name in space]
    for name in (*draft.params, *draft.grid, *draft.set_by_rows, *searched):
        group, dot, _ = name.partition(".")
        if name in allowed or (dot and f"{group}.*" in allowed):
            continue
        # An objective that comes without a file declares nothing, and takes any name outside the sweep's sections.
        if declared or group in reserved:
            message = f"Unknown key {name}. {nearest(name, [*declared, *OWN_KEYS])}"
            if can_add:
                message += f" To add a parameter, write +{name}=VALUE."
            raise Refusal(message)


def _refuse_unknown_removals(draft: Draft, typed: Mapping[str, Override], declared: set[str]) -> None:
    """Refuse `~name` for a parameter that does not exist."""
    removable = declared | draft.optional | draft.built_in_dimensions
    for key, override in typed.items():
        name = key.removeprefix("params.")
        if override.deletes and key not in OWN_KEYS and name not in removable:
            raise Refusal(f"~{name}: there is no such parameter to remove. {nearest(name, declared)}")
