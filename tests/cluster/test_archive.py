"""Carrying a sweep through a job's log."""

import sqlite3
from contextlib import closing

import pytest

import sweeper
from sweeper.cluster import archive
from sweeper.errors import Refusal


def test_a_sweep_and_the_databases_arrive_whole_or_not_at_all(toy, launch, here):
    folder = launch(toy, "noise=0", "lr=0.1").dir
    with closing(sqlite3.connect("sweeps/mlflow.db")) as database:
        database.executescript("create table runs (name); insert into runs values ('first')")
    log = f"Ray's own first line\n{archive.encode(folder)}"

    archive.decode(log, here / "back")
    assert sweeper.load("back").cells.score.tolist() == pytest.approx([1, -1])
    with closing(sqlite3.connect("back/mlflow.db")) as database:
        assert database.execute("select name from runs").fetchall() == [("first",)]

    for cut in (*range(6, 10), len(log)):
        with pytest.raises(Refusal, match="did not arrive whole"):
            archive.decode(log[:-cut], here / "cut")
    assert not (here / "cut").exists()
