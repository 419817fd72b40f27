"""The arguments of `sweeper import`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweeper.direction import Direction
from sweeper.errors import Refusal, nearest, redact

EXAMPLE = "sweeper import runs.csv metric=acc axes=[model,lr] seed=seed"
KEYS = ("metric", "metric.mode", "axes", "seed", "conditions", "baseline", "seeds.margin", "name", "encoding", "out")


@dataclass(frozen=True)
class ImportOptions:
    """Which runs to import, and which of their columns play which part."""

    source: str
    """This is a CSV file, or `mlflow:EXPERIMENT`."""
    scores: list[str]
    mode: Direction | None
    """This is the direction of the first score. Without it, that follows from the name."""
    axes: list[str]
    seed: str | None
    conditions: list[str]
    baseline: str | None
    margin: float | None
    name: str | None
    encoding: str
    out: str

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "ImportOptions":
        """Return the options for a source, followed by `key=value` arguments."""
        if not arguments or arguments[0].partition("=")[0] in KEYS:
            raise Refusal(f"Name a CSV file or mlflow:EXPERIMENT first, as in: {EXAMPLE}")
        given = {}
        for argument in arguments[1:]:
            key, equals, value = argument.partition("=")
            key = key.removesuffix(".name")
            if not equals or key not in KEYS:
                raise Refusal(f"{redact(argument)}: import takes no such key. {nearest(key, KEYS)}")
            given[key] = value
        scores, axes, conditions = (_names(given.get(key, "")) for key in ("metric", "axes", "conditions"))
        if not scores or not axes:
            raise Refusal(f"Name the score and the columns that tell the cells apart, as in: {EXAMPLE}")
        seed = given.get("seed") or None
        axes += [name for name in conditions if name not in axes]
        if repeated := [name for name in axes if name in scores or name == seed]:
            raise Refusal(f"{repeated[0]} cannot be an axis and also the score or the seed.")
        return cls(
            source=arguments[0],
            scores=scores,
            mode=_direction(given.get("metric.mode")),
            axes=axes,
            seed=seed,
            conditions=conditions,
            baseline=given.get("baseline"),
            margin=_margin(given.get("seeds.margin")),
            name=given.get("name"),
            encoding=given.get("encoding", "utf-8-sig"),
            out=given.get("out", "sweeps"),
        )


def _names(text: str) -> list[str]:
    """Return the distinct names in text such as `[a,b]`, `a,b` or `a`."""
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    names = [part.strip().strip("'\"") for part in text.split(",")]
    return list(dict.fromkeys(name for name in names if name))


def _direction(text: str | None) -> Direction | None:
    """Return the direction that `metric.mode` names."""
    if text is None:
        return None
    if text not in list(Direction):
        raise Refusal(f"metric.mode={text}: give max, min or none.")
    return Direction(text)


def _margin(text: str | None) -> float | None:
    """Return the number that `seeds.margin` gives."""
    if text is None:
        return None
    try:
        margin = float(text)
    except ValueError:
        margin = -1.0
    if not 0 <= margin < float("inf"):
        raise Refusal(f"seeds.margin={text}: give a number from 0, in the score's own unit.")
    return margin
