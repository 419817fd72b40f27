"""Translates a Weights & Biases sweep file into an ablation file's settings."""

import math
import shlex
from collections.abc import Mapping
from typing import Any

from sweeper.config.spec import MAX_TRIALS
from sweeper.config.values import is_number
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
_PARAMETER_KEYS = {"value", "values", "min", "max", "distribution", "q", "parameters"}
_DEFAULT_COMMAND = ["${interpreter}", "${program}", "${args}"]
_STYLES = {"${args}": "wandb", "${args_no_boolean_flags}": "flags", "${args_no_hyphens}": "hydra"}
_MODES = {"minimize": "min", "maximize": "max"}
_LARGEST_EXPONENT = 100
_SMALLEST_POSITIVE_EXPONENT = 0.5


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
        elif method == "grid":
            settings["grid"][name] = _axis(name, _dimension(name, given, warnings))
        else:
            space[name] = _dimension(name, given, warnings)

    if "metric" in content:
        settings["metric"] = _metric(content["metric"])
    if space:
        settings["search"] = _search(content, space)
    else:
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
    style = None
    for word in map(str, content.get("command") or _DEFAULT_COMMAND):
        if word == "${program}" and "program" not in content:
            raise Refusal("The W&B sweep file names no program.")
        if word in _STYLES:
            style = _STYLES[word]
        elif word != "${env}":
            words.append(macros.get(word, word))
            if "${" in words[-1]:
                raise _no_equivalent(f"command: {word}", "Use ${args}, ${args_no_hyphens} or ${args_no_boolean_flags}.")
    if style is None:
        raise _no_equivalent("command without ${args}", "Add it.")
    return {"command": shlex.join(words), "command.style": style, "command.wandb": True}


def _metric(given: Any) -> dict[str, Any]:
    """Return the `metric` settings. W&B minimises unless it is told otherwise."""
    _require_mapping(given, "metric")
    _refuse_other_keys(given, {"name", "goal"}, "metric.")
    goal = str(given.get("goal", "minimize"))
    if goal not in _MODES:
        raise _no_equivalent(f"metric.goal={goal}", "Use minimize or maximize.")
    return {"name": given.get("name"), "mode": _MODES[goal]}


def _search(content: Mapping[str, Any], space: dict[str, Any]) -> dict[str, Any]:
    """Return the `search` settings."""
    search = {"space": space, "sampler": "gp" if content["method"] == "bayes" else "random", "pruner": "none"}
    if "run_cap" in content:
        search["budget"] = content["run_cap"]
    if "early_terminate" not in content:
        return search
    stopping = content["early_terminate"]
    _require_mapping(stopping, "early_terminate")
    _refuse_other_keys(stopping, {"type", "min_iter", "eta"}, "early_terminate.")
    min_iter = stopping.get("min_iter", 1)
    if stopping.get("type") != "hyperband" or stopping.get("eta", 3) != 3 or not is_number(min_iter):
        raise _no_equivalent("early_terminate", "Use type hyperband with eta 3, and a number for min_iter.")
    return search | {"pruner": "hyperband", "warmup": max(0, min_iter - 1)}


def _parameters(parameters: Any, prefix: str = "") -> dict[str, Mapping[str, Any]]:
    """Return each parameter's description under its dotted name."""
    _require_mapping(parameters, "parameters")
    flat: dict[str, Mapping[str, Any]] = {}
    for short_name, given in parameters.items():
        name = f"{prefix}{short_name}"
        _require_mapping(given, f"parameters.{name}")
        _refuse_other_keys(given, _PARAMETER_KEYS, f"parameters.{name}.")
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
    _refuse_too_many_values(name, dimension["high"] - dimension["low"])
    return list(range(dimension["low"], dimension["high"] + 1))


def _dimension(name: str, given: Mapping[str, Any], warnings: list[str]) -> dict[str, Any]:
    """Return the search dimension for a parameter's values or range. A doubt about it is added to `warnings`."""
    if "values" in given:
        return {"choices": given["values"]}
    low: Any = given.get("min")
    high: Any = given.get("max")
    default = "int_uniform" if isinstance(low, int) and isinstance(high, int) else "uniform"
    distribution = given.get("distribution") or default
    if distribution not in ("uniform", "int_uniform", "log_uniform_values", "log_uniform", "q_uniform"):
        key = f"parameters.{name}.distribution={distribution}"
        raise _no_equivalent(key, "Use values, uniform, int_uniform or log_uniform_values.")
    if not _is_finite(low) or not _is_finite(high):
        raise _no_equivalent(f"parameters.{name}", "Give min and max, as finite numbers.")
    if distribution == "q_uniform":
        return {"choices": _multiples(name, low, high, given.get("q", 1))}
    if distribution == "int_uniform":
        return {"low": int(low), "high": int(high), "log": False, "integer": True}
    if distribution == "log_uniform":
        warnings += _review_exponents(name, low, high)
        return {"low": math.exp(low), "high": math.exp(high), "log": True}
    return {"low": float(low), "high": float(high), "log": distribution == "log_uniform_values"}


def _is_finite(value: Any) -> bool:
    """Return whether a value is a number that a float can hold."""
    return is_number(value) and -1e308 < value < 1e308


def _multiples(name: str, low: float, high: float, step: Any) -> list[float]:
    """Return the multiples of `step` from `low` to `high`, among which `q_uniform` chooses."""
    if not _is_finite(step) or step <= 0:
        raise _no_equivalent(f"parameters.{name}.q={step}", "Give a number above 0.")
    _refuse_too_many_values(name, (high - low) / step)
    return [round(index * step, 12) for index in range(round(low / step), round(high / step) + 1)]


def _refuse_too_many_values(name: str, count: float) -> None:
    """Refuse a range that is too long to be listed."""
    if count > MAX_TRIALS:
        raise Refusal(f"parameters.{name} has more than {MAX_TRIALS:,} values, the limit on trials. Narrow its range.")


def _review_exponents(name: str, low: float, high: float) -> list[str]:
    """Refuse bounds of `log_uniform` that were clearly meant as values, and return a warning if they may have been."""
    meaning = f"parameters.{name}: log_uniform takes exponents, so this range runs from e^{low:g} to e^{high:g}"
    remedy = f"To search from {low:g} to {high:g}, use log_uniform_values."
    # A minimum of 0.001 is a usual rate, but as an exponent it would start the range at 1.001.
    if max(abs(low), abs(high)) > _LARGEST_EXPONENT or 0 < low < _SMALLEST_POSITIVE_EXPONENT:
        raise Refusal(f"{meaning}. {remedy}")
    if low > 0:
        return [f"{meaning}, or {math.exp(low):.4g} to {math.exp(high):.4g}. {remedy}"]
    return []
