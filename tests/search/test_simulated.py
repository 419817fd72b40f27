"""Small versions of what scripts/simulate.py measures."""

import pytest

from tests.conftest import REPOSITORY


@pytest.fixture(autouse=True)
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")


@pytest.mark.parametrize("case", ["20 items/fixed", "unequal/auto", "tuned/fixed/luck 50"])
def test_identical_cells_are_rarely_told_apart(case):
    from simulating.claims import CASES

    assert CASES[f"false/{case}"](60)["sweeps with a claim"] <= 7 / 60  # a rate of 5% exceeds this once in a hundred


def test_without_the_check_they_nearly_always_are():
    from simulating.claims import CASES

    assert CASES["false/unchecked"](10)["sweeps with a claim"] >= 0.8


def test_rounds_beat_stock_tpe_on_curves_that_cross_late():
    from simulating.searches import cases

    found = cases(None)["regret/crossing/cells"](3)
    assert found["rounds at 10"] < found["TPE at 10"]
    assert found["most trainings spent by rounds"] == pytest.approx(10)
