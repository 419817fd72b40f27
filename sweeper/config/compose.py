"""From a preset, an ablation file and typed overrides to one checked spec."""

import fnmatch
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sweeper import catalog, storage
from sweeper.config import foreign, rows, wandb
from sweeper.config.layers import Draft, refuse_rivals
from sweeper.config.overrides import Axis, Override, Searched, as_command, by_key
from sweeper.config.spec import (
    BUILT_IN_OBJECTIVE,
    FORMAT,
    GIVE_A_UNIT,
    LATER_KEYS,
    OWN_KEYS,
    ROW,
    SECTIONS,
    Spec,
    listed,
    seconds_in,
)
from sweeper.errors import Refusal, explain, nearest
from sweeper.objectives import own_mlflow, snapshot
from sweeper.objectives.command.objective import Command
from sweeper.objectives.source import Source
from sweeper.storage import expanded, is_address
from sweeper.trial import Objective

DEFAULT_BUDGET = 10
IN_MEMORY = "a function"

Layer = tuple[dict[str, Any], Path, str]


@dataclass(frozen=True)
class Composed:
    spec: Spec
    source: Source
    objective: Objective
    preview: bool
    optional: set[str]
    written: dict[str, str]
    """Each absolute path in the spec, as it was written."""
    warnings: list[str]


def compose(
    overrides: Sequence[Override],
    settings: Mapping[str, Any] | None = None,
    function: Callable[..., Any] | Objective | None = None,
) -> Composed:
    """`settings` has the form of an ablation file; it and `function` come from Python. A snapshot must be active."""
    typed, warnings = by_key(overrides)
    layers: list[Layer] = []
    if "ablation" in typed:
        path = catalog.find("ablation", str(typed.pop("ablation").value))
        inside = (path.parent.parent / "workspace.json").exists()  # a sweep's own spec.yaml resumes that sweep
        layers = [
            ({"name": path.stem, **({"out": ".."} if inside else {})}, path.parent, ""),
            *_with_defaults(path, (), warnings),
        ]
    if settings:
        layers.append((dict(settings), Path.cwd(), "sweeper.run"))
    layers += [({}, Path.cwd(), IN_MEMORY)] * bool(function)

    draft = _merge(layers, typed, None)
    preset = draft.own.get("preset") or next(("quick" for found, *_ in _sections(layers) if "quick" in found), None)
    source, objective = _load(_merge(layers, typed, preset and str(preset)), function)
    if objective.preset and not draft.own.get("preset"):
        preset = objective.preset(draft.values())
    draft = _merge(layers, typed, preset and str(preset))
    _check_keys(draft, layers, typed, objective, preset)

    _choose_study(draft)
    warnings += _choose_rows(draft, typed)
    warnings += [
        f"{key} is fixed as typed, and not searched. A value under params in a file only starts the search."
        for key in draft.pinned
    ]
    own = draft.own | {"objective": source.reference, "preset": preset}
    start = draft.origins.get("out", Path.cwd())
    start = Path.home() if "runtime_resources" in start.parts else start  # Ray deletes a job's working folder
    if not is_address(own.get("out")):
        own["out"] = str((start / expanded(str(own.get("out", "sweeps")))).resolve())
    own.setdefault("name", source.attribute if source.version else "sweep")
    own["zip"] = _zipped(draft)
    if source.command:
        del own["objective"]
        own["command.cwd"] = str(source.command.folder)
    when = {name: rule for name, rule in draft.when.items() if rule and name in draft.grid}
    content: dict[str, Any] = {"params": draft.params, "grid": draft.grid, "when": when}
    content["search"] = {"space": draft.space, "spaces": draft.spaces}
    for key, value in own.items():
        section, _, name = key.partition(".")
        if name and section not in ("seeds", "command"):
            content.setdefault(section, {})[name] = value
        else:
            content[key] = value
    try:
        spec, written = _locate_files(Spec.model_validate(content), draft, objective)
    except ValidationError as error:
        raise Refusal(re.sub(r"(?m)^(search\.spaces?\.[^=:]*?)\.0(?=[:.=])", r"\1", str(explain(error)))) from None
    return Composed(
        spec, source, objective, bool(_preset_file(preset).get("preview")), draft.optional, written, warnings
    )


def _with_defaults(path: Path, above: tuple[Path, ...], warnings: list[str]) -> list[Layer]:
    """A file's `defaults` list, as in Hydra: other ablations, `group: name` choices, and `_self_`."""
    if path in above:
        raise Refusal(f"{path} includes itself through its defaults.")
    content = catalog.read_yaml(path)
    storage.check_format(content.get("format"), FORMAT, path)
    warnings += foreign.review(path) if content.get("format") != 1 else []
    content = wandb.translate(content) if wandb.is_wandb(content) else content
    defaults = content.pop("defaults", [])
    defaults = defaults if isinstance(defaults, list) else [defaults]
    layers: list[Layer] = []
    for item in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        if item == "_self_":
            layers.append((content, path.parent, str(path)))
        for group, name in item.items() if isinstance(item, Mapping) else [("ablation", item)] * (item != "_self_"):
            group = str(group).removeprefix("override ").lstrip("/")
            if group == "ablation":
                layers += _with_defaults(catalog.find(group, str(name), path.parent), (*above, path), warnings)
            else:
                layers.append(
                    ({group: name} if group in OWN_KEYS else {"params": {group: name}}, path.parent, str(path))
                )
    return layers


def _preset_file(preset: str | None) -> dict[str, Any]:
    path = catalog.entries("preset").get(str(preset))
    return catalog.read_yaml(path) if path else {}


def _sections(layers: list[Layer]) -> list[Layer]:
    found = [(content.get("presets") or {}, origin, where) for content, origin, where in layers]
    for presets, _, where in found:
        if not isinstance(presets, dict) or not all(
            isinstance(section, dict) for sections in presets.values() for section in listed(sections)
        ):
            raise Refusal(f"{where}: presets must map each preset's name to settings.")
    return found


def _command(draft: Draft) -> Command:
    """It runs in the folder of the file that names it. What `files` lists beside parameters are its own files."""
    own, start = draft.own, draft.origins.get("command.cwd", draft.origins["command"])
    folder = (start / expanded(str(own.get("command.cwd", ".")))).resolve()
    more = []
    for name in (str(name) for name in listed(own.get("files", [])) if not draft.declares(str(name))):
        found = [Path(os.path.normpath(folder / expanded(name)))]
        found = found if found[0].exists() else sorted(folder.glob(name)) if not name.startswith("/") else []
        if not found:
            raise Refusal(f"files: {name} is no parameter, and there is no such file in {folder}.")
        more += found
    return Command.of(own | {"files": listed(own.get("files", []))}, folder, more, _is_sweep)


def _is_sweep(path: Path) -> bool:
    """As against a program's configuration, which may share some of a sweep's keys."""
    with suppress(Refusal):
        content = catalog.read_yaml(path) if path.suffix in (".yaml", ".yml") else {}
        known = {*OWN_KEYS, *SECTIONS, "params", "grid", "defaults", "presets"}
        return wandb.is_wandb(content) or (bool(content) and content.keys() <= known)
    return False


def _choose_rows(draft: Draft, typed: Mapping[str, Override]) -> list[str]:
    if "rows" not in draft.own:
        return []
    chosen = draft.grid[ROW] = [str(name) for name in listed(draft.grid.get(ROW) or draft.params.pop(ROW, []))]
    if draft.without and rows.FULL in chosen and "baseline" not in draft.own:
        # Each row is held against the full system at the same values of the other axes.
        conditions = [*listed(draft.own.get("conditions", [])), *(name for name in draft.grid if name != ROW)]
        draft.own |= {"baseline": {ROW: rows.FULL}, "conditions": list(dict.fromkeys(conditions))}
    return rows.review(draft.own["rows"], chosen, [key.removeprefix("params.") for key in typed])


def _load(draft: Draft, function: Callable[..., Any] | Objective | None) -> tuple[Source, Objective]:
    def find() -> Source:
        reference = str(draft.own.get("objective", BUILT_IN_OBJECTIVE))
        return Source.of(reference, draft.origins.get("objective", Path.cwd()), snapshot.current())

    if "command" in draft.own and (function or "objective" in draft.own):
        raise Refusal("Give an objective or a command, not both. For a parameter of that name, write +command=.")
    if "command" in draft.own:
        source = Source.of_command(_command(draft))
        return source, source.load()
    for key in (key for key in draft.own if key.startswith("command.")):
        raise Refusal(f'{key} needs a command, such as command="python train.py".')
    if function:
        source = Source.of_callable(function, snapshot.current())
        return source, source.load()
    source = find()
    tracked = source.users_own and draft.own.get("mlflow.enabled", True)
    with own_mlflow.redirected(source.reference, tracked, importing=True):
        objective = source.load()
    source = find()  # importing it may have put more of the user's folders on the path
    for file in source.code.files:
        source.code.unforeseen.pop(str(file), None)
    return source, objective


def _section(sections: Any, later: Sequence[str]) -> dict[str, Any]:
    """Of a preset's alternatives, the first whose `unless` matches no key that is typed or set by a later file."""
    keys = [re.sub(r"^(presets\.[^.]+\.)?((params|grid)\.)?", "", key) for key in later]
    for section in listed(sections):
        if not any(fnmatch.filter(keys, str(pattern)) for pattern in listed(section.get("unless", []))):
            return {key: value for key, value in section.items() if key != "unless"}
    return {}


def _is_own(given: Override, draft: Draft, keys: Collection[str]) -> bool:
    """`keys` are those that are set, in a file or typed."""
    if given.key not in LATER_KEYS:
        return given.key in OWN_KEYS
    like = {
        "time": seconds_in(given.value) is not None,
        "rows": isinstance(given.value, Mapping) and all(isinstance(row, Mapping) for row in given.value.values()),
        "labels": isinstance(given.value, Mapping),
        "without": isinstance(given.value, Mapping) or "command" in keys,
    }.get(given.key, "objective" not in keys or not given.key.startswith("command"))
    return (like or given.deletes) and not given.adds and not draft.declares(given.key)


def _choose_study(draft: Draft) -> None:
    """A named search goes by rounds, unless it is given what only the search by trials has."""
    own = draft.own
    by_trials = [key for key in ("search.trials", "search.width", "search.pruner", "search.warmup") if key in own]
    if draft.named_search and not by_trials and own.get("format") != 1:
        own.setdefault("search.budget", DEFAULT_BUDGET)
    if own.get("search.budget") and ("search.width" in own or own.get("search.pruner", "none") != "none"):
        key = "search.width" if "search.width" in own else "search.pruner"
        raise Refusal(f"{key}={own[key]} belongs to search.trials, not to search.budget. Remove it (~{key}).")


def _merge(layers: list[Layer], typed: Mapping[str, Override], preset: str | None) -> Draft:
    draft = Draft()
    known = {*catalog.entries("preset"), *(name for presets, _, _ in _sections(layers) for name in presets)}
    if preset is not None and preset not in known:
        raise Refusal(f"preset={preset}: unknown name. {nearest(preset, known)}")
    shared = {k: v for k, v in _preset_file(preset).items() if k not in ("description", "preview", "trainer")}
    draft.merge(shared, Path.cwd(), f"preset={preset}", optional=True)
    for index, (content, origin, where) in enumerate(layers):
        draft.merge({key: value for key, value in content.items() if key != "presets"}, origin, where)
        later = [*typed, *(key for other, _, _ in layers[index + 1 :] for key in catalog.flatten(other))]
        draft.merge(_section((content.get("presets") or {}).get(preset, {}), later), origin, where, optional=True)
    keys = {*draft.own, *typed, *(["objective"] if any(where == IN_MEMORY for *_, where in layers) else [])}
    typed = {key: as_command(given) if _is_own(given, draft, keys) else given for key, given in typed.items()}
    own = {key: given.value for key, given in typed.items() if _is_own(given, draft, keys)}
    for key, value in own.items():
        if isinstance(value, Axis | Searched) and key not in ("search", "conditions", "files", "metric.compare"):
            raise Refusal(f"{key} takes one value; only the objective's parameters and search can vary.")
    refuse_rivals({key: value for key, value in own.items() if value is not None})
    if search := typed.get("search"):
        if isinstance(search.value, Mapping):
            draft.merge({"search": search.value}, Path.cwd(), "search")
        else:
            draft.choose_search(search.value.values if isinstance(search.value, Axis) else search.value, Path.cwd())
    for key, override in typed.items():
        value = override.value.values if isinstance(override.value, Axis) else override.value
        if key.startswith(("baseline.", "metric.modes.", "labels.")) and not (draft.declares(key) or override.adds):
            draft.set_own(key, value, Path.cwd())
        elif key.startswith("grid."):
            draft.override(replace(override, value=Axis(value if isinstance(value, list) else [value])), key[5:])
        elif key.startswith("search.space."):
            value = value.dimension if isinstance(value, Searched) else value
            draft.edit_dimension(key.removeprefix("search.space."), value)
        elif key not in own:
            draft.override(override, key.removeprefix("params."))
        elif override.deletes:
            draft.own.pop("rows" if key == "without" else key, None)
            draft.grid.pop(ROW, None) if key in ("rows", "without") else None
        elif key.startswith("search.") and not key.startswith("search.space"):
            draft.set_own(key, value or "none" if key == "search.pruner" else value, Path.cwd())
        elif key != "search":
            draft.merge({"search": {key[7:]: value}} if key.startswith("search.") else {key: value}, Path.cwd(), key)
    return draft


def _check_keys(
    draft: Draft, layers: list[Layer], typed: Mapping[str, Override], objective: Objective, preset: str | None
) -> None:
    """A typo must not become a parameter that nothing reads."""
    before = _merge(layers, {}, preset)
    spaces = (draft.space, *draft.spaces.values())
    in_files = {*before.values(), *before.space} - before.offered
    in_rows = [key for row in draft.own.get("rows", {}).values() for key in row]
    for key in in_rows if draft.without and not objective.keys else ():
        if not draft.declares(key) and not any(name.startswith(f"{key}.") for name in draft.params):
            hint = nearest(key, [*draft.params, *draft.grid, *draft.space])
            raise Refusal(f"without: the full system does not set {key}. {hint} Give its value under params.")
    declared = set(objective.keys) or in_files
    for space in spaces:
        for key in (space.keys() & draft.offered) - declared - draft.params.keys():
            del space[key]
    added = {key.removeprefix("params.") for key, given in typed.items() if given.adds or key.startswith("params.")}
    allowed = declared if objective.keys else declared | added | draft.optional
    allowed |= {ROW, *([] if objective.keys else in_rows)} if "rows" in draft.own else set()
    for key in (*draft.params, *draft.grid, *in_rows, *(key for space in spaces for key in space)):
        # An objective that comes without a file declares nothing, and takes any name but the sweep's own.
        known = key == "search" or key in allowed or ("." in key and f"{key.partition('.')[0]}.*" in allowed)
        if not known and (
            declared or key.partition(".")[0] in (SECTIONS if "command" in draft.own else set(SECTIONS) - {"command"})
        ):
            adding = "" if objective.keys else f" To add a parameter, write +{key}=VALUE."
            if key == "time":
                raise Refusal(f"time: {GIVE_A_UNIT}.{adding}")
            raise Refusal(f"Unknown key {key}. {nearest(key, [*declared, *OWN_KEYS])}{adding}")
    for key in (key.removeprefix("params.") for key, given in typed.items() if given.deletes and key not in OWN_KEYS):
        if key not in declared | before.offered | draft.optional | draft.offered:
            raise Refusal(f"~{key}: there is no such parameter to remove. {nearest(key, declared)}")
    asked = typed.get("search")
    if asked and asked.value not in ("none", None) and not draft.space and not any(draft.spaces.values()):
        raise Refusal("search: none of its dimensions is left to vary; the objective lacks them, or they are pinned.")


def _zipped(draft: Draft) -> Any:
    """Typing over a zipped axis keeps the rows that have those values."""
    groups = draft.own.get("zip") or []
    if isinstance(groups, list) and groups and all(isinstance(name, str) for name in groups):
        groups = [groups]
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise Refusal("zip must list the axes that vary together, such as zip: [[model, learner]].")
    kept = []
    for group in groups:
        for name in group:
            if not isinstance(name, str) or name not in {*draft.grid, *draft.params, *draft.space, *draft.narrowed}:
                raise Refusal(f"zip: {name} is not an axis. {nearest(str(name), draft.grid)}")
        narrowed = {name: draft.narrowed[name] for name in group if name in draft.narrowed}
        columns = {name: narrowed[name][0] if name in narrowed else draft.grid.get(name) for name in group}
        lengths = {len(column) if isinstance(column, list) else -1 for column in columns.values()}
        if narrowed and len(lengths) == 1 and all(v in old for old, new in narrowed.values() for v in new):
            rows = [i for i in range(lengths.pop()) if all(old[i] in new for old, new in narrowed.values())]
            if rows:
                draft.grid |= {name: [(columns[name] or [])[i] for i in rows] for name in group if name in draft.grid}
        kept.append([name for name in group if name in draft.grid])
    return [group for group in kept if len(group) > 1]


def _locate_files(spec: Spec, draft: Draft, objective: Objective) -> tuple[Spec, dict[str, str]]:
    """Make paths absolute: trials run in other folders, and spec.yaml is launched from anywhere."""
    written: dict[str, str] = {}

    def located(key: str, value: Any, origin: str | None = None) -> Any:
        if not isinstance(value, str) or not value or not (key in spec.files or objective.may_name_file(key, value)):
            return value
        name, colon, attribute = value.rpartition(":") if re.search(r"\.py:\w+$", value) else (value, "", "")
        try:
            path = draft.origins.get(origin or key, Path.cwd()) / expanded(name)
            found = path.exists()
        except OSError:
            raise Refusal(f"{key}={value[:200]} is not a usable path.") from None
        if not found and key in spec.files:
            raise Refusal(f"{key}={value}: there is no file or folder {path}.")
        if not found:
            return value
        written[absolute := f"{path.resolve()}{colon}{attribute}"] = value
        return absolute

    for key in spec.files:
        if key not in draft.values() and not spec.command:
            raise Refusal(f"files: {key} is not a parameter. {nearest(key, [*spec.params, *spec.grid])}")

    def rule(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        pairs = catalog.flatten(given).items()
        return {
            key: [located(key, v) for v in value] if isinstance(value, list) else located(key, value)
            for key, value in pairs
        }

    params = {key: located(key, value) for key, value in spec.params.items()}
    rules = {
        "grid": rule(spec.grid),
        "rows": {
            name: {key: located(key, value, ROW) for key, value in row.items()} for name, row in spec.rows.items()
        },
        "when": {name: rule(given) for name, given in spec.when.items()},
        "exclude": [rule(given) for given in spec.exclude],
        "baseline": rule(spec.baseline),
    }
    return spec.model_copy(update={"params": params, **rules}), written
