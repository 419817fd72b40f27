"""A script that ignores its seed is not run on every seed."""

import pytest

from tests.conftest import write

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("printed", "seeds"),
    [("acc=0.$1 seed=$2 train_time=1$2", 3), ("acc=0.$1 loss=0.1$2", 6)],
    ids=["ignored", "a coarse score beside one that moves"],
)
def test_further_seeds_run_only_if_the_first_ones_differ(launch, printed, seeds):
    write("run.sh", f"echo {printed}")
    words = ("command=sh run.sh {x} {seed}", "metric=acc", "x=1,2", "seeds=6")
    first = launch(*words)
    assert first.counts == (2 * seeds, 0)
    assert [cell["seeds"] for cell in first.json["cells"]] == [seeds, seeds]
    assert launch(*words).counts == (0, 2 * seeds)
