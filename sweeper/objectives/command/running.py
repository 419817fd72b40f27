"""One trial of a command, on a worker: its folder is made ready, the program runs, and what it wrote is kept."""

import functools
import math
import os
import re
import signal
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweeper import credentials, scores, storage
from sweeper.objectives import own_mlflow
from sweeper.objectives.command import process, score_files, sharing, wandb_log
from sweeper.objectives.command.lines import is_named_like_a_score
from sweeper.objectives.command.listing import is_below
from sweeper.objectives.command.paths import belongs_to_machine
from sweeper.objectives.command.program import Program
from sweeper.objectives.command.progress import CannotResume, Progress
from sweeper.objectives.command.project import ARCHIVE, LINKED
from sweeper.objectives.command.reading import Reading, written_at
from sweeper.objectives.command.template import filled, with_trial_values
from sweeper.objectives.command.working_folder import WorkingFolder
from sweeper.trial import Stop, Trial

_WHOLE_PATH = re.compile(r"""(?:^|(?<=[=,\['"]))(~?/[^=,\]'"]*)""")


class _Worker:
    """What a process keeps from one trial of a launch to the next."""

    def __init__(self, program: Program, scratch: Path) -> None:
        secrets = {*program.secrets.values(), *program.other_secrets}
        credentials.remember(secrets)
        self.folder = WorkingFolder(scratch, program.folder, secrets)
        self.watches: dict[Path, sharing.Watch] = {}
        """This follows the original of each archive."""
        self.scratch = scratch


_workers: dict[tuple[int, Path], _Worker] = {}
"""These go by the id of their process, since a forked one needs its own, and by the launch's scratch folder."""


@functools.cache
def _receiver(process_id: int) -> own_mlflow.Receiver:
    """Return a process's server for programs' MLflow calls. A forked process needs one of its own."""
    return own_mlflow.Receiver()


def run_trial(program: Program, given: Mapping[str, Any], trial: Trial) -> dict[str, float]:
    """Run a program in a folder of its own, and return its scores. `given` has the parameters and the trees' files."""
    archives = [Path(value) for name, value in given.items() if name.startswith(ARCHIVE)]
    downloaded = {name.removeprefix(LINKED): value for name, value in given.items() if name.startswith(LINKED)}
    params = {name: value for name, value in given.items() if not name.startswith((ARCHIVE, LINKED))}
    worker = _worker_with(program, archives, downloaded)
    watches = [worker.watches[archive] for archive in archives]
    worker.folder.begin(trial.folder)
    try:
        with _termination_as_interrupt():
            found = _run_and_keep(_Call(program, params, trial, worker, watches))
    except (Exception, Stop):
        _check(watches)  # A change to what is shared explains any other outcome.
        raise
    _check(watches)
    return found


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Let SIGTERM, as from a queue that takes the node away, leave the time to keep what the program wrote."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _check(watches: list[sharing.Watch]) -> None:
    """Stop the sweep if something that trials share has changed."""
    for watch in watches:
        watch.check()


def _worker_with(program: Program, archives: list[Path], downloaded: Mapping[str, str]) -> _Worker:
    """Return this process's worker, with these trees in its folder."""
    scratch = archives[0].parent
    key = (os.getpid(), scratch)
    if key not in _workers:
        _workers[key] = _Worker(program, scratch)
    worker = _workers[key]
    for archive in archives:
        if archive not in worker.watches:
            layout = worker.folder.add(archive, downloaded)
            worker.watches[archive] = sharing.Watch(layout, downloaded, has_original=scratch == program.scratch)
    return worker


def _run_and_keep(call: "_Call") -> dict[str, float]:
    """Run a trial from where it stopped, or else from its start. Keep its files if it is final, or may go on."""
    folder, trial = call.folder, call.trial
    kept: Path | None = trial.folder  # The driver discards that if the trial fails for good.
    try:
        call.words()  # This makes room in the folder for the paths that it names.
        try:
            found = call.run(resumes=folder.resume_from(trial.folder))
        except CannotResume as reason:
            print(f"sweeper: {reason} The trial starts again in a clean folder.")
            folder.reset()
            found = call.run(resumes=False)
        Progress.forget(trial)
        if trial.role == "search":
            kept = None
    finally:
        folder.end(kept)
    return found


class _Call:
    """A program with one trial's parameters, in that trial's folder."""

    def __init__(
        self, program: Program, params: Mapping[str, Any], trial: Trial, worker: _Worker, watches: list[sharing.Watch]
    ) -> None:
        self.trial = trial
        self.folder = worker.folder
        self._program = program
        self._scratch = worker.scratch
        self._models = [path for watch in watches for path in watch.models]
        self._of_trial = {"seed": trial.seed, "dir": str(self.folder.trial_dir)}
        self._params = with_trial_values(credentials.revealed(dict(params), program.secrets), self._of_trial)
        self._values = self._params | self._of_trial

    def words(self) -> list[str]:
        """Return the command line, with whole paths leading into the trial's folder."""
        program = self._program
        line = credentials.revealed(program.line(self._params, self._of_trial), program.secrets)
        name, *words = (self._moved(word) for word in line)
        is_installed = belongs_to_machine(str(program.folder / name))  # An environment works only where it lies.
        found = program.find(name, program.folder if is_installed else self.folder.cwd)
        return [found or name, *words]

    def run(self, resumes: bool) -> dict[str, float]:
        """Run the program, and return its scores. If it `resumes` and that goes wrong, raise `CannotResume`."""
        self._write_config()
        with Progress(self.trial, self._program.wanted[:1], resumes) as progress:
            receiver = _receiver(os.getpid())
            receiver.take()  # This drops what a failed trial has left there.
            reading = Reading(
                self._program, self._params.keys() - set(self._program.wanted), progress, receiver, self.folder
            )
            variables = os.environ | receiver.variables() | self._variables()
            with sharing.guarding(self._models) as check_models:
                status = process.run(
                    self.words(), self.folder.cwd, variables, reading.take_line, (check_models, reading.poll), progress
                )
            reading.finish()
            if progress.stop:
                raise progress.stop
            try:
                found = self._scores(status, reading)
            except (RuntimeError, ValueError, OSError):
                if progress.may_start_again:
                    raise CannotResume("The program failed with the files of its earlier attempt.") from None
                raise
            progress.require_continued()
        self.trial.replace_curves(progress.with_earlier(reading.points()))
        receiver.hand_to(self.trial, with_points=False)
        self._show_sources_once(reading)
        return found

    def _scores(self, status: int, reading: Reading) -> dict[str, float]:
        """Return the scores of a program that has ended, or raise an error that says why there are none."""
        program = self._program
        if status:
            how = f"exited with status {status}" if status > 0 else f"was ended ({signal.strsignal(-status)})"
            raise RuntimeError(f"The program {how}: {credentials.hidden(reading.last_line[:5000])[:500]}")
        error = credentials.hidden(reading.uncaught_error)
        if error and program.runs_in_shell:  # A shell's status is only that of its last command.
            raise RuntimeError(
                f"A step of the shell script crashed ({error}), so its scores may be those of an unfinished training. "
                "If that step may fail, follow it with `|| echo skipped >&2`."
            )
        if error:
            self.trial.warn(f"The program exited with status 0 after a traceback ({error}), so its scores count.")
        needed = program.wanted[:1] if self.trial.role == "search" else program.wanted
        if program.scores:
            reading.read_files(self._written("command.scores", program.scores))
        means = self._give_items(reading.last()) if program.items and self.trial.role != "search" else {}
        return reading.scores(needed, fallback=means)

    def _written(self, key: str, name: str) -> list[Path]:
        """Return the files that the trial wrote at the path or pattern under one of the command's keys."""
        return written_at(key, self._moved(filled(name, self._values)), self.folder)

    def _give_items(self, found: Mapping[str, float]) -> dict[str, float]:
        """Hand the trial each test item's scores, and return the means of those that came in no other way."""
        wanted = self._program.wanted
        path, *others = self._written("command.items", str(self._program.items))
        if others:
            raise ValueError(f"command.items names several files, such as {path.name} and {others[0].name}.")
        columns, groups = score_files.read_items(path)
        means = {}
        names = {}
        for column, values in columns.items():
            name = scores.sole_meaning(column, wanted[1:]) or scores.sole_meaning(column, wanted) or column
            is_complete = all(map(math.isfinite, values.values()))
            if name in wanted and not is_complete:
                item = next(item for item, value in values.items() if not math.isfinite(value))
                raise ValueError(f"command.items: the item {item} of {path.name} has no number under {column}.")
            is_score = name in wanted or name in found or is_named_like_a_score(name)
            if is_complete and is_score and (name == column or name not in columns):
                names[name] = column
                self.trial.items(name, values, groups=groups)
                if not scores.meanings(name, found):
                    means[name] = math.fsum(values.values()) / len(values)
        if not (names.keys() & wanted if wanted else names):
            raise ValueError(
                f"command.items: {path.name} has no column for {' or '.join(wanted) or 'a score'}. Its columns with "
                f"numbers are: {', '.join(columns) or 'none'}."
            )
        return means

    def _moved(self, word: str) -> str:
        """Return a word with each whole path in it replaced by that path's place in the trial's folder."""
        relative = word.rpartition("=")[2]
        if relative.startswith("../"):
            self._place_of(os.path.normpath(self._program.folder / relative))
        return _WHOLE_PATH.sub(lambda match: self._place_of(match[1]), word)

    def _place_of(self, written: str) -> str:
        """Return where the trial has a whole path. A file that does not exist yet will be the trial's own."""
        path = os.path.normpath(storage.expanded(written))
        shared = [*self._program.shared, str(self._scratch.parent)]
        if "\0" in path or any(is_below(path, folder) for folder in shared):
            return written
        if not self.folder.has(path):
            path = os.path.realpath(path)
        is_in_project = is_below(path, str(self._program.folder)) and Path(path).parent.name != "bin"
        if belongs_to_machine(path) and not is_in_project:
            return written
        if not self.folder.has(path):
            parent = next(folder for folder in Path(path).parents if os.path.isdir(folder))  # noqa: PTH112
            is_text = (
                len(parent.parts) < 3 and not parent.stat().st_mode & stat.S_IWOTH
            )  # as /v1/chat or /home/index is
            if is_text or os.path.lexists(path):
                return written
            self.folder.open_up_to(str(parent))
        return self.folder.path_of(path) + ("/" if written.endswith("/") else "")

    def _write_config(self) -> None:
        """Set the parameters in the trial's copy of the configuration file, if the command has one."""
        config = self._program.config
        if config is None:
            return
        values = self._program.for_config(self._params)
        values = {name: self._moved(value) if isinstance(value, str) else value for name, value in values.items()}
        path = Path(self._place_of(str(config.path)))
        if not path.resolve().is_relative_to(self.folder.path_of("/")):
            raise ValueError(f"command.config: {config.path} lies in a folder that trials share. Move it out of there.")
        storage.write(path.resolve(), config.with_values(values), durable=False)

    def _variables(self) -> dict[str, str]:
        """Return the environment variables that the program gets besides those of this process."""
        program = self._program
        variables = {"PYTHONUNBUFFERED": "1", "PWD": str(self.folder.cwd), "SWEEPER_ROLE": self.trial.role}
        variables |= {"SWEEPER_SEED": str(self.trial.seed), "SWEEPER_DIR": str(self.folder.trial_dir)}
        variables["UV_NO_SYNC"] = "1"  # uv would point the user's environment at this copy of the project.
        for name, text in program.template.variables.items():
            variables[name] = self._moved(credentials.revealed(filled(text, self._values), program.secrets))
        search_path = [self._place_of(entry) for entry in program.search_path if self.folder.has(entry)]
        search_path += filter(None, [variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))])
        if program.uses_wandb:
            variables |= wandb_log.offline_variables(self._params, self.folder.private)
            search_path.insert(0, str(Path(__file__).with_name("stand_in")))
        if search_path:
            variables["PYTHONPATH"] = os.pathsep.join(search_path)
        return variables

    def _show_sources_once(self, reading: Reading) -> None:
        """Tell the user where each score was read, if no other trial of this launch has."""
        try:
            (self._scratch / f"sources-shown-{len(reading.sources())}").touch(exist_ok=False)
        except OSError:
            return
        if lines := [f"  {name} = {value:.6g}, from: {source}" for name, (value, source) in reading.sources().items()]:
            self.trial.warn(credentials.hidden("\n".join(["The first trial's scores were read as:", *lines])))
