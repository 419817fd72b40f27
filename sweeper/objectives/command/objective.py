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
from sweeper.objectives.command.template import Template, filled, places
from sweeper.trial import Checked, Context, Objective, Params, Trial

FILE = "<file> "  # before a keyed file's name, among the parameters
KEPT_BYTES = 20e6  # of what a final trial leaves in its folder
SEEDLESS = (
    "The seed reaches the program in no visible way, so its seeds may all run alike. Put {seed} in the command, as in "
    "--seed {seed}, or read SWEEPER_SEED."
)

_receiver = functools.cache(lambda _process: own_mlflow.Receiver())


@dataclass(frozen=True)
class Command:
    template: Template
    style: str
    folder: Path
    """Where it runs."""
    scores: str | None
    keyed: dict[str, Path]
    """By their names as seen from that folder."""
    options: Options
    logs_to_mlflow: bool
    reads_seed: bool
    stands_in_for_wandb: bool
    roots: list[Path]
    listed: Collection[str]
    """The parameters that `files` lists."""
    computes_imports: bool

    @classmethod
    def of(
        cls, settings: Mapping[str, Any], folder: Path, more: Sequence[Path], is_sweep: Callable[[Path], bool]
    ) -> "Command":
        """From a sweep's `command` keys, and `files`, of which `more` are the paths."""
        template, written = Template.of(str(settings["command"])), settings.get("command.scores")
        if not folder.is_dir():
            raise Refusal(f"command.cwd: there is no folder {folder}.")
        finder = files.Finder.of(folder, template.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")))
        found = [path for path in finder.of_command(template.words, is_sweep) if path != folder / str(written or "")]
        python = [path.read_bytes() for path in found if path.suffix == ".py"]
        code = b"\n".join(path.read_bytes() for path in found)
        hydra = any(re.search(rb"hydra\.main|from hydra import .*\bmain\b", source) for source in python)
        logs = b"mlflow" in code and re.search(rb"(?<!def )\b(log_metrics?|mlflow_log_metric|autolog)\(", code)
        return cls(
            template,
            settings.get("command.style") or ("hydra" if hydra else "flags"),
            folder,
            written and str(written),
            {os.path.relpath(path, folder): path for path in (*found, *more)},
            Options.of(python),
            bool(logs) and b"set_tracking_uri" not in code,
            b"SWEEPER_SEED" in code,
            bool(settings.get("command.wandb")),
            finder.roots,
            settings["files"],
            not more and bool(files.COMPUTED_IMPORT.search(code.decode(errors="replace"))),
        )

    @property
    def identity(self) -> list[Any]:
        """Beside the content of its files, which each cell's check gives."""
        return [
            "command",
            1,
            [re.sub(r"(^|=)\./", r"\1", word) for word in self.portable()],
            self.style,
            self.scores,
            self.stands_in_for_wandb,
        ]

    def _renamed(self, word: str, names: Mapping[str, str]) -> str:
        """A keyed file's absolute path, as it is called elsewhere."""
        start, mark, path = word.rpartition("=")
        name = os.path.relpath(path, self.folder) if path.startswith("/") else ""
        return start + mark + names[name] if name in names else word

    def portable(self) -> list[str]:
        """Its words, with no absolute path to a keyed file."""
        words = [self._renamed(word, {name: f"./{name}" for name in self.keyed}) for word in self.template.words]
        return [*(f"{name}={value}" for name, value in self.template.variables.items()), *words]

    @property
    def objective(self) -> Objective:
        return Objective(self.train, check=self.check, reuses_process=True)

    def line(self, params: Mapping[str, Any], seed: int, folder: str) -> list[str]:
        return self.template.line(params, {"seed": seed, "dir": folder}, self.style, self.options)

    def require_program(self) -> None:
        program = self.template.words[0]
        if not places(program) and not self._program(program, self.folder):
            raise Refusal(f"command: there is no program {program} to run. Give its path, or its interpreter first.")

    def _program(self, name: str, folder: Path) -> str | None:
        path = self.template.variables.get("PATH")
        found = shutil.which(folder / storage.expanded(name) if "/" in name else name, path=path)
        return str(found) if found else sys.executable if name == "python" else None

    def check(self, params: Params, context: Context) -> Checked:
        self.line(params, 0, "")
        notes = []
        if self.style != "hydra":
            notes = [self.options.doubt(name, v) for name, v in params.items() if name not in self.template.placed]
        placed = self.template.placed | {name for v in params.values() if isinstance(v, str) for name in places(v)}
        if "seed" not in placed and not self.reads_seed:
            notes.append(SEEDLESS)
        if not self.keyed:
            notes.append("No file of the command is keyed, so editing one reruns nothing. List them under files.")
        if self.computes_imports:
            notes.append("The script imports by computed names. If --dry-run lacks a module, list it under files.")
        keyed = dict(self.keyed)
        for name, value in params.items():
            for text in (text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)):
                found = files.Finder(self.folder, list(self.roots)).of_value(name, text)
                keyed |= {os.path.relpath(path, self.folder): path for path in found}
                if not found and name not in self.listed and files.file_named(self.folder, text):
                    notes.append(f"{name} names a file that is not keyed. If the program reads it, add files=[{name}].")
        named = {FILE + name: path for name, path in keyed.items()}
        return Checked(params, files=named, notes=[note for note in notes if note])

    def train(self, params: Params, trial: Trial) -> dict[str, float]:
        given = {
            name: Path(params.pop(FILE + name)) for name in [key[len(FILE) :] for key in params if key.startswith(FILE)]
        }
        with tempfile.TemporaryDirectory(prefix="sweeper-trial-") as scratch, ExitStack() as stack:
            (own := Path(scratch, "dir")).mkdir()
            folder = stack.enter_context(mirror.holding(given, self.folder, Path(scratch, "code"), trial))
            moved = {name: str(folder / name) for name in self.keyed}
            program, *words = (self._renamed(word, moved) for word in self.line(params, trial.seed, str(own)))
            values = {**params, "seed": trial.seed, "dir": own}
            written = self._scores_file(values, folder, own, stack)
            found = self._run([self._program(program, folder) or program, *words], folder, params, values, trial)
            if written:
                found |= _read(written, params, trial)
            _keep(own, trial)
        if not found:
            raise ValueError(
                "The program gave no score. Let it print lines such as val_acc=0.81, log to MLflow without naming a "
                "store, or write a JSON file that command.scores names."
            )
        return found

    def _scores_file(self, values: Mapping[str, Any], folder: Path, own: Path, stack: ExitStack) -> Path | None:
        """A plain name lies in the trial's folder, if the command is told of one. Otherwise trials share the file, and
        take turns."""
        if self.scores is None:
            return None
        told = "dir" in self.template.placed or any("{dir}" in str(value) for value in values.values())
        path = (own if told else folder) / filled(self.scores, values)
        if not path.is_relative_to(own):
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), f"sweeper-{storage.digest(str(path))}.lock")))
            if path.exists():
                os.utime(path, (0, 0))  # so that an earlier trial's scores are not taken for this one's
        return path

    def _run(
        self, words: list[str], folder: Path, params: Params, values: Mapping[str, Any], trial: Trial
    ) -> dict[str, float]:
        receiver = _receiver(os.getpid())
        receiver.take()
        settings = dict(params.items())
        variables = os.environ | receiver.variables() | {"PYTHONUNBUFFERED": "1", "SWEEPER_ROLE": trial.role}
        variables |= {"SWEEPER_SEED": str(trial.seed), "SWEEPER_DIR": str(values["dir"])}
        variables |= {name: filled(text, values) for name, text in self.template.variables.items()}
        if self.stands_in_for_wandb:
            paths = [str(Path(__file__).with_name("stand_in")), variables.get("PYTHONPATH")]
            variables |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "SWEEPER_PARAMS": json.dumps(settings)}
        printed, logged, said = scores.Curves(settings), scores.Curves(()), [""]

        def read(line: str) -> None:
            said[0] = line.strip() or said[0]
            if (point := printed.add(scores.printed(line))) and not self.logs_to_mlflow:
                trial.report(*point)

        def idle() -> None:
            for step, metrics, _ in receiver.new_points():
                if (point := logged.add({**metrics, "step": step})) and self.logs_to_mlflow:
                    trial.report(*point)

        status = process.run(words, folder, variables, read, idle)
        idle()
        if status:
            how = f"exited with status {status}" if status > 0 else f"was ended ({signal.strsignal(-status)})"
            raise RuntimeError(f"The program {how}: {said[0][:500]}")
        receiver.hand_to(trial, with_points=not self.logs_to_mlflow)
        return printed.last | logged.last


def _read(path: Path, params: Params, trial: Trial) -> dict[str, float]:
    if not path.is_file() or not path.stat().st_mtime:
        raise FileNotFoundError(f"command.scores: the program did not write {path}.")
    curves, records = scores.Curves(params), scores.written(path)
    for point in filter(None, map(curves.add, records)):
        if trial.role != "search" and len(records) > 1:  # a search would only cut a training that is paid for
            trial.report(*point)
    return curves.last


def _keep(folder: Path, trial: Trial) -> None:
    room = KEPT_BYTES
    for path in sorted(storage.members(folder), key=lambda path: path.stat().st_size) if trial.role != "search" else ():
        if (room := room - path.stat().st_size) < 0:
            trial.warn(
                f"Only {KEPT_BYTES / 1e6:.0f} MB of what a trial leaves in {{dir}} is kept; save models elsewhere."
            )
            return
        trial.attach(f"dir/{path.relative_to(folder).as_posix()}", path)
