"""Reads runs from a CSV file or from an MLflow experiment, without changing either."""

import csv
import os
import re
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from sweeper.config.spec import MAX_TRIALS
from sweeper.errors import Refusal, nearest, redact
from sweeper.storage import expanded
from sweeper.tracking import backend
from sweeper.tracking.process import MlflowError, MlflowProcess

MLFLOW_PREFIX = "mlflow:"
DELIMITERS = ",;\t|"
TOO_MANY = f"has more than {MAX_TRIALS:,} runs, the limit of a sweep."


class Run(NamedTuple):
    """One run as its source has it."""

    place: str
    """Messages call it by this, such as "line 7"."""
    columns: dict[str, str]
    finished: bool = True


def read_runs(source: str, encoding: str) -> list[Run]:
    """Return the runs in a CSV file, or in `mlflow:EXPERIMENT`."""
    if source.startswith(MLFLOW_PREFIX):
        return _read_experiment(source.removeprefix(MLFLOW_PREFIX))
    try:
        return _read_csv(expanded(source), encoding)
    except (UnicodeError, LookupError):
        raise Refusal(
            f"{source} is not {encoding} text. Name its encoding, such as encoding=utf-16 or cp1252."
        ) from None
    except csv.Error as error:
        raise Refusal(f"{source} cannot be read as CSV: {error}.") from None


def _read_csv(path: Path, encoding: str) -> list[Run]:
    """Return a run for each row below the header. Between semicolons, a decimal comma is read as a point."""
    with path.open(encoding=encoding, newline="") as file:
        first_line = next((line for line in file if line.strip()), "")
        if "\0" in first_line:
            raise UnicodeError
        delimiter = max(DELIMITERS, key=first_line.count)
        file.seek(0)
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', first_line):  # Excel takes its delimiter from such a line.
            delimiter = stated[1]
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = ([text.strip() for text in row] for row in reader if any(text.strip() for text in row))
        if stated:
            next(rows)
        header = next(rows, [])
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise Refusal(f"{path} has two columns called {repeated[0]}.")
        runs = []
        for row in rows:
            if len(row) < len(header) - header.count("") or any(row[len(header) :]):
                raise Refusal(f"{path}, line {reader.line_num} has {len(row)} fields, and its header {len(header)}.")
            if row != header:  # Files that were joined repeat it.
                runs.append(Run(f"line {reader.line_num}", dict(zip(header, row))))
            if len(runs) > MAX_TRIALS:
                raise Refusal(f"{path} {TOO_MANY}")
    if delimiter == ";":
        for name in header:
            _use_decimal_points(runs, name)
    return runs


def _use_decimal_points(runs: list[Run], column: str) -> None:
    """Write a column's decimal commas as points, unless a point in it may separate thousands, as in `1.234`."""
    texts = [run.columns.get(column, "") for run in runs]
    if any(re.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", text) for text in texts):
        return
    for run, text in zip(runs, texts):
        run.columns[column] = re.sub(r"^([-+]?\d+),(\d+([eE][-+]?\d+)?%?)$", r"\1.\2", text)


def _read_experiment(name: str) -> list[Run]:
    """Return an experiment's runs from `MLFLOW_TRACKING_URI`, or else from where MLflow keeps them by default."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        uri = "mlruns" if Path("mlruns/0").is_dir() and not Path(backend.DATABASE).exists() else "sqlite:///mlflow.db"
    with tempfile.TemporaryDirectory() as scratch:
        readable = _copied_if_sqlite(uri, Path(scratch))
        with closing(MlflowProcess(partial(_client, readable, may_upgrade=readable != uri))) as process:
            try:
                return process.call(partial(_runs_of_experiment, name=name))
            except MlflowError as error:
                raise Refusal(f"MLflow at {redact(uri)}: {error}") from None


def _copied_if_sqlite(uri: str, scratch: Path) -> str:
    """Return the address of a copy of a SQLite database, since MLflow writes to one that it opens."""
    if not uri.startswith("sqlite:///"):
        return uri
    path = Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()
    if not path.is_file():
        raise Refusal(f"There is no MLflow database at {path}. Set MLFLOW_TRACKING_URI to where the runs were logged.")
    copy = scratch / backend.DATABASE
    try:
        with (
            closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
    except sqlite3.Error as error:
        raise Refusal(f"{path} cannot be read: {error}.") from None
    return backend.sqlite_uri(copy)


def _client(uri: str, may_upgrade: bool) -> Any:
    """Return MLflow's client. This runs in MLflow's own process."""
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    from mlflow import MlflowClient

    from sweeper.tracking import database

    if may_upgrade:
        database.prepare(Path(unquote(uri.removeprefix("sqlite:///"))).parent)
    return MlflowClient(uri)


def _runs_of_experiment(client: Any, name: str) -> list[Run]:
    """Return the runs of the experiment with this name or id, with the columns that `mlflow.search_runs` gives."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None and name.isdecimal():
        experiment = client.get_experiment(name)
    if experiment is None:
        names = [other.name for other in client.search_experiments()]
        raise Refusal(f"there is no experiment {name}. {nearest(name, names)}")
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs([experiment.experiment_id], order_by=["start_time"], page_token=token)
        for run in page:
            groups = {"params": run.data.params, "metrics": run.data.metrics, "tags": run.data.tags}
            columns = {
                f"{group}.{key}": str(value) for group, values in groups.items() for key, value in values.items()
            }
            runs.append(Run(f"run {run.info.run_name}", columns, run.info.status == "FINISHED"))
        token = page.token
        if len(runs) > MAX_TRIALS:
            raise Refusal(f"{name} {TOO_MANY}")
        if not token:
            return runs
