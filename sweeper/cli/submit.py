"""`sweeper submit`."""

import shlex
import sys
import time
from argparse import Namespace

from sweeper.cli.output import Outcome, near, say, table
from sweeper.cluster.jobs import Jobs
from sweeper.config.overrides import parse
from sweeper.errors import Refusal, printable, redact
from sweeper.planning import plan_sweep
from sweeper.storage import expanded, is_address


def submit_command(arguments: Namespace) -> Outcome:
    if not arguments.address:
        raise Refusal("Give the cluster's dashboard with --address, such as http://127.0.0.1:8265.")
    managing = arguments.list or arguments.logs or arguments.stop or arguments.fetch
    if bool(managing) == bool(arguments.overrides):
        raise Refusal("Give either a sweep, such as ablation=heads, or one of --list, --logs, --stop and --fetch.")
    plan = None if managing else plan_sweep(arguments.overrides, here=False)
    jobs = Jobs(arguments.address)
    if arguments.list:
        found = jobs.listing()
        rows = [
            [j["job"], j["sweep"], j["status"], time.strftime("%Y-%m-%d %H:%M", time.localtime(j["started"]))]
            for j in found
        ]
        table(["job", "sweep", "status", "started"], rows)
        return 0, {"jobs": found}
    if arguments.stop:
        jobs.stop(arguments.stop)
        say(f"Stopped {arguments.stop}. Submitting the same sweep again resumes it.")
        return 0, {"job": arguments.stop, "status": "stopped"}
    if arguments.fetch:
        folder = jobs.fetch(arguments.fetch, expanded(arguments.to).resolve())
        say(f"Fetched {near(folder)}")
        return 0, {"job": arguments.fetch, "dir": str(folder)}
    job = arguments.logs
    if plan:
        outs = [plan.spec.out if is_address(plan.spec.out) else "~/sweeps"]
        outs += [override.value for override in map(parse, arguments.overrides) if override.key == "out"]
        job = jobs.submit(plan, outs[-1], arguments.fresh, arguments.env)
        say(f"Submitted {job}")
    again = f"sweeper submit --address {shlex.quote(redact(arguments.address))}"
    code, status = 0, "submitted"
    if not arguments.detach:
        try:
            code = jobs.follow(job, lambda text: print(printable(redact(text)), end="", file=sys.stdout, flush=True))
            status = {0: "finished", 2: "refused", 130: "interrupted"}.get(code, "incomplete")
        except KeyboardInterrupt:
            code = 130
    if status == "submitted":
        say(f"The job goes on. Follow it: {again} --logs {job}\nStop it: {again} --stop {job}")
    say(f"Fetch its results: {again} --fetch {job}")
    return code, {"job": job, "status": status}
