"""`sweeper doctor`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from sweeper.cli.output import Outcome, say
from sweeper.cluster.doctor import examine
from sweeper.cluster.health_checks import Finding
from sweeper.cluster.jobs import Jobs
from sweeper.errors import Refusal, redact


def doctor_command(arguments: Namespace) -> Outcome:
    address = (arguments.address or arguments.cluster or "").removeprefix("ray.address=") or None
    if address and "://" in address:
        words = ["doctor", "--json", "--address=auto", f"--out={arguments.out}", f"--wait={arguments.wait}"]
        log = Jobs(address).run("doctor", ["python", "-m", "sweeper", *words])
        answer: dict[str, Any] = next(
            (json.loads(line) for line in log.splitlines() if line.startswith('{"status"')), {}
        )
        if "checks" not in answer:
            raise Refusal(f"The head node could not run the checks:\n{redact(log[-1500:])}")
        findings = iter([Finding(**check) for check in answer["checks"]])
    else:
        findings = examine(address, arguments.out, arguments.wait)
    found: list[Finding] = []
    for finding in findings:
        if not found or finding.node != found[-1].node:
            say(finding.node)
        say(
            f"  {finding.status:8}{finding.check:10}{finding.detail}"
            + f"\n{'':20}{finding.remedy}" * bool(finding.remedy)
        )
        found.append(finding)
    failed = sum(finding.status == "failed" for finding in found)
    say(f"{failed} check(s) failed." if failed else "Ready for a sweep.")
    return int(bool(failed)), {"status": "failed" if failed else "ok", "checks": list(map(asdict, found))}
