"""A Weights & Biases sweep file, as an ablation file."""

import math
import shlex
from collections.abc import Mapping
from typing import Any, NoReturn

from sweeper.errors import Refusal

_KEYS = {"program", "command", "method", "metric", "parameters", "name", "description", "project", "entity", "run_cap"}
_STYLES = {"${args}": "wandb", "${args_no_boolean_flags}": "flags", "${args_no_hyphens}": "hydra"}


def is_wandb(content: Mapping[str, Any]) -> bool:
    return "parameters" in content and ("program" in content or "method" in content)


def _refuse(key: str, remedy: str = "Remove it.") -> NoReturn:
    raise Refusal(f"The W&B key {key} has no equivalent. {remedy}")


def _mapping(value: Any, key: str, known: set[str] | None = None) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Refusal(f"In a W&B sweep file, {key} must map names to values.")
    for name in value.keys() - known if known else ():
        _refuse(f"{key}.{name}".removeprefix("the file."))
    return value


def translate(content: Mapping[str, Any]) -> dict[str, Any]:
    _mapping(content, "the file", _KEYS | {"early_terminate"})
    if (method := content.get("method")) not in ("grid", "random", "bayes"):
        _refuse(f"method={method}", "Use grid, random or bayes.")
    found: dict[str, Any] = {key: content[key] for key in ("name", "description") if key in content}
    found |= _command(content) | {"params": {}, "grid": {}}
    space: dict[str, Any] = {}
    for name, given in _parameters(content["parameters"]).items():
        if "value" in given:
            found["params"][name] = given["value"]
        elif method != "grid":
            space[name] = _dimension(name, given)
        elif "choices" in (dimension := _dimension(name, given)):
            found["grid"][name] = dimension["choices"]
        elif isinstance(dimension["low"], int):
            found["grid"][name] = list(range(dimension["low"], dimension["high"] + 1))
        else:
            _refuse(f"parameters.{name}.min", "A grid takes values, or whole bounds.")
    if "metric" in content:
        metric = _mapping(content["metric"], "metric", {"name", "goal"})
        if (goal := metric.get("goal", "minimize")) not in ("minimize", "maximize"):
            _refuse(f"metric.goal={goal}", "Use minimize or maximize.")
        found["metric"] = {"name": metric.get("name"), "mode": goal[:3]}
    if space:
        found["search"] = {"space": space, "sampler": "tpe" if method == "bayes" else "random", **_pruning(content)}
        found["search"] |= {"trials": content["run_cap"]} if "run_cap" in content else {}
    for key in () if space else content.keys() & {"run_cap", "early_terminate"}:
        _refuse(key, "A grid runs every cell to its end.")
    return found | ({"mlflow": {"experiment": content["project"]}} if "project" in content else {})


def _command(content: Mapping[str, Any]) -> dict[str, Any]:
    words, style = [], None
    for word in map(str, content.get("command") or ["${interpreter}", "${program}", "${args}"]):
        if word == "${program}" and "program" not in content:
            raise Refusal("The W&B sweep file names no program.")
        if word in _STYLES:
            style = _STYLES[word]
        elif word != "${env}":
            words.append({"${interpreter}": "python", "${program}": str(content.get("program"))}.get(word, word))
        if words and "${" in words[-1]:
            _refuse(f"command: {word}", "Use ${args}, ${args_no_hyphens} or ${args_no_boolean_flags}.")
    if style is None:
        _refuse("command without ${args}", "Add it.")
    return {"command": shlex.join(words), "command.style": style, "command.wandb": True}


def _parameters(parameters: Any, prefix: str = "") -> dict[str, Mapping[str, Any]]:
    found: dict[str, Mapping[str, Any]] = {}
    for name, given in _mapping(parameters, "parameters").items():
        known = {"value", "values", "min", "max", "distribution", "q", "parameters"}
        given = _mapping(given, f"parameters.{prefix}{name}", known)
        found |= (
            _parameters(given["parameters"], f"{prefix}{name}.") if "parameters" in given else {prefix + name: given}
        )
    return found


def _dimension(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    if "values" in given:
        return {"choices": given["values"]}
    ends = [given.get("min"), given.get("max")]
    kind = given.get("distribution") or ("int_uniform" if all(isinstance(end, int) for end in ends) else "uniform")
    if kind not in ("uniform", "int_uniform", "log_uniform_values", "log_uniform", "q_uniform"):
        _refuse(f"parameters.{name}.distribution={kind}", "Use values, uniform, int_uniform or log_uniform_values.")
    low, high = (
        end if isinstance(end, int | float) else _refuse(f"parameters.{name}", "Give min and max.") for end in ends
    )
    if kind == "q_uniform":
        q = given.get("q", 1)
        return {"choices": [round(step * q, 12) for step in range(round(low / q), round(high / q) + 1)]}
    read = {"int_uniform": int, "log_uniform": math.exp}.get(kind, float)
    return {"low": read(low), "high": read(high), "log": kind.startswith("log")}  # type: ignore[operator]


def _pruning(content: Mapping[str, Any]) -> dict[str, Any]:
    if "early_terminate" not in content:
        return {"pruner": "none"}
    given = _mapping(content["early_terminate"], "early_terminate", {"type", "min_iter", "eta"})
    if given.get("type") != "hyperband" or given.get("eta", 3) != 3:
        _refuse("early_terminate", "Use type hyperband with eta 3.")
    return {"pruner": "hyperband", "warmup": max(0, given.get("min_iter", 1) - 1)}
