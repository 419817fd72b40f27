"""Finding the score below which a classifier should not answer, from its answers on held-out texts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sweeper.errors import Refusal


@dataclass(frozen=True)
class Threshold:
    """A lowest score to answer at, with what it gave on the held-out texts."""

    min_score: float
    held_out: int
    answered: int
    accuracy: float
    """This share of the answered ones was right."""


def threshold(scores: Sequence[float], right: Sequence[bool], min_accuracy: float) -> Threshold:
    """Return the lowest score such that the answers at or above it reach `min_accuracy`.

    One more wrong answer is counted in, since the best of many cuts looks better than it will be on new texts.
    """
    if not 0 < min_accuracy < 1:
        raise Refusal(f"The least accuracy must lie between 0 and 1, as 0.9 does, not {min_accuracy}.")
    order = np.argsort(scores)[::-1]
    falling = np.asarray(scores)[order]
    hits = np.cumsum(np.asarray(right)[order])
    cuts = np.flatnonzero(np.append(falling[1:] < falling[:-1], True))  # equal scores are answered together
    cautious = hits[cuts] / (cuts + 2)
    if cautious.max() < min_accuracy:
        raise Refusal(
            f"No score gives an accuracy of {min_accuracy:.1%}: {len(falling):,} held-out texts can show at most "
            f"{np.floor(1000 * cautious.max()) / 1000:.1%}. Ask for less, or give more held-out texts."
        )
    cut = cuts[cautious >= min_accuracy][-1]
    return Threshold(float(falling[cut]), len(falling), int(cut + 1), float(hits[cut] / (cut + 1)))
