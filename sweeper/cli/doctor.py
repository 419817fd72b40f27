"""`sweeper doctor` checks this machine or a cluster."""

from argparse import Namespace
from dataclasses import asdict

from sweeper.cli.output import Outcome, say
from sweeper.cluster.doctor import examine
from sweeper.cluster.health_checks import Finding


def doctor_command(arguments: Namespace) -> Outcome:
    """Print each finding as it is made, under its node's name. The exit status is 1 if a check failed."""
    address = arguments.address or arguments.cluster
    if address:
        address = address.removeprefix("ray.address=")  # as a launch spells it
    findings: list[Finding] = []
    for finding in examine(address, arguments.out, arguments.wait):
        if not findings or finding.node != findings[-1].node:
            say(finding.node)
        _show(finding)
        findings.append(finding)

    checks = [asdict(finding) for finding in findings]
    failures = sum(finding.status == "failed" for finding in findings)
    if failures:
        say(f"{failures} check(s) failed.")
        return 1, {"status": "failed", "checks": checks}
    say("Ready for a sweep.")
    return 0, {"status": "ok", "checks": checks}


def _show(finding: Finding) -> None:
    """Print a finding, with its remedy below its detail."""
    say(f"  {finding.status:8}{finding.check:10}{finding.detail}")
    if finding.remedy:
        say(f"  {'':8}{'':10}{finding.remedy}")
