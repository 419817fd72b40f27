"""Run sweeps as Ray jobs: submit, follow, list, stop and fetch them through a cluster's dashboard."""

import asyncio
import logging
import os
import re
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.cluster import archive, connection, staging
from sweeper.config import overrides
from sweeper.errors import Refusal, redact
from sweeper.execution.process import environment
from sweeper.plan.cells import Plan
from sweeper.records import FOLDER_LINE
from sweeper.store.lineage import ORIGIN

DEFAULT_WORKSPACE = "~/sweeps"  # on the head node, since Ray deletes a job's working folder
POLL_SECONDS = 0.3
STOP_SECONDS = 15  # that a stopped launch gets to close its records
FETCHED_MARKER = ".fetched"


@dataclass(frozen=True)
class SweepJob:
    """A Ray job that runs a sweep."""

    job: str
    sweep: str
    status: str
    """This is Ray's word for it, such as RUNNING."""
    started: float
    """This counts seconds since the epoch."""


def workspace_on_cluster(plan: Plan, arguments: Sequence[str]) -> str:
    """Return where a job keeps its results: the `out=` among the arguments, an address in the spec, or the default.

    A folder that an ablation file names is one of this machine, so it does not count.
    """
    typed = [override.value for override in map(overrides.parse, arguments) if override.key == "out"]
    if typed:
        return str(typed[-1])
    return plan.spec.out if storage.is_address(plan.spec.out) else DEFAULT_WORKSPACE


class Jobs:
    """A client of one cluster's Jobs API. Whatever goes wrong there is raised as a `Refusal`."""

    def __init__(self, address: str) -> None:
        """Connect to the dashboard at the URL `address`."""
        if not address.startswith(("http://", "https://")):
            raise Refusal(f"--address {redact(address)}: give the dashboard's URL, such as http://127.0.0.1:8265.")
        self.address = address
        with self._request():
            from ray.job_submission import JobSubmissionClient

            self._client: Any = JobSubmissionClient(address)

    def submit(self, plan: Plan, out: str, fresh: bool, passed_variables: Sequence[str]) -> str:
        """Submit a sweep and return its job's id. Submitting the same sweep again resumes it.

        `out` is a folder on the head node, or an address. `passed_variables` names environment variables for the job.
        """
        variables = _job_variables(plan, passed_variables)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", plan.folder.name)
        with tempfile.TemporaryDirectory() as folder:
            staging.stage(plan, Path(folder))
            return self._start(name, _launch_command(plan, out, fresh), folder, variables, {"sweep": plan.spec.name})

    def sweep_jobs(self) -> list[SweepJob]:
        """Return the jobs that `submit` made on this cluster, oldest first."""
        with self._request():
            jobs = [job for job in self._client.list_jobs() if "sweep" in (job.metadata or {})]
        jobs.sort(key=lambda job: job.start_time)
        return [
            SweepJob(job.submission_id, job.metadata["sweep"], job.status.value, job.start_time / 1000) for job in jobs
        ]

    def follow(self, job: str, show: Callable[[str], None]) -> int:
        """Pass a job's log to `show` until the job ends, and return the exit status of its launch."""

        async def tail_log() -> None:
            async for text in self._client.tail_job_logs(job):
                show(text)

        with self._request():
            self._client.get_job_status(job)  # this raises for an unknown job, and tailing does not
            asyncio.run(tail_log())
        ended = self._wait(job)
        if ended.status.value == "SUCCEEDED":
            return 0
        if ended.status.value == "STOPPED":
            return 130
        return 2 if ended.driver_exit_code == 2 else 1

    def stop(self, job: str) -> None:
        """Stop a job, and wait until it has ended."""
        with self._request():
            self._client.stop_job(job)
        self._wait(job)

    def run(self, name: str, command: Sequence[str]) -> str:
        """Run a short command on the head node with this copy of sweeper, delete its job, and return its log."""
        with tempfile.TemporaryDirectory() as folder:
            connection.copy_package(Path(folder))
            job = self._start(name, command, folder, variables={}, metadata={})
        self._wait(job)
        with self._request():
            log = str(self._client.get_job_logs(job))
            with suppress(RuntimeError):  # a job that stays listed does no harm
                self._client.delete_job(job)
        return log

    def fetch(self, job: str, target: Path) -> Path:
        """Copy a job's sweep into `target`, which becomes a workspace of its own, and return the sweep's folder."""
        if not _may_fetch_into(target):
            raise Refusal(f"{target} holds something else. Fetch into a new folder with --to.")
        folder_on_head = self._sweep_folder(job)
        log = self.run("fetch", ["python", "-m", "sweeper.cluster.archive", folder_on_head])
        target.mkdir(parents=True, exist_ok=True)
        (target / FETCHED_MARKER).touch()
        archive.decode(log, target)
        return target / Path(folder_on_head).name

    def _sweep_folder(self, job: str) -> str:
        """Return the folder of a job's sweep on the head node, as its launch printed it."""
        with self._request():
            log = self._client.get_job_logs(job)
        line = re.search(f"^{FOLDER_LINE}(.+)$", log, re.MULTILINE)
        if line is None:
            raise Refusal(f"The job {job} has not begun a sweep. See why with --logs {job}.")
        return line[1]

    def _start(
        self, name: str, command: Sequence[str], folder: str, variables: dict[str, str], metadata: dict[str, str]
    ) -> str:
        """Upload `folder`, start `command` in it, and return the new job's id."""
        job = f"{name}-{uuid.uuid4().hex[:6]}"
        with self._request():
            self._client.submit_job(
                entrypoint=shlex.join(command),
                submission_id=job,
                runtime_env={"working_dir": folder, "env_vars": variables},
                metadata=metadata,
            )
        return job

    def _wait(self, job: str) -> Any:
        """Wait until a job has ended, and return Ray's details of it."""
        with self._request():
            while True:
                details = self._client.get_job_info(job)
                if details.status.is_terminal():
                    return details
                time.sleep(POLL_SECONDS)

    @contextmanager
    def _request(self) -> Iterator[None]:
        """Wrap calls of Ray's client, so that they are quiet, go to this address alone, and fail with a `Refusal`."""
        other_addresses = {"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}  # Ray would prefer them
        disabled_before = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            with environment(connection.QUIET | other_addresses):
                yield
        except Exception as error:  # the client raises RuntimeError, OSError and types of Ray's own
            raise Refusal(f"The Ray cluster at {redact(self.address)} did not do it: {_reason(error)}.") from None
        finally:
            logging.disable(disabled_before)


def _launch_command(plan: Plan, out: str, fresh: bool) -> list[str]:
    """Return the command that launches a staged sweep, with the settings that its `spec.yaml` leaves out."""
    command = ["python", "-m", "sweeper.launch", "ablation=./spec.yaml", f"out={out}", f"ray.wait={plan.spec.ray.wait}"]
    if plan.spec.time:
        command.append(f"time={plan.spec.time}")
    if fresh:
        command.append("--fresh")
    return command


def _job_variables(plan: Plan, passed: Sequence[str]) -> dict[str, str]:
    """Return the environment variables of a sweep's job, with this process's values for those named in `passed`."""
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
    for name in passed:
        if name not in os.environ:
            without_value = name.partition("=")[0]
            raise Refusal(f"--env {redact(without_value)}: give the name of a variable that is set here.")
        variables[name] = os.environ[name]
    if plan.source.place:
        variables[ORIGIN] = plan.source.place
    return variables


def _may_fetch_into(target: Path) -> bool:
    """Tell whether `target` is new, empty, or a folder that was fetched into before."""
    if not target.exists() or (target / FETCHED_MARKER).exists():
        return True
    return target.is_dir() and not any(target.iterdir())


def _reason(error: Exception) -> str:
    """Return why Ray's client failed, as the end of a sentence that is safe to show."""
    text = redact(str(error)).strip()
    if re.search(r"\b40[13]\b|[Aa]uthentication|token", text):
        return "it wants its token. Set RAY_AUTH_TOKEN to the content of ~/.ray/auth_token on the head node"
    return text[-300:].rstrip(".")
