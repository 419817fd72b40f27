"""Settles which score selects, which scores are compared, and whether higher or lower is better for each."""

import re
from dataclasses import dataclass

from sweeper.config.spec import Metric
from sweeper.direction import Direction
from sweeper.errors import Refusal, nearest
from sweeper.trial import Objective

_SPLIT_OR_PUNCTUATION = re.compile(r"(?i)val(id(ation)?)?|test|dev|eval|train|[\W_]")


@dataclass(frozen=True)
class Scoring:
    """How a sweep's scores are read."""

    metric: Metric
    """These are the spec's settings, with the name, the mode and the compared scores filled in."""
    selecting: Direction
    """This is the direction of the score that searches and exports select on."""
    compared: dict[str, Direction]
    warnings: list[str]

    @classmethod
    def of(cls, given: Metric, objective: Objective) -> "Scoring":
        """Complete the spec's `metric` settings from what the objective declares, and from the scores' names."""
        _refuse_unknown_scores(given, objective)
        named = given.name or objective.metric
        name = named or next(iter(given.compared), None)
        if name is None:
            if given.modes:
                raise Refusal("metric.modes gives directions, but no score is named. Set metric.name.")
            return cls(given, Direction.NONE, {}, [])

        compare = given.compare or _held_out(name, objective) or name
        metric = given.model_copy(update={"name": name, "compare": compare})
        used = [name, *metric.compared]
        for score in given.modes:
            if score not in used:
                raise Refusal(f"metric.modes.{score}: that score is not used. {nearest(score, used)}")

        stated = given.mode or given.modes.get(name)
        selecting, warnings = _direction(name, stated, Direction.MAX, "metric.mode", objective)
        compared = {}
        for score in metric.compared:
            stated = given.modes.get(score)
            if score == name or (stated is None and _is_same_measure(score, name, objective)):
                compared[score] = selecting
            else:
                compared[score], doubts = _direction(score, stated, selecting, f"metric.modes.{score}", objective)
                warnings += doubts
        if named:
            metric = metric.model_copy(update={"mode": selecting.value})
        return cls(metric, selecting, compared, warnings)


def _refuse_unknown_scores(given: Metric, objective: Objective) -> None:
    """Refuse the name of a score that the objective does not have, if it declares its scores."""
    if not objective.scores:
        return
    selecting = given.name or objective.metric
    names_by_key = {"name": [selecting] if selecting else [], "compare": given.compared, "modes": list(given.modes)}
    for key, names in names_by_key.items():
        for name in names:
            if name not in objective.scores:
                hint = nearest(name, objective.scores)
                raise Refusal(f"metric.{key}={name}: the objective has no such score. {hint}")


def _direction(
    score: str, stated: str | None, fallback: Direction, key: str, objective: Objective
) -> tuple[Direction, list[str]]:
    """Return a score's direction, with a warning if that is a guess or contradicts its name.

    It is what the spec `stated` under `key`, or else what the objective declares, or else what the name suggests.
    """
    if score in objective.scores:
        return Direction(stated or objective.scores[score].mode), []
    by_name = Direction.by_name(score)
    if stated:
        direction = Direction(stated)
        if by_name and direction not in (by_name, Direction.NONE):
            warning = f"{key}={direction} says that {direction.words} for {score}, though its name says otherwise."
            return direction, [warning]
        return direction, []
    if by_name:
        return by_name, []
    opposite = "max" if fallback is Direction.MIN else "min"
    return fallback, [f"The name {score} leaves its direction open; {fallback.words} here. If not: {key}={opposite}."]


def _held_out(name: str, objective: Objective) -> str | None:
    """Return the test score that the objective declares for a validation score."""
    return objective.scores[name].held_out if name in objective.scores else None


def _is_same_measure(score: str, selecting: str, objective: Objective) -> bool:
    """Return whether a score is the selecting one on other data, such as `test_gap` beside `val_gap`."""
    if objective.scores:
        return score == _held_out(selecting, objective)
    return _SPLIT_OR_PUNCTUATION.sub("", score) == _SPLIT_OR_PUNCTUATION.sub("", selecting)
