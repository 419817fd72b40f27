"""The studies in `optuna.db`, where optuna-dashboard opens them. The journal in the ledger is the truth."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from sweeper.search.pruning import new_study
from sweeper.search.study import Study


def mirror(root: Path, studies: Iterable[tuple[str, Study]]) -> None:
    """Add what is missing; rebuild a study that differs, or a file that is damaged."""
    with FileLock(root / ".optuna.lock"):
        _mirror(root / "optuna.db", studies)


def _mirror(path: Path, studies: Iterable[tuple[str, Study]]) -> None:
    import optuna

    try:
        connection = sqlite3.connect(path)
        connection.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        if "not a database" in str(error) or "malformed" in str(error):
            path.unlink()
    finally:
        connection.close()
    options = {"creator": lambda: _connect(path)}
    storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=options)
    for label, study in studies:
        name, direction = study.plan.key, study.plan.direction
        stored = new_study(name, direction, storage=storage, load_if_exists=True)
        count = next(number for number in range(len(study.observed) + 1) if number not in study.observed)
        wanted, found = [study.frozen(number) for number in range(count)], stored.trials
        if any((a.state, a.params, a.values) != (b.state, b.params, b.values) for a, b in zip(wanted, found)):
            optuna.delete_study(study_name=name, storage=storage)
            stored, found = new_study(name, direction, storage=storage), []
        if not found:
            stored.set_user_attr("cell", label)
            stored.set_user_attr("metric", study.plan.metric)
        stored.add_trials(wanted[len(found) :])
    storage.engine.dispose()


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA synchronous = OFF")  # it can be rebuilt
    return connection
