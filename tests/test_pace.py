from types import SimpleNamespace

import pytest

from sweeper.api.pace import Pace
from sweeper.results import Entry, Slot


def pace_after(*trials):
    """Of one cell with 3 seeds and 6 search trials."""
    pace = Pace(SimpleNamespace(cells=[0], seeds=[0, 1, 2], planned=9))
    for role, state, seconds, reused in trials:
        pace.add(Entry(Slot(0, role, 0), "", 0, {}, state, reused, {}, "", 0.0, seconds, 0, None))
    return pace


def test_final_trials_are_not_expected_to_be_as_short_as_pruned_ones():
    pace = pace_after(("search", "complete", 60, False), *[("search", "pruned", 2, False)] * 5)
    assert pace.seconds_left(elapsed=70, running=1) == pytest.approx(3 * 60)


def test_trials_side_by_side_share_the_time():
    """Two workers have finished two trials of 10 s and half of a third."""
    pace = pace_after(*[("search", "complete", 10, False)] * 2)
    assert pace.seconds_left(elapsed=12.5, running=2) == pytest.approx(6.5 * 10 / 2)


def test_reused_trials_say_nothing_of_the_pace():
    assert pace_after(("final", "complete", 60, True)).seconds_left(elapsed=5, running=1) is None
