"""Predicts the final score of paused trainings from their learning curves. Here, a higher score is better."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SLOWEST_DECAY = 0.95
"""A curve's gains are taken to shrink at least to this share from one stretch to the next."""
NOISE_MULTIPLE = 20
"""Predicted gains count half where the candidates' scores spread this many times as widely as a report is noisy."""


class Paused(NamedTuple):
    """What a paused training has shown."""

    score: float
    gain: float
    """It is expected to gain this much more by its end."""


def best_report(reports: Sequence[float]) -> float:
    """Return a curve's best value. The first is left out, since it may come from before any training."""
    return float(np.nanmax(reports[1:] or reports))


def expected_gain(reports: Sequence[float], length: int) -> float:
    """Return what a curve will still gain in `length` reports in all, if its gains go on shrinking geometrically.

    The rate comes from the curve's last two thirds. Without this credit, slow starters would never go on.
    """
    if len(reports) < 3:
        return 0.0
    stretch = len(reports) // 3
    best_so_far = np.concatenate([reports[:1], np.fmax.accumulate(reports[1:])])
    last_gain = best_so_far[-1] - best_so_far[-1 - stretch]
    gain_before = best_so_far[-1 - stretch] - best_so_far[-1 - 2 * stretch]
    if not (last_gain > 0 and gain_before > 0):
        return 0.0
    decay = min(last_gain / gain_before, SLOWEST_DECAY)
    stretches_left = max(0, length - len(reports)) / stretch
    return float(last_gain * decay * (1 - decay**stretches_left) / (1 - decay))


def report_noise(reports: Sequence[float]) -> float:
    """Estimate the standard deviation of one report from the second half of a whole curve."""
    second_differences = np.diff(reports[len(reports) // 2 :], 2)
    finite = second_differences[np.isfinite(second_differences)]
    if len(finite) < 2:
        return 0.0
    return float(finite.std() / 6**0.5)


def predicted_scores(trials: Sequence[Paused], noise: float) -> list[float]:
    """Return the final score to expect of each trial of one rung. A failed trial's score is NaN, and stays so.

    Extrapolating multiplies the reports' `noise`, so it is trusted as far as the trials differ by more than that.
    """
    scores = [trial.score for trial in trials if np.isfinite(trial.score)]
    trust = 1.0
    if noise > 0 and scores:
        spread = max(scores) / 4 - min(scores) / 4
        trust = float(spread / np.hypot(spread, NOISE_MULTIPLE * noise)) ** 2
    return [trial.score + trust * trial.gain for trial in trials]
