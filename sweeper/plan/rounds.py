"""Divides a search's budget of full trainings into rounds, and a round into the rungs of successive halving."""

from typing import NamedTuple

# These are the costs of rounds, in full trainings.
FIRST_COSTS = (1, 3)
LATER_COST = 2


class Rung(NamedTuple):
    """One stage of a round. The best of its trials go on to the next."""

    trials: int
    reports: int | None
    """Its trials pause after this many reports. None runs them to their end."""


def _full_cost(number: int) -> int:
    """Return what the round with this number costs if the budget allows."""
    return FIRST_COSTS[number] if number < len(FIRST_COSTS) else LATER_COST


def round_costs(budget: int) -> list[int]:
    """Return the full trainings that each round gets. The last may get less than its full cost."""
    costs: list[int] = []
    remaining = budget
    while remaining > 0:
        costs.append(min(remaining, _full_cost(len(costs))))
        remaining -= costs[-1]
    return costs


def rungs(number: int, length: int, warmup: int = 0, cost: int | None = None) -> list[Rung]:
    """Return the rungs of the round with this number, each of which costs one full training at most.

    A full training makes `length` reports, and no trial pauses within its first `warmup`. With 27 reports, round 1
    runs 9 trials for 3 reports, the best 3 for 9, and the best one to its end. Later rounds skip the first of these.
    Round 0, a round without a curve to go by, and one whose `cost` is cut short run their trials to the end.
    """
    full_cost = _full_cost(number)
    third = max(1, warmup + 1, length // 3)
    ninth = max(1, warmup + 1, length // 9)
    too_short_to_pause = length < 3 or length // third < 2
    if number == 0 or too_short_to_pause or cost not in (None, full_cost):
        return [Rung(cost or full_cost, None)]
    middle = Rung(min(3, length // third), third)
    last = Rung(1, None)
    if number > 1:
        return [middle, last]
    if ninth == third:
        return [Rung(2 * middle.trials, third), last]
    return [Rung(min(9, length // ninth), ninth), middle, last]
