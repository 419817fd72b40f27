"""A copy of the studies in `optuna.db`, where optuna-dashboard opens them. The ledger's journal is the truth."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from sweeper.locks import lock_at
from sweeper.search.study import Study
from sweeper.search.suggestions import frozen_trial, new_study

if TYPE_CHECKING:
    from optuna.storages import RDBStorage
    from optuna.trial import FrozenTrial

DATABASE = "optuna.db"


def mirror(root: Path, studies: Iterable[tuple[str, Study]]) -> None:
    """Bring the workspace's `optuna.db` up to date with these studies, each given with its cell's label."""
    from optuna.storages import RDBStorage

    path = root / DATABASE
    with lock_at(root / ".optuna.lock"):
        _delete_if_damaged(path)
        database = RDBStorage("sqlite://", engine_kwargs={"creator": lambda: _connect(path)})
        for label, study in studies:
            _mirror_study(database, label, study)
        database.engine.dispose()


def _mirror_study(database: "RDBStorage", label: str, study: Study) -> None:
    """Add the trials that a stored study lacks. If those that it has differ, store it anew."""
    import optuna

    name = study.plan.key
    stored = new_study(name, study.plan.direction, storage=database, load_if_exists=True)
    wanted = _trials_before_first_gap(study)
    present = stored.trials
    if any(_differ(ours, theirs) for ours, theirs in zip(wanted, present)):
        optuna.delete_study(study_name=name, storage=database)
        stored = new_study(name, study.plan.direction, storage=database)
        present = []
    if not present:
        stored.set_user_attr("cell", label)
        stored.set_user_attr("repeat", study.plan.repeat)
        stored.set_user_attr("metric", study.plan.metric)
    stored.add_trials(wanted[len(present) :])


def _trials_before_first_gap(study: Study) -> list["FrozenTrial"]:
    """Return the study's trials up to the first that has not ended, since Optuna numbers them as they are added."""
    from optuna.trial import TrialState

    states = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
    metric = study.plan.metric
    trials = []
    for trial in study.trials:
        if trial.result is None:
            break
        outcome = {
            "state": states[trial.result.state],
            "value": trial.result.metrics[metric] if trial.result.state == "complete" else None,
            "intermediate_values": {
                one.step: one.metrics[metric] for one in trial.result.curve if metric in one.metrics
            },
            "user_attrs": {"seed": trial.seed},
        }
        trials.append(frozen_trial(study.plan.space, trial.values, **outcome))
    return trials


def _differ(first: "FrozenTrial", second: "FrozenTrial") -> bool:
    """Return whether two trials have different states, parameters or values."""
    return (first.state, first.params, first.values) != (second.state, second.params, second.values)


def _delete_if_damaged(path: Path) -> None:
    """Delete a file that SQLite cannot make sense of. One that is only locked stays."""
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            path.unlink()


def _connect(path: Path) -> sqlite3.Connection:
    """Open the database without waiting for the disk at each commit, since it can be rebuilt."""
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA synchronous = OFF")
    return connection
