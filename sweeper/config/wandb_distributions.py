"""The search dimension that stands for a parameter of a W&B sweep file."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

from sweeper.config.spec import MAX_TRIALS
from sweeper.config.values import is_number
from sweeper.errors import Refusal, nearest

KEYS = {"value", "values", "probabilities", "distribution", "min", "max", "q", "mu", "sigma", "a", "b"}
_UNROUNDED = ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
_DISTRIBUTIONS = (
    *_UNROUNDED,
    *(f"q_{name}" for name in _UNROUNDED),
    *("int_uniform", "inv_log_uniform", "inv_log_uniform_values"),
)
_TAIL = 0.025  # A distribution with a peak is searched between the quantiles that leave this much on either side.
_MOST_LOG_CHOICES = 32
_LARGEST_EXPONENT = 100
_SMALLEST_POSITIVE_EXPONENT = 0.5


def dimension_of(name: str, given: Mapping[str, Any], warnings: list[str]) -> dict[str, Any]:
    """Return the search dimension for a parameter's values or distribution. A doubt about it is added to `warnings`."""
    if "values" in given:
        return {"choices": _choices(name, given, warnings)}
    is_whole = isinstance(given.get("min"), int) and isinstance(given.get("max"), int)
    distribution = str(given.get("distribution") or ("int_uniform" if is_whole else "uniform"))
    if distribution not in _DISTRIBUTIONS:
        raise Refusal(
            f"parameters.{name}.distribution={distribution} needs values, or is unknown. "
            f"{nearest(distribution, _DISTRIBUTIONS)}"
        )
    unrounded = distribution.removeprefix("q_")
    low, high = _bounds(name, unrounded, given, warnings)
    is_log = "log" in distribution
    if distribution == "int_uniform":
        return {"low": int(low), "high": int(high), "log": False, "integer": True}
    if distribution == unrounded:
        return {"low": float(low), "high": float(high), "log": is_log}
    step = _number(name, given, "q", default=1, is_positive=True)
    if is_log and step == 1 and round(high) > round(low) >= 1:
        return {"low": round(low), "high": round(high), "log": True, "integer": True}
    return {"choices": _multiples(name, low, high, step, is_log)}


def refuse_too_many_values(name: str, count: float) -> None:
    """Refuse a range that is too long to be listed."""
    if count > MAX_TRIALS:
        raise Refusal(f"parameters.{name} has more than {MAX_TRIALS:,} values, the limit on trials. Narrow its range.")


def _choices(name: str, given: Mapping[str, Any], warnings: list[str]) -> Any:
    """Return a parameter's values, without those that have no probability."""
    values, probabilities = given["values"], given.get("probabilities")
    if probabilities is None:
        return values
    if not (isinstance(values, list) and isinstance(probabilities, list) and len(values) == len(probabilities)):
        raise Refusal(f"parameters.{name}.probabilities must have one number for each of its values.")
    warnings.append(f"parameters.{name}: its values are tried as equals, whatever their probabilities above 0.")
    return [value for value, probability in zip(values, probabilities) if probability]


def _number(
    name: str, given: Mapping[str, Any], key: str, default: float | None = None, is_positive: bool = False
) -> float:
    """Return one of a distribution's numbers."""
    value: Any = given.get(key, default)
    if not is_number(value) or not (0 if is_positive else -1e308) < value < 1e308:
        raise Refusal(f"parameters.{name}.{key} must be a finite number{' above 0' if is_positive else ''}.")
    number: float = value
    return number


def _bounds(name: str, distribution: str, given: Mapping[str, Any], warnings: list[str]) -> tuple[float, float]:
    """Return the lowest and the highest value to search."""
    if distribution in ("normal", "log_normal", "beta"):
        low, high = _central_range(name, distribution, given)
        warnings.append(
            f"parameters.{name} is searched from {low:.4g} to {high:.4g}, the middle 95% of its distribution."
        )
        return low, high
    is_positive = distribution.endswith("_values")
    low, high = (_number(name, given, key, is_positive=is_positive) for key in ("min", "max"))
    if distribution == "log_uniform":
        warnings += _review_exponents(name, low, high)
        return math.exp(low), math.exp(high)
    if distribution == "inv_log_uniform":
        _review_exponents(name, low, high)
        return math.exp(-high), math.exp(-low)
    return low, high


def _central_range(name: str, distribution: str, given: Mapping[str, Any]) -> tuple[float, float]:
    """Return the range that holds the middle of a distribution with a peak."""
    if distribution == "beta":
        from scipy.special import betaincinv

        shape = [_number(name, given, key, default=1, is_positive=True) for key in ("a", "b")]
        return float(betaincinv(*shape, _TAIL)), float(betaincinv(*shape, 1 - _TAIL))
    normal = NormalDist(_number(name, given, "mu", 0), _number(name, given, "sigma", 1, is_positive=True))
    low, high = normal.inv_cdf(_TAIL), normal.inv_cdf(1 - _TAIL)
    if distribution == "normal":
        return low, high
    if max(abs(low), abs(high)) > _LARGEST_EXPONENT:
        raise Refusal(f"parameters.{name}: mu and sigma are those of its logarithm, and so far too large.")
    return math.exp(low), math.exp(high)


def _multiples(name: str, low: float, high: float, step: float, is_log: bool) -> list[float]:
    """Return the multiples of `step` from `low` to `high`. On a log scale, they thin out towards the top."""
    if is_log and high - low > step * _MOST_LOG_CHOICES:
        spread = [low * (high / low) ** (index / (_MOST_LOG_CHOICES - 1)) for index in range(_MOST_LOG_CHOICES)]
        refuse_too_many_values(name, 0 if math.isfinite(high / step) else math.inf)
        counts = sorted({round(value / step) for value in spread})
    else:
        refuse_too_many_values(name, (high - low) / step)
        counts = list(range(round(low / step), round(high / step) + 1))
    return [round(count * step, 12) for count in counts]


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
