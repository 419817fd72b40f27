"""Small versions of the simulations that scripts/simulate.py runs."""

import pytest

from tests.conftest import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def importable_scripts(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")


@pytest.mark.parametrize("case", ["20 items/fixed", "unequal/auto", "tuned/fixed/luck 50"])
def test_identical_cells_are_rarely_told_apart(case):
    from simulating import claims

    figures = claims.cases()[f"false/{case}"](60)
    assert figures["sweeps with a claim"] <= 7 / 60  # A true rate of 5% exceeds this once in a hundred runs.


def test_without_the_check_for_tuning_luck_identical_cells_are_nearly_always_told_apart():
    from simulating import claims

    assert claims.cases()["false/unchecked"](10)["sweeps with a claim"] >= 0.8


def test_rounds_beat_stock_tpe_on_curves_that_cross_late():
    from simulating import searches

    figures = searches.cases(taskset_path=None)["regret/crossing/cells"](3)
    assert figures["rounds at 10"] < figures["TPE at 10"]
    assert figures["most trainings spent by rounds"] == pytest.approx(10)
