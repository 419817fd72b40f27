"""Sweeps as Ray jobs: submit, follow, list, stop and fetch."""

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
from pathlib import Path
from typing import Any

from sweeper.cluster import archive, connection, staging
from sweeper.errors import Refusal, redact
from sweeper.execution.process import environment
from sweeper.plan.cells import Plan
from sweeper.records import FOLDER_LINE
from sweeper.store.lineage import ORIGIN


class Jobs:
    def __init__(self, address: str) -> None:
        if not address.startswith(("http://", "https://")):
            raise Refusal(f"--address {redact(address)}: give the dashboard's URL, such as http://127.0.0.1:8265.")
        self.address = address
        with self._asking():
            from ray.job_submission import JobSubmissionClient

            for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
                logging.getLogger(name).setLevel(logging.ERROR)
            self.client: Any = JobSubmissionClient(address)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            with environment({**connection.QUIET, "RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):
                yield
        except Refusal:
            raise
        except Exception as error:  # the client raises RuntimeError, OSError and types of Ray's own
            cause = redact(str(error)).strip()
            if re.search(r"\b40[13]\b|[Aa]uthentication|token", cause):
                cause = "it wants its token. Set RAY_AUTH_TOKEN to the content of ~/.ray/auth_token on the head node"
            raise Refusal(
                f"The Ray cluster at {redact(self.address)} did not do it: {cause[-300:].rstrip('.')}."
            ) from None

    def _submit(
        self, name: str, command: Sequence[str], folder: Path, variables: dict[str, str], **metadata: str
    ) -> str:
        with self._asking():
            return str(
                self.client.submit_job(
                    entrypoint=shlex.join(command),
                    submission_id=f"{name}-{uuid.uuid4().hex[:6]}",
                    runtime_env={"working_dir": str(folder), "env_vars": variables},
                    metadata=metadata,
                )
            )

    def submit(self, plan: Plan, out: str, fresh: bool, passed: Sequence[str]) -> str:
        """`out` is a folder on the head node, or an address. Submitting the same sweep again resumes it."""
        if missing := [name for name in passed if name not in os.environ]:
            raise Refusal(
                f"--env {redact(missing[0].partition('=')[0])}: give the name of a variable that is set here."
            )
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": "15", **{name: os.environ[name] for name in passed}}
        variables |= {ORIGIN: plan.source.place} if plan.source.place else {}
        command = [
            "python",
            "-m",
            "sweeper.launch",
            "ablation=./spec.yaml",
            f"out={out}",
            f"ray.wait={plan.spec.ray.wait}",
        ]
        with tempfile.TemporaryDirectory() as scratch:
            staging.stage(plan, Path(scratch))
            name = re.sub(r"[^A-Za-z0-9_-]", "_", plan.folder.name)
            return self._submit(
                name,
                command + [f"time={plan.spec.time}"] * bool(plan.spec.time) + ["--fresh"] * fresh,
                Path(scratch),
                variables,
                sweep=plan.spec.name,
            )

    def listing(self) -> list[dict[str, Any]]:
        with self._asking():
            jobs = [job for job in self.client.list_jobs() if "sweep" in (job.metadata or {})]
        return [
            {
                "job": job.submission_id,
                "sweep": job.metadata["sweep"],
                "status": job.status.value,
                "started": job.start_time / 1000,
            }
            for job in sorted(jobs, key=lambda job: job.start_time)
        ]

    def wait(self, job: str) -> Any:
        with self._asking():
            while not (info := self.client.get_job_info(job)).status.is_terminal():
                time.sleep(0.3)
            return info

    def follow(self, job: str, show: Callable[[str], None]) -> int:
        """Returns the launch's exit status."""

        async def tail() -> None:
            async for text in self.client.tail_job_logs(job):
                show(text)

        with self._asking():
            self.client.get_job_status(job)
            asyncio.run(tail())
        info = self.wait(job)
        return {"SUCCEEDED": 0, "STOPPED": 130}.get(
            info.status.value, info.driver_exit_code if info.driver_exit_code in (1, 2) else 1
        )

    def stop(self, job: str) -> None:
        with self._asking():
            self.client.stop_job(job)
        self.wait(job)

    def run(self, name: str, command: Sequence[str]) -> str:
        """A short job with this sweeper at hand, which leaves no trace. Returns its log."""
        with tempfile.TemporaryDirectory() as scratch:
            connection.copy_package(Path(scratch))
            job = self._submit(name, command, Path(scratch), {})
        self.wait(job)
        with self._asking():
            log = str(self.client.get_job_logs(job))
            with suppress(RuntimeError):
                self.client.delete_job(job)
        return log

    def fetch(self, job: str, target: Path) -> Path:
        """Into `target`, which becomes a workspace of its own."""
        marker = target / ".fetched"
        if target.exists() and not marker.exists() and (target.is_file() or any(target.iterdir())):
            raise Refusal(f"{target} holds something else. Fetch into a new folder with --to.")
        with self._asking():
            found = re.search(f"^{FOLDER_LINE}(.+)$", self.client.get_job_logs(job), re.M)
        if found is None:
            raise Refusal(f"The job {job} has not begun a sweep. See why with --logs {job}.")
        log = self.run("fetch", ["python", "-m", "sweeper.cluster.archive", found[1]])
        target.mkdir(parents=True, exist_ok=True)
        marker.touch()
        archive.decode(log, target)
        return target / Path(found[1]).name
