"""One launch's jobs in Slurm's queue: submitting, listing and cancelling them."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from sweeper.cluster.slurm import commands
from sweeper.cluster.slurm.commands import SlurmError


class SlurmQueue:
    """Slurm itself, as a `jobs.Queue`. All jobs of a launch have one name, which no other launch uses."""

    def __init__(self, name: str, folder: Path, options: commands.Options, work: Callable[[], None]) -> None:
        """Each job is to call `work`, and to leave its log in `folder`."""
        self._name = name
        self._folder = folder
        self._work = work
        # With `exec`, Slurm's signals reach the job's Python rather than a shell around it.
        self._executor = submitit.SlurmExecutor(folder, python=f"exec {shlex.quote(sys.executable)} -P")
        ours = {"job-name": name, "export": "ALL", "no-requeue": True}
        self._executor.update_parameters(
            use_srun=False,
            stderr_to_stdout=True,
            wckey=None,
            job_name=None,
            additional_parameters={**options, **ours},
        )

    def submit(self) -> str:
        """Submit a worker job, and return its id."""
        try:
            return self._executor.submit(self._work).job_id
        except (FailedJobError, FailedSubmissionError) as error:
            raise SlurmError(commands.one_line(str(error))) from None

    def states(self) -> dict[str, tuple[str, str]]:
        """Return each job's state and reason. submitit would ask `sacct`, which not every cluster has."""
        selection = ["--all", "--states=all", *commands.own_jobs(self._name)]
        listing = commands.call("squeue", *selection, "--noheader", "--format=%i|%T|%r")
        rows = [line.split("|", 2) for line in listing.splitlines() if line.count("|") >= 2]
        return {job_id: (state, reason) for job_id, state, reason in rows}

    def cancel(self, job_ids: list[str]) -> None:
        """Cancel some jobs."""
        commands.call("scancel", "--quiet", *job_ids)

    def last_words(self, job_id: str) -> str:
        """Say what a job printed last, and where its log is."""
        log = self._folder / f"{job_id}_0_log.out"
        try:
            return f"{log} ends with: {commands.one_line(log.read_text(errors='replace'))}"
        except OSError:
            return f"It left no log in {self._folder}. Choose an out= that the partition's nodes share."

    @contextmanager
    def cancelled_afterwards(self) -> Iterator[None]:
        """Cancel all jobs on leaving. If this process or its own job is killed, a shell does it instead."""
        script = 'trap : TERM HUP; read -r _ || { sleep 3; scancel "$@"; }'  # an sbatch may still be under way
        canceller = subprocess.Popen(
            ["sh", "-c", script, "sh", *commands.own_jobs(self._name)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield
        finally:
            try:
                commands.call("scancel", *commands.own_jobs(self._name))
            except SlurmError:
                canceller.communicate()
            else:
                canceller.communicate(b"\n")
