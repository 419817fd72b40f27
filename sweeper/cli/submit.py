"""`sweeper submit` runs a sweep as a Ray job, and lists, follows, stops and fetches such jobs."""

import shlex
import time
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from sweeper.cli.output import Outcome, near, say, table
from sweeper.cluster.jobs import Jobs, workspace_on_cluster
from sweeper.errors import Refusal, printable, redact
from sweeper.planning import plan_sweep
from sweeper.storage import expanded

STATUS_OF_EXIT = {0: "finished", 1: "incomplete", 2: "refused", 130: "interrupted"}


def submit_command(arguments: Namespace) -> Outcome:
    """Submit the sweep that the overrides describe, or do what `--list`, `--logs`, `--stop` or `--fetch` asks."""
    if not arguments.address:
        raise Refusal("Give the cluster's dashboard with --address, such as http://127.0.0.1:8265.")
    has_action = any((arguments.list, arguments.logs, arguments.stop, arguments.fetch))
    has_sweep = bool(arguments.overrides)
    if has_action == has_sweep:
        raise Refusal("Give either a sweep, such as ablation=heads, or one of --list, --logs, --stop and --fetch.")
    if has_sweep:
        return _submit(arguments)
    jobs = Jobs(arguments.address)
    if arguments.list:
        return _list(jobs)
    if arguments.stop:
        return _stop(jobs, arguments.stop)
    if arguments.fetch:
        return _fetch(jobs, arguments.fetch, arguments.to)
    return _follow(jobs, arguments.logs, arguments.detach)


def _submit(arguments: Namespace) -> Outcome:
    """Check the sweep on this machine, submit it, and follow its log."""
    plan = plan_sweep(arguments.overrides, here=False)
    jobs = Jobs(arguments.address)
    job = jobs.submit(plan, workspace_on_cluster(plan, arguments.overrides), arguments.fresh, arguments.env)
    say(f"Submitted {job}")
    return _follow(jobs, job, arguments.detach)


def _follow(jobs: Jobs, job: str, detach: bool) -> Outcome:
    """Print a job's log to its end, unless `detach` is set or Ctrl-C is pressed, and then what to do next."""
    exit_status = 0
    status = "submitted"
    if not detach:
        try:
            exit_status = jobs.follow(job, _show_log)
            status = STATUS_OF_EXIT[exit_status]
        except KeyboardInterrupt:
            exit_status = 130
    command = f"sweeper submit --address {shlex.quote(redact(jobs.address))}"
    if status == "submitted":
        say(f"The job goes on. Follow it: {command} --logs {job}")
        say(f"Stop it: {command} --stop {job}")
    say(f"Fetch its results: {command} --fetch {job}")
    return exit_status, {"job": job, "status": status}


def _show_log(text: str) -> None:
    """Print a piece of a job's log as it arrives."""
    print(printable(redact(text)), end="", flush=True)


def _list(jobs: Jobs) -> Outcome:
    """Print a row for each job that runs a sweep."""
    listed = jobs.sweep_jobs()
    rows = []
    for entry in listed:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.started))
        rows.append([entry.job, entry.sweep, entry.status, started])
    table(["job", "sweep", "status", "started"], rows)
    return 0, {"jobs": [asdict(entry) for entry in listed]}


def _stop(jobs: Jobs, job: str) -> Outcome:
    """Stop a job, and say how to resume it."""
    jobs.stop(job)
    say(f"Stopped {job}. Submitting the same sweep again resumes it.")
    return 0, {"job": job, "status": "stopped"}


def _fetch(jobs: Jobs, job: str, target: Path) -> Outcome:
    """Copy a job's results into `target`, and say where the sweep is."""
    folder = jobs.fetch(job, expanded(target).resolve())
    say(f"Fetched {near(folder)}")
    return 0, {"job": job, "dir": str(folder)}
