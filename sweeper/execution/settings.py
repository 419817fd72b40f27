"""What a trial process needs to know in order to look like the process that asked for it."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweeper.execution import children, gpus
from sweeper.execution.process import thread_variables
from sweeper.objectives import own_mlflow
from sweeper.objectives.source import Source
from sweeper.plan.cells import Plan


@dataclass(frozen=True)
class TrialSettings:
    """How all trials of a launch are to be run on one worker."""

    source: Source
    """This says where the objective's code is, and how to load it."""
    captures_mlflow: bool
    """If true, the objective's own MLflow calls go to the trial's run."""
    reuses_process: bool
    """If true, one process takes trial after trial, until one fails."""
    libraries: Sequence[str] = ()
    """These modules are imported once, before any trial process is forked."""
    threads: int = 1
    gpu_ids: tuple[str, ...] | None = None
    """If given, trials see only these GPUs."""
    requires_gpu: bool = False
    """If true, the user has asked for GPUs, so a trial whose torch cannot use its GPU fails."""
    measures_gpu: bool = False
    """If true, a trial that has a GPU is watched for how much of it it uses."""

    @classmethod
    def of_plan(cls, plan: Plan) -> "TrialSettings":
        """Return the settings of a plan's trials, with one thread each."""
        return cls(
            source=replace(plan.source, given=None),  # a function given in Python travels as `source.pickled`
            captures_mlflow=plan.spec.mlflow.enabled and plan.source.is_user_code,
            reuses_process=plan.objective.reuses_process,
            libraries=plan.source.late_imports(),
            requires_gpu=bool(plan.spec.resources.gpus),
        )


@dataclass(frozen=True)
class ProcessState:
    """The parts of a process that a child would normally inherit."""

    folder: Path
    variables: dict[str, str]
    import_path: list[str]
    arguments: list[str]

    @classmethod
    def for_trials(cls, settings: TrialSettings) -> "ProcessState":
        """Return the state of this process, with the variables that the settings call for."""
        variables = os.environ | thread_variables(settings.threads) | own_mlflow.variables(settings.captures_mlflow)
        if settings.gpu_ids is not None:
            variables |= gpus.showing_only(settings.gpu_ids)
        return cls(Path.cwd(), variables, list(sys.path), list(sys.argv))


def apply_settings(settings: TrialSettings, state: ProcessState, code_file: Path) -> None:
    """Give this process the state, and make it import the user's code as it was keyed.

    The processes that it spawns find that code in `code_file`.
    """
    os.chdir(state.folder)
    os.environ.clear()
    os.environ.update(state.variables)
    sys.path[:] = state.import_path
    sys.argv = list(state.arguments)
    children.use_code(settings.source.code, code_file)
