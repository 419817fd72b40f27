"""The objective that runs a command. It uses only what `sweeper.trial` offers any objective."""

import functools
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.objectives import own_mlflow
from sweeper.objectives.command import files, mirror, process, scores
from sweeper.objectives.command.options import Options
from sweeper.objectives.command.template import Template, filled, placeholders
from sweeper.trial import Checked, Context, Objective, Params, Trial

FILE = "<file> "
"""Among a trial's parameters, a keyed file goes by its name with this before it."""
KEY_VERSION = 1
KEPT_BYTES = 20e6  # of what a final trial leaves in its folder
SEEDLESS = (
    "The seed reaches the program in no visible way, so its seeds may all run alike. Put {seed} in the command, as in "
    "--seed {seed}, or read SWEEPER_SEED."
)

_HYDRA_MAIN = re.compile(rb"hydra\.main|from hydra import .*\bmain\b")
_MLFLOW_CALL = re.compile(rb"(?<!def )\b(log_metrics?|mlflow_log_metric|autolog)\(")


@functools.cache
def _receiver(process_id: int) -> own_mlflow.Receiver:
    """Return a process's server for programs' MLflow calls. A forked process needs one of its own."""
    return own_mlflow.Receiver()


@dataclass(frozen=True)
class Command:
    """A command, with what reading its files has shown."""

    template: Template
    style: str
    """This says how parameters are passed: `flags`, `hydra` or `wandb`."""
    folder: Path
    """The command runs in this folder."""
    scores: str | None
    """The program writes its scores to this file."""
    keyed: dict[str, Path]
    """The results depend on these files, which go by their names as seen from `folder`."""
    options: Options
    logs_to_mlflow: bool
    reads_seed: bool
    stands_in_for_wandb: bool
    roots: list[Path]
    """The program's Python looks for modules in these folders."""
    listed: Collection[str]
    """These are the parameters that `files` lists."""
    computes_imports: bool

    @classmethod
    def of(
        cls, settings: Mapping[str, Any], folder: Path, more: Sequence[Path], is_sweep: Callable[[Path], bool]
    ) -> "Command":
        """Return the command of a sweep's `command` keys. `more` are the paths that its `files` lists."""
        template = Template.of(str(settings["command"]))
        scores_file = str(settings["command.scores"]) if settings.get("command.scores") else None
        if not folder.is_dir():
            raise Refusal(f"command.cwd: there is no folder {folder}.")
        finder = files.Finder.of(folder, template.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")))
        found = [path for path in finder.of_command(template.words, is_sweep) if path != folder / (scores_file or "")]
        python = [path.read_bytes() for path in found if path.suffix == ".py"]
        code = b"\n".join(path.read_bytes() for path in found)
        uses_hydra = any(_HYDRA_MAIN.search(source) for source in python)
        calls_mlflow = b"mlflow" in code and bool(_MLFLOW_CALL.search(code))
        return cls(
            template=template,
            style=settings.get("command.style") or ("hydra" if uses_hydra else "flags"),
            folder=folder,
            scores=scores_file,
            keyed={os.path.relpath(path, folder): path for path in (*found, *more)},
            options=Options.of(python),
            logs_to_mlflow=calls_mlflow and b"set_tracking_uri" not in code,
            reads_seed=b"SWEEPER_SEED" in code,
            stands_in_for_wandb=bool(settings.get("command.wandb")),
            roots=finder.roots,
            listed=settings["files"],
            computes_imports=not more and bool(files.COMPUTED_IMPORT.search(code.decode(errors="replace"))),
        )

    @property
    def identity(self) -> list[Any]:
        """Return what stands for the command in trial keys. Its files' content is added by `check`."""
        words = [re.sub(r"(^|=)\./", r"\1", word) for word in self.portable()]
        return ["command", KEY_VERSION, words, self.style, self.scores, self.stands_in_for_wandb]

    def _renamed(self, word: str, new_paths: Mapping[str, str]) -> str:
        """Return a word, with the absolute path of a keyed file replaced by that file's entry in `new_paths`."""
        start, equals, path = word.rpartition("=")
        if not path.startswith("/"):
            return word
        name = os.path.relpath(path, self.folder)
        return start + equals + new_paths[name] if name in new_paths else word

    def portable(self) -> list[str]:
        """Return the command's words, with relative paths for its keyed files."""
        words = [self._renamed(word, {name: f"./{name}" for name in self.keyed}) for word in self.template.words]
        return [*(f"{name}={value}" for name, value in self.template.variables.items()), *words]

    @property
    def objective(self) -> Objective:
        """Return the objective that runs this command."""
        return Objective(self.train, check=self.check, reuses_process=True)

    def line(self, params: Mapping[str, Any], seed: int, folder: str) -> list[str]:
        """Return the words of one trial, whose own folder is `folder`."""
        return self.template.line(params, {"seed": seed, "dir": folder}, self.style, self.options)

    def require_program(self) -> None:
        """Refuse a command whose program cannot be found."""
        program = self.template.words[0]
        if not placeholders(program) and not self._find_program(program, self.folder):
            raise Refusal(f"command: there is no program {program} to run. Give its path, or its interpreter first.")

    def _find_program(self, name: str, folder: Path) -> str | None:
        """Return a program's path. Where there is no `python` on the PATH, that is the one running sweeper."""
        wanted = folder / storage.expanded(name) if "/" in name else name
        if found := shutil.which(wanted, path=self.template.variables.get("PATH")):
            return str(found)
        return sys.executable if name == "python" else None

    def check(self, params: Params, context: Context) -> Checked:
        """Refuse parameters that cannot reach the program, and return the files that its results depend on."""
        self.line(params, 0, "")
        notes = self._notes(params)
        keyed = dict(self.keyed)
        for name, value in params.items():
            for text in _texts_in(value):
                found = files.Finder(self.folder, list(self.roots)).of_value(name, text)
                keyed |= {os.path.relpath(path, self.folder): path for path in found}
                if not found and name not in self.listed and files.file_named(self.folder, text):
                    notes.append(f"{name} names a file that is not keyed. If the program reads it, add files=[{name}].")
        return Checked(params, files={FILE + name: path for name, path in keyed.items()}, notes=notes)

    def _notes(self, params: Params) -> list[str]:
        """Return warnings of values that may not reach the program, and of files that may not be keyed."""
        notes = []
        placed = self.template.placed
        for name, value in params.items():
            if self.style != "hydra" and name not in placed and (warning := self.options.warning(name, value)):
                notes.append(warning)
        in_a_value = any("seed" in placeholders(value) for value in params.values() if isinstance(value, str))
        if not ("seed" in placed or in_a_value or self.reads_seed):
            notes.append(SEEDLESS)
        if not self.keyed:
            notes.append("No file of the command is keyed, so editing one reruns nothing. List them under files.")
        if self.computes_imports:
            notes.append("The script imports by computed names. If --dry-run lacks a module, list it under files.")
        return notes

    def train(self, params: Params, trial: Trial) -> dict[str, float]:
        """Run the program once, and return its scores."""
        keyed = {key.removeprefix(FILE): Path(value) for key, value in params.items() if key.startswith(FILE)}
        params = Params({key: value for key, value in params.items() if not key.startswith(FILE)})
        with tempfile.TemporaryDirectory(prefix="sweeper-trial-") as scratch, ExitStack() as stack:
            trial_dir = Path(scratch, "dir")
            trial_dir.mkdir()
            folder = stack.enter_context(mirror.working_folder(keyed, self.folder, Path(scratch, "code"), trial))
            moved = {name: str(folder / name) for name in self.keyed}
            program, *words = (self._renamed(word, moved) for word in self.line(params, trial.seed, str(trial_dir)))
            values = {**params, "seed": trial.seed, "dir": trial_dir}
            scores_file = self._scores_file(values, folder, trial_dir, stack)
            found = self._run([self._find_program(program, folder) or program, *words], folder, params, values, trial)
            if scores_file:
                found |= _read_scores(scores_file, params, trial)
            if trial.role != "search":
                _attach_files(trial_dir, trial)
        if not found:
            raise ValueError(
                "The program gave no score. Let it print lines such as val_acc=0.81, log to MLflow without naming a "
                "store, or write a JSON file that command.scores names."
            )
        return found

    def _scores_file(self, values: Mapping[str, Any], folder: Path, trial_dir: Path, stack: ExitStack) -> Path | None:
        """Return where the program will write its scores, if it writes any.

        That is in the trial's folder if the command is told of one. Otherwise trials share the file, and take turns.
        """
        if self.scores is None:
            return None
        knows_trial_dir = "dir" in self.template.placed or any("{dir}" in str(value) for value in values.values())
        path = (trial_dir if knows_trial_dir else folder) / filled(self.scores, values)
        if not path.is_relative_to(trial_dir):
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), f"sweeper-{storage.digest(str(path))}.lock")))
            if path.exists():
                os.utime(path, (0, 0))  # so that an earlier trial's scores are not taken for this one's
        return path

    def _variables(self, params: Params, values: Mapping[str, Any], trial: Trial) -> dict[str, str]:
        """Return the environment variables that the program gets besides those of this process."""
        variables = {"PYTHONUNBUFFERED": "1", "SWEEPER_ROLE": trial.role}
        variables |= {"SWEEPER_SEED": str(trial.seed), "SWEEPER_DIR": str(values["dir"])}
        variables |= {name: filled(text, values) for name, text in self.template.variables.items()}
        if self.stands_in_for_wandb:
            paths = [str(Path(__file__).with_name("stand_in"))]
            if others := variables.get("PYTHONPATH", os.environ.get("PYTHONPATH")):
                paths.append(others)
            variables |= {"PYTHONPATH": os.pathsep.join(paths), "SWEEPER_PARAMS": json.dumps(params)}
        return variables

    def _run(
        self, words: list[str], folder: Path, params: Params, values: Mapping[str, Any], trial: Trial
    ) -> dict[str, float]:
        """Run the program, report its curves as they come, and return the last scores that it printed or logged."""
        receiver = _receiver(os.getpid())
        receiver.take()  # drop what a failed trial has left there
        variables = os.environ | receiver.variables() | self._variables(params, values, trial)
        printed = scores.Curves(ignored=params)
        logged = scores.Curves(ignored=())
        last_line = ""

        def read_line(line: str) -> None:
            nonlocal last_line
            last_line = line.strip() or last_line
            point = printed.add(scores.printed(line))
            if point and not self.logs_to_mlflow:
                trial.report(*point)

        def read_logged() -> None:
            for step, metrics, _ in receiver.new_points():
                point = logged.add({**metrics, "step": step})
                if point and self.logs_to_mlflow:
                    trial.report(*point)

        status = process.run(words, folder, variables, on_line=read_line, on_poll=read_logged)
        read_logged()
        if status:
            how = f"exited with status {status}" if status > 0 else f"was ended ({signal.strsignal(-status)})"
            raise RuntimeError(f"The program {how}: {last_line[:500]}")
        receiver.hand_to(trial, with_points=not self.logs_to_mlflow)
        return printed.last | logged.last


def _texts_in(value: Any) -> list[str]:
    """Return a value if it is text, or the texts among its items if it is a list."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def _read_scores(path: Path, params: Params, trial: Trial) -> dict[str, float]:
    """Report the curves in the file that the program wrote, and return its last scores."""
    if not path.is_file() or not path.stat().st_mtime:
        raise FileNotFoundError(f"command.scores: the program did not write {path}.")
    curves = scores.Curves(ignored=params)
    records = scores.written(path)
    for record in records:
        point = curves.add(record)
        if point and trial.role != "search" and len(records) > 1:  # a search would cut a training that is paid for
            trial.report(*point)
    return curves.last


def _attach_files(trial_dir: Path, trial: Trial) -> None:
    """Attach what the program left in the trial's folder, the smallest files first, for as long as there is room."""
    room = KEPT_BYTES
    for path in sorted(storage.members(trial_dir), key=lambda path: path.stat().st_size):
        room -= path.stat().st_size
        if room < 0:
            trial.warn(
                f"Only {KEPT_BYTES / 1e6:.0f} MB of what a trial leaves in {{dir}} is kept; save models elsewhere."
            )
            return
        trial.attach(f"dir/{path.relative_to(trial_dir).as_posix()}", path)
