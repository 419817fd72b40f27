"""Divides a search's budget of full trainings into rounds, and a round into steps of successive halving."""

from typing import NamedTuple

FIRST_ROUND_STEPS = 4
LATER_ROUND_STEPS = 3
STARTUP_TRIALS = 3
"""This many random candidates run before the sampler has anything to go by."""
WIDENS_EVERY = 16
"""Steps grow by one training whenever a study has spent this many more, so that long searches use more workers."""


class Round(NamedTuple):
    """A series of steps, each of which costs `width` full trainings."""

    steps: int
    width: int


class Step(NamedTuple):
    """Trials that run at once."""

    trials: int
    rung: int
    """Its trials run to their end at rung 0, to a third at rung 1, and to a ninth at rung 2."""
    pause_at: int | None
    """Its trials pause after this many reports. None runs them to their end."""
    promotes: bool
    """It takes the best candidates of the rung below, where any other step takes new ones."""


def confirmations(budget: int) -> int:
    """Return how many of a budget's trainings rerun the leading settings on other seeds, at the search's end."""
    return min(budget // 5, max(3, budget // 10))


def rounds(budget: int, width: int = 1) -> list[Round]:
    """Return the rounds before the confirmations. The first is one training, which shows how long a training is."""
    found = [Round(steps=1, width=1)]
    spent = 1
    available = budget - confirmations(budget)
    while spent < available:
        round_width = min(max(width, 1 + spent // WIDENS_EVERY), available - spent)
        wanted = FIRST_ROUND_STEPS if len(found) == 1 else LATER_ROUND_STEPS
        found.append(Round(min(wanted, (available - spent) // round_width), round_width))
        spent += found[-1].steps * round_width
    return found


def pauses(length: int, warmup: int = 0) -> list[int]:
    """Return the reports after which trials pause at rung 1 and at rung 2, as far as a training is long enough.

    No trial pauses within its first `warmup` reports, nor at its first report, which may come before any training.
    """
    third = max(2, warmup + 1, length // 3)
    ninth = max(3, warmup + 1, length // 9)
    if length < 2 * third:
        return []
    if third < 2 * ninth:
        return [third]
    return [third, ninth]


def steps(number: int, round_: Round, length: int, warmup: int = 0) -> list[Step]:
    """Return the steps of the round with this number, where a full training makes `length` reports.

    With 27 reports, round 1 runs 9 new candidates for 3 reports, then 9 more, then the best 3 for 9 reports, and the
    best one to its end. Where nothing can pause, each step runs one new candidate to its end.
    """
    pause_at = [None, *pauses(length, warmup)][: round_.steps]

    def step(rung: int, promotes: bool) -> Step:
        reports = pause_at[rung]
        per_training = min(3**rung, length // reports) if reports else 1
        return Step(per_training * round_.width, rung, reports, promotes)

    lowest = len(pause_at) - 1
    sampling = [step(lowest, promotes=False)] * (round_.steps - lowest)
    if number == 1 and lowest == 0 and round_.width == 1:  # Random candidates need not wait for one another.
        together = min(STARTUP_TRIALS, round_.steps)
        sampling[:together] = [Step(together, 0, None, promotes=False)]
    return sampling + [step(rung, promotes=True) for rung in reversed(range(lowest))]
