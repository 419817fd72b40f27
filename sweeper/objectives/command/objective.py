"""A command as an objective: what it is, how its parameters reach it, and which files its results depend on."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeper import credentials, storage
from sweeper.errors import Refusal, nearest
from sweeper.objectives.command import content
from sweeper.objectives.command.config_file import ConfigFile
from sweeper.objectives.command.hydra_app import HydraApp, uses_hydra
from sweeper.objectives.command.listing import is_below
from sweeper.objectives.command.options import Options
from sweeper.objectives.command.paths import absolute
from sweeper.objectives.command.program import Program
from sweeper.objectives.command.project import Project, Surroundings
from sweeper.objectives.command.running import run_trial
from sweeper.objectives.command.scripts import editable_installs, scripts_of
from sweeper.objectives.command.template import Template, placeholders
from sweeper.trial import Checked, Context, Objective, Params, Trial

KEY_VERSION = 2
MAX_KEPT_CODE_BYTES = 20e6
SEEDLESS = (
    "The seed reaches the program in no visible way, so its seeds may all run alike. Put {seed} in the command, as in "
    "--seed {seed}, or in a parameter, as in seed={seed}; or read SWEEPER_SEED."
)

_MLFLOW_CALL = re.compile(r"(?<!def )\b(log_metrics?|mlflow_log_metric|autolog)\(")
_WANDB_CALL = re.compile(r"\b(wandb|run)\.log\(")


@dataclass(frozen=True)
class Command:
    """A command, with what reading its files has shown."""

    program: Program
    """This is all that a worker needs."""
    project: Project = field(repr=False)
    """Only the driver has this."""
    scripts: list[Path]
    listed: list[str]
    """`files` lists these paths, which are keyed whatever they hold."""
    reads_seed: bool

    def __getstate__(self) -> dict[str, Any]:
        """Leave the project behind when the command is sent to a worker, which gets its archives instead."""
        return {"program": self.program}

    @classmethod
    def of(
        cls, settings: Mapping[str, Any], surroundings: Surroundings, listed: Sequence[str], secrets: Mapping[str, str]
    ) -> "Command":
        """Return the command of a sweep's keys, and take the snapshot of its project.

        `listed` are the paths under `files`, and `secrets` are what its `{secret:NAME}` stand for.
        """
        folder = surroundings.folder
        template = Template.of(str(settings["command"]))
        search_path = _search_path(template, folder)
        scripts = scripts_of(template.words, folder, search_path)
        project = Project(surroundings, scripts, template.words)
        named = list(listed)
        config = None
        if name := settings.get("command.config"):
            config = ConfigFile.read(Path(absolute(folder, str(name))))
            named.append(str(config.path))
        for word in (*named, *_fixed_words(template)):
            project.common += project.parts_named_by(word)

        code = {path: content.without_comments(path.name, path.read_text(errors="replace")) for path in scripts}
        all_code = "\n".join(code.values())
        style = settings.get("command.style") or ("hydra" if uses_hydra(code) else "flags")
        uses_wandb = bool(settings.get("command.wandb"))
        live_source = None
        if "mlflow" in all_code and _MLFLOW_CALL.search(all_code) and "set_tracking_uri" not in all_code:
            live_source = "mlflow"
        elif uses_wandb and _WANDB_CALL.search(all_code):
            live_source = "wandb"
        program = Program(
            template=template,
            style="equals" if style == "wandb" else style,
            folder=folder,
            options=Options.of(text for path, text in code.items() if path.suffix == ".py"),
            hydra=HydraApp.of(template.words, folder, code, project.sources()) if style == "hydra" else HydraApp(),
            config=config,
            added=[str(name) for name in settings.get("command.adds") or ()],
            scores=settings.get("command.scores"),
            items=settings.get("command.items"),
            wanted=_wanted_scores(settings),
            live_source=live_source,
            uses_wandb=uses_wandb,
            search_path=[str(entry) for entry in search_path],
            shared=surroundings.shared,
            secrets=dict(secrets),
            other_secrets=project.secrets,
            scratch=project.scratch,
        )
        return cls(program, project, scripts, list(listed), reads_seed="SWEEPER_SEED" in all_code)

    @property
    def folder(self) -> Path:
        """Return the folder that the command runs in a copy of."""
        return self.program.folder

    @property
    def name(self) -> str:
        """Return the name of the command's script, or else of its program."""
        return Path(self.scripts[0] if self.scripts else self.program.template.words[0]).stem

    @property
    def identity(self) -> list[Any]:
        """Return what stands for the command in trial keys. Its files are added by `inputs`."""
        program = self.program
        words = [re.sub(r"(^|=)\./", r"\1", word) for word in self.portable()]
        config = os.path.relpath(program.config.path, self.folder) if program.config else None
        return ["command", KEY_VERSION, words, program.style, config, program.scores, program.items, program.uses_wandb]

    @cached_property
    def keyed(self) -> dict[str, Path]:
        """Return the files that every trial depends on, as named from `folder`. Large data elsewhere is left out."""
        project = self.project
        wanted = {part for name in self.listed for part in project.parts_named_by(name)}
        parts = [part for part in project.common if part in wanted or not project.is_large_and_elsewhere(part)]
        paths = [path for path in project.paths_in(parts) if not credentials.is_credential_file(path.name)]
        return {os.path.relpath(path, self.folder): path for path in paths}

    def portable(self) -> list[str]:
        """Return the command's words, with relative paths for the files that it is keyed by."""
        template = self.program.template
        words = []
        for word in (*(f"{name}={value}" for name, value in template.variables.items()), *template.words):
            start, equals, path = word.rpartition("=")
            if (
                path.startswith("/")
                and path.strip("/")
                and any(is_below(str(file), path) for file in self.keyed.values())
            ):
                path = f"./{os.path.relpath(path, self.folder)}"
            words.append(start + equals + path)
        return words

    def texts(self) -> dict[str, bytes]:
        """Return the code and configuration to keep with a sweep, the scripts first, by file name."""
        sources = self.project.sources()
        texts = {}
        room = MAX_KEPT_CODE_BYTES
        for path in sorted(sources, key=lambda path: (path not in self.scripts, path.suffix == ".json")):
            room -= len(sources[path])
            if room >= 0 and not credentials.is_credential_file(path.name):
                name = os.path.relpath(path, self.folder).replace("../", "_/")
                texts[name] = sources[path].encode(errors="surrogateescape")
        return texts

    @property
    def objective(self) -> Objective:
        """Return the objective that runs this command."""
        return Objective(self.train, check=self.check, reuses_process=True)

    def train(self, params: Params, trial: Trial) -> dict[str, float]:
        """Run the program once, and return its scores."""
        return run_trial(self.program, params, trial)

    def line(self, params: Mapping[str, Any], seed: int, folder: str) -> list[str]:
        """Return the words of one trial, whose `{dir}` is `folder`."""
        return self.program.line(params, {"seed": seed, "dir": folder})

    def declares(self, name: str) -> bool:
        """Return whether the command, its script or its configuration is seen to have a parameter."""
        program = self.program
        in_config = program.config is not None and name in program.config.values
        return in_config or name in program.template.placed or bool(program.options.find(name))

    def require_program(self) -> None:
        """Refuse a command whose program cannot be found."""
        name = self.program.template.words[0]
        if not placeholders(name) and not self.program.find(name, self.folder):
            raise Refusal(f"command: there is no program {name} to run. Give its path, or its interpreter first.")

    def check(self, params: Params, context: Context) -> Checked:
        """Refuse parameters that cannot reach the program, and warn of those that may not."""
        program = self.program
        self.line(params, 0, "")
        if program.config:
            for_config = program.for_config(params)
            for name in for_config.keys() - program.config.values.keys() - set(program.added):
                raise Refusal(
                    f"{program.config.path.name} has no setting {name}. {nearest(name, program.config.values)} To add "
                    f"it to the file, type +{name}=VALUE, or list it under command.adds."
                )
            program.config.with_values(for_config)
        notes = []
        if program.style in ("flags", "equals"):
            for name, value in program.to_append(params).items():
                notes.append(program.options.warning(name, value, joined=program.style == "equals"))
        in_a_value = any("seed" in placeholders(value) for value in params.values() if isinstance(value, str))
        if not ("seed" in program.template.placed or in_a_value or self.reads_seed):
            notes.append(SEEDLESS)
        return Checked(params, notes=[note for note in notes if note])

    def inputs(self, params: Mapping[str, Any]) -> tuple[dict[str, Path], dict[str, str]]:
        """Return the files to send with a trial, and the hashes for its key."""
        project = self.project
        parts = self._parts_of(params)
        hashes = {"<project>": storage.digest([project.digest(part) for part in parts])}
        for name, value in params.items():
            if isinstance(value, str) and project.trees[0].holds(value):  # Moving the project changes no key.
                hashes[name] = f"<in project> {os.path.relpath(value, self.folder)}"
        return project.sent_with(parts), hashes

    def _parts_of(self, params: Mapping[str, Any]) -> list[str]:
        """Return the parts of the project that a trial with these parameters depends on, whatever its seed."""
        values = {**params, "seed": "*", "dir": "{dir}"}
        texts = [*self.program.template.filled_texts(values), *_texts_in(list(params.values()))]
        words = [word for text in texts if "{dir}" not in text for word in _path_words(text.replace("{seed}", "*"))]
        named = [part for word in words for part in self.project.parts_named_by(word)]
        return list(dict.fromkeys([*self.project.common, *named]))


def _search_path(template: Template, folder: Path) -> list[Path]:
    """Return the folders in which the program's Python looks for modules, other than those of its environment."""
    written = template.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    entries = [Path(absolute(folder, entry)) for entry in written.split(os.pathsep) if entry]
    first = template.words[0]
    program = absolute(folder, first) if "/" in first else shutil.which(first) or sys.executable
    entries = [entry for entry in entries if not any(entry.glob("*.dist-info"))]  # as `pip install --target` leaves
    return list(dict.fromkeys([*entries, *editable_installs(program)]))


def _wanted_scores(settings: Mapping[str, Any]) -> list[str]:
    """Return the names of the scores that the sweep asks for, the one that it selects on first."""
    return list(dict.fromkeys(_texts_in([settings.get("metric.name"), settings.get("metric.compare")])))


def _fixed_words(template: Template) -> list[str]:
    """Return whatever may be a path in those words and variables of a command that are the same in every trial."""
    texts = (*template.variables.values(), *template.words)
    return [word for text in texts if not placeholders(text) for word in _path_words(text)]


def _path_words(text: str) -> list[str]:
    """Return whatever may be a path in a word such as `--data=a.csv`, `[a.csv,b.csv]` or `python train.py`."""
    words = dict.fromkeys([text, text.partition("=")[2], *re.split(r"""[\s=,:'"\[\]]+""", text)])
    return [] if "://" in text else [word for word in words if re.search(r"[^*]", word) and not word.startswith("-")]


def _texts_in(value: Any) -> Iterator[str]:
    """Yield a value if it is text, or else the texts at any depth in it."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(part)
