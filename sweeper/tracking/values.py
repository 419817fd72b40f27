"""Names, parameters and metrics, fitted to what MLflow accepts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sweeper import storage
from sweeper.errors import redact
from sweeper.records import Point, show

MAX_NAME_LENGTH = 240
MAX_TEXT_LENGTH = 5000
# MLflow's keys are relative paths of letters, digits and a few signs.
_NOT_IN_KEY = re.compile(r"[^\w./ -]|\.\.|^[./]|/[./]|[./]$")


class MetricValue(NamedTuple):
    """One value of one metric. Its time is in seconds since the epoch."""

    name: str
    value: float
    time: float
    step: int


def metric_values(points: Iterable[Point]) -> list[MetricValue]:
    """Return each value of each point once, in order."""
    values = []
    for point in points:
        for name, value in point.metrics.items():
            values.append(MetricValue(name, value, point.time, point.step))
    return list(dict.fromkeys(values))


def key(name: str) -> str:
    """Return a name as an MLflow key. A name that has to change gets a suffix, so that it stays distinct."""
    cleaned = _NOT_IN_KEY.sub("_", name)[:MAX_NAME_LENGTH]
    if name and cleaned == name:
        return name
    return f"{cleaned}-{storage.digest(name)[:4]}"


def texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Return parameters or tags as MLflow's keys and texts, without credentials."""
    return {key(name): redact(show(value))[:MAX_TEXT_LENGTH] for name, value in values.items()}


def run_name(name: str) -> str:
    """Return a name as an MLflow run's name, without credentials."""
    return redact(name)[:MAX_NAME_LENGTH]


def milliseconds(seconds: float) -> int:
    """Return a time in MLflow's unit."""
    return int(seconds * 1000)
