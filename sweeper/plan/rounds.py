"""How a budget of full trainings divides into rounds, and a round into rungs."""

from typing import NamedTuple

FIRST_COSTS, LATER_COST = (1, 3), 2


class Rung(NamedTuple):
    trials: int
    reports: int | None
    """After so many, its trials pause. None runs them to their end."""


def _cost(number: int) -> int:
    return FIRST_COSTS[number] if number < len(FIRST_COSTS) else LATER_COST


def round_costs(budget: int) -> list[int]:
    """The last round may get less than a round costs."""
    costs: list[int] = []
    while (left := budget - sum(costs)) > 0:
        costs.append(min(left, _cost(len(costs))))
    return costs


def rungs(number: int, length: int, warmup: int = 0, cost: int | None = None) -> list[Rung]:
    """Each costs one full training at most. `length` is the reports in one, and no trial pauses before `warmup` + 1.

    A round that has no curve to go by, or not its whole cost, runs its first candidates to their end.
    """
    whole = _cost(number)
    third, ninth = (max(1, warmup + 1, length // parts) for parts in (3, 9))
    if not number or length // third < 2 or length < 3 or cost not in (None, whole):
        return [Rung(cost or whole, None)]
    middle, last = Rung(min(3, length // third), third), Rung(1, None)
    if number > 1:
        return [middle, last]
    if ninth == third:
        return [Rung(2 * middle.trials, third), last]
    return [Rung(min(9, length // ninth), ninth), middle, last]
