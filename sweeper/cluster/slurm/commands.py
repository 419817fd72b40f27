"""Calls of Slurm's programs, other than the submission of a job, which submitit makes."""

import getpass
import os
import subprocess
from collections.abc import Mapping
from contextlib import AbstractContextManager

from sweeper.errors import redact
from sweeper.execution.process import environment

ANSWER_SECONDS = 120
_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_NOT_FOR_WORKERS = ("SBATCH_EXPORT", "SBATCH_JOB_NAME", "SBATCH_PARTITION", "SBATCH_TIMELIMIT", "SBATCH_WAIT")

Options = Mapping[str, object]
"""Options of `sbatch` by their long names. True stands for one that takes no value."""


class SlurmError(Exception):
    """One of Slurm's programs failed. The message is what it said."""


def call(*words: str) -> str:
    """Run one of Slurm's programs, and return what it prints."""
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=ANSWER_SECONDS, start_new_session=True)
    except FileNotFoundError:
        raise SlurmError(f"{words[0]} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{words[0]} does not answer") from None
    if done.returncode:
        raise SlurmError(one_line(done.stderr) or f"{words[0]} exited with status {done.returncode}")
    return done.stdout


def one_line(message: str) -> str:
    """Return the end of what a program has said as one line, without credentials."""
    lines = [line.strip().rstrip(".") for line in redact(message).splitlines() if line.strip()]
    return "; ".join(lines[-3:])


def flags(options: Options) -> list[str]:
    """Return options as words of a command line."""
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]


def own_jobs(name: str) -> list[str]:
    """Return the options that make `squeue` and `scancel` select this user's jobs of one name."""
    return [f"--user={getpass.getuser()}", f"--name={name}"]


def as_if_on_login_node() -> AbstractContextManager[None]:
    """Return a context without the variables of the job that this process may run in, which new jobs would inherit."""
    names = [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SQUEUE_", "SCANCEL_", "SINFO_"))]
    names += [*_NOT_FOR_WORKERS, "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]
    return environment({name: None for name in names if name not in _SITE_VARIABLES})
