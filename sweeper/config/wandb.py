"""Translates a Weights & Biases sweep file into an ablation file's settings."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from sweeper.config.values import is_number
from sweeper.config.wandb_distributions import KEYS, dimension_of, refuse_too_many_values
from sweeper.errors import Refusal

_FILE_KEYS = {
    "program",
    "command",
    "method",
    "metric",
    "parameters",
    "name",
    "description",
    "project",
    "entity",
    "run_cap",
    "early_terminate",
}
_DEFAULT_COMMAND = ["${interpreter}", "${program}", "${args}"]
_STYLES = {"${args}": "equals", "${args_no_boolean_flags}": "flags", "${args_no_hyphens}": "hydra"}
_MODES = {"minimize": "min", "maximize": "max"}
_SEED = re.compile(r"(.*\.)?((random|manual|rng|global)[_-])?seed|(.*\.)?(random_state|seed_everything)")


def is_wandb(content: Mapping[str, Any]) -> bool:
    """Return whether the content of a YAML file is a W&B sweep."""
    return "parameters" in content and ("program" in content or "method" in content)


def translate(content: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that a W&B sweep stands for, and warnings. A key without an equivalent is refused."""
    _refuse_other_keys(content, _FILE_KEYS)
    method = content.get("method")
    if method not in ("grid", "random", "bayes"):
        raise _no_equivalent(f"method={method}", "Use grid, random or bayes.")
    settings = {key: content[key] for key in ("name", "description") if key in content}
    settings |= _command(content) | {"params": {}, "grid": {}}

    space = {}
    warnings: list[str] = []
    for name, given in _parameters(content["parameters"]).items():
        if "value" in given:
            settings["params"][name] = given["value"]
        elif _SEED.fullmatch(name):
            settings["params"][name] = "{seed}"
            is_range = method == "grid" and "values" not in given
            listed = {"values": _axis(name, dimension_of(name, given, warnings))} if is_range else given
            seeds = _seeds(name, listed, warnings)
            if any(settings.get(key, value) != value for key, value in seeds.items()):
                raise Refusal(
                    f"{name} and an earlier parameter both mean seeds. Give them the same values, or fix one."
                )
            settings |= seeds
        elif method == "grid":
            settings["grid"][name] = _axis(name, dimension_of(name, given, warnings))
        else:
            space[name] = dimension_of(name, given, warnings)

    if "metric" in content:
        settings["metric"] = _metric(content["metric"])
    if space:
        settings["search"] = _search(content, space, warnings)
    elif method == "grid":
        for key in ("run_cap", "early_terminate"):
            if key in content:
                raise _no_equivalent(key, "A grid runs every cell to its end.")
    if "project" in content:
        settings["mlflow"] = {"experiment": content["project"]}
    return settings, warnings


def _no_equivalent(key: str, remedy: str = "Remove it.") -> Refusal:
    """Return the refusal of a key that cannot be translated."""
    return Refusal(f"The W&B key {key} has no equivalent. {remedy}")


def _require_mapping(value: Any, key: str) -> None:
    """Refuse the value of `key` unless it is a mapping."""
    if not isinstance(value, Mapping):
        raise Refusal(f"In a W&B sweep file, {key} must map names to values.")


def _refuse_other_keys(section: Mapping[str, Any], known: set[str], prefix: str = "") -> None:
    """Refuse the first key of a section that is not among the `known` ones."""
    for name in section:
        if name not in known:
            raise _no_equivalent(f"{prefix}{name}")


def _command(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `command` settings, with W&B's macros replaced."""
    macros = {"${interpreter}": "python", "${program}": str(content.get("program"))}
    words = []
    style = "none"  # The program reads `wandb.config`.
    for word in map(str, content.get("command") or _DEFAULT_COMMAND):
        if word == "${program}" and "program" not in content:
            raise Refusal("The W&B sweep file names no program.")
        if word == "--" and style != "none":
            raise _no_equivalent(
                "command: --", "The parameters always come last, so put nothing but options after them."
            )
        if word in _STYLES:
            style = _STYLES[word]
        elif word != "${env}":
            words.append(macros.get(word, word))
            if "${" in words[-1]:
                raise _no_equivalent(f"command: {word}", "Use ${args}, ${args_no_hyphens} or ${args_no_boolean_flags}.")
    return {"command": shlex.join(words), "command.style": style, "command.wandb": True}


def _metric(given: Any) -> dict[str, Any]:
    """Return the `metric` settings. W&B minimises unless it is told otherwise."""
    _require_mapping(given, "metric")
    _refuse_other_keys(given, {"name", "goal"}, "metric.")
    goal = str(given.get("goal", "minimize"))
    if goal not in _MODES:
        raise _no_equivalent(f"metric.goal={goal}", "Use minimize or maximize.")
    return {"name": given.get("name"), "mode": _MODES[goal]}


def _search(content: Mapping[str, Any], space: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """Return the `search` settings."""
    search = {"space": space, "sampler": "gp" if content["method"] == "bayes" else "random", "pruner": "none"}
    if "run_cap" in content:
        search["budget"] = content["run_cap"]
    if "early_terminate" not in content:
        return search
    stopping = content["early_terminate"]
    _require_mapping(stopping, "early_terminate")
    _refuse_other_keys(stopping, {"type", "min_iter", "max_iter", "s", "eta", "strict"}, "early_terminate.")
    min_iter = stopping.get("min_iter", 1)
    if stopping.get("type") != "hyperband" or not is_number(min_iter):
        raise _no_equivalent("early_terminate", "Use type hyperband, and a number for min_iter.")
    if ignored := [key for key in stopping if key not in ("type", "min_iter")]:
        warnings.append(f"early_terminate: the search chooses when to pause trials, whatever {', '.join(ignored)} say.")
    return search | {"pruner": "hyperband", "warmup": max(0, min_iter - 1)}


def _parameters(parameters: Any, prefix: str = "") -> dict[str, Mapping[str, Any]]:
    """Return each parameter's description under its dotted name."""
    _require_mapping(parameters, "parameters")
    flat: dict[str, Mapping[str, Any]] = {}
    for short_name, given in parameters.items():
        name = f"{prefix}{short_name}"
        _require_mapping(given, f"parameters.{name}")
        _refuse_other_keys(given, {*KEYS, "parameters"}, f"parameters.{name}.")
        if "parameters" in given:
            flat |= _parameters(given["parameters"], f"{name}.")
        else:
            flat[name] = given
    return flat


def _axis(name: str, dimension: Mapping[str, Any]) -> Any:
    """Return the values that a grid takes for a parameter."""
    if "choices" in dimension:
        return dimension["choices"]
    if not isinstance(dimension["low"], int):
        raise _no_equivalent(f"parameters.{name}.min", "A grid takes values, or whole bounds.")
    refuse_too_many_values(name, dimension["high"] - dimension["low"])
    return list(range(dimension["low"], dimension["high"] + 1))


def _seeds(name: str, given: Mapping[str, Any], warnings: list[str]) -> dict[str, Any]:
    """Return the settings under which every cell runs the seeds that a parameter lists."""
    if "values" not in given:
        warnings.append(f"{name} is not tuned: each cell is repeated over seeds, which seeds= counts.")
        return {}
    values = given["values"]
    if not isinstance(values, list) or not values or not all(type(value) is int and value >= 0 for value in values):
        raise Refusal(f"parameters.{name} means seeds, so its values must be whole numbers from 0.")
    seeds = sorted(set(values))
    if seeds[-1] - seeds[0] >= len(seeds):
        last = seeds[0] + len(seeds) - 1
        warnings.append(f"{name} means seeds, which count up: each cell runs {seeds[0]} to {last}, not {seeds}.")
    return {"seeds": len(seeds), "first_seed": seeds[0]}
