"""Which scores select and are compared, and in which direction."""

import re
from dataclasses import dataclass

from sweeper.config.spec import Metric
from sweeper.direction import Direction
from sweeper.errors import Refusal, nearest
from sweeper.trial import Objective, Score


@dataclass(frozen=True)
class Scoring:
    metric: Metric
    """With its name, mode and compared scores filled in."""
    selecting: Direction
    compared: dict[str, Direction]
    warnings: list[str]

    @classmethod
    def of(cls, given: Metric, objective: Objective) -> "Scoring":
        """A direction comes from the spec, or else from the objective, or else from the score's name."""
        scores, warnings = objective.scores, []
        name = given.name or objective.metric
        for key, names in (("name", [name]), ("compare", given.compared), ("modes", list(given.modes))):
            for value in names:
                if scores and value and value not in scores:
                    raise Refusal(f"metric.{key}={value}: the objective has no such score. {nearest(value, scores)}")
        name = name or next(iter(given.compared), None)
        if name is None:
            if given.modes:
                raise Refusal("metric.modes gives directions, but no score is named. Set metric.name.")
            return cls(given, Direction.NONE, {}, [])
        metric = given.model_copy(update={"name": name, "compare": given.compare or _held_out(name, objective) or name})
        for other in given.modes.keys() - {name, *metric.compared}:
            raise Refusal(f"metric.modes.{other}: that score is not used. {nearest(other, [name, *metric.compared])}")

        def direction(score: str, stated: str | None, otherwise: Direction, key: str) -> Direction:
            plain = Direction(scores[score].mode) if score in scores else Direction.by_name(score)
            found = Direction(stated) if stated else plain or otherwise
            if not stated and not plain:
                other = "max" if found is Direction.MIN else "min"
                warnings.append(
                    f"The name {score} leaves its direction open; {found.words} here. If not: {key}={other}."
                )
            elif score not in scores and plain and found is not Direction.NONE and found is not plain:
                warnings.append(f"{key}={found} says that {found.words} for {score}, though its name says otherwise.")
            return found

        selecting = direction(name, given.mode or given.modes.get(name), Direction.MAX, "metric.mode")
        compared = {
            score: selecting
            if score == name or (score not in given.modes and _alike(score, name, objective))
            else direction(score, given.modes.get(score), selecting, f"metric.modes.{score}")
            for score in metric.compared
        }
        stored = selecting.value if given.name or objective.metric else given.mode
        return cls(metric.model_copy(update={"mode": stored}), selecting, compared, warnings)


def _held_out(name: str, objective: Objective) -> str | None:
    return objective.scores.get(name, Score()).held_out


def _alike(score: str, selecting: str, objective: Objective) -> bool:
    """The same measure on other data, such as `test_gap` beside `val_gap`."""
    if objective.scores:
        return score == _held_out(selecting, objective)
    return (
        len({re.sub(r"(?i)val(id(ation)?)?|test|dev|eval|train|[\W_]", "", name) for name in (score, selecting)}) == 1
    )
