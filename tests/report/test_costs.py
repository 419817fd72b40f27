"""A cost is claimed only where it is the cell's own, and is resolved."""

from dataclasses import replace

import pytest

from sweeper.report import answers, training
from sweeper.report.summary import Summary


@pytest.mark.parametrize(
    ("seconds", "fit", "said"),
    [
        ([1.0, 1.1, 0.9, 1.0], None, "is size 1, at 10% of its running time"),
        ([1.0, 30.0, 0.2, 9.0], None, ""),
        ([1.0, 1.1, 0.9, 1.0], "shared", ""),
    ],
)
def test_a_cell_is_called_quicker_only_on_its_own_clear_timings(sweep, seconds, fit, said):
    summary = sweep(
        lambda params, trial: {"score": 1 + params["size"] / 1e4 + trial.seed}, grid={"size": [1, 2]}, seeds=4
    )
    rows = [
        replace(row, seconds=10.0 if row.slot.cell else seconds[row.seed], fit=fit) for row in summary.recorded.trials
    ]
    timed = Summary(replace(summary.recorded, trials=rows))
    answer = answers.answer(timed)[-1]
    assert ("cheap" in answer) == bool(said)
    assert said in answer
    assert [plot.name for plot in training.draw(timed)] == (["compute"] if said else [])
