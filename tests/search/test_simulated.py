"""Small versions of the simulations that scripts/simulate.py runs."""

import pytest

from tests.conftest import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def importable_scripts(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")


@pytest.mark.parametrize("case", ["20 items/fixed", "unequal/auto"])
def test_identical_cells_are_rarely_told_apart(case):
    from simulating import claims

    figures = claims.cases()[f"false/{case}"](60)
    assert figures["sweeps with a claim"] <= 7 / 60  # A true rate of 5% exceeds this once in a hundred runs.


def test_equally_good_options_with_different_best_settings_are_rarely_told_apart():
    from simulating import tuning_luck

    assert tuning_luck.cases(None)["luck/equal/4 cells/bowl 3"](60)["a lead"] <= 7 / 60


@pytest.mark.parametrize("problem", ["bowl 3", "crossing"])
def test_the_search_beats_tpe(problem):
    from simulating import searches

    cases = searches.cases(taskset_path=None)
    assert cases[f"regret/ours/{problem}"](20)["at 10"] < cases[f"regret/TPE/{problem}"](20)["at 10"] / 2
