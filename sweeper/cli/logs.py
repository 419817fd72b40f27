"""`sweeper logs` shows what a trial printed, and how to run that trial again."""

import shlex
from argparse import Namespace

from sweeper.cli.output import Outcome, abridged, near, say
from sweeper.errors import Refusal, nearest
from sweeper.report.status import read_log
from sweeper.store.folder import Recorded, find_sweep


def logs_command(arguments: Namespace) -> Outcome:
    """Print the log of the trial that `--trial` names, or else of the first that failed."""
    folder = find_sweep(arguments.sweep, arguments.out)
    recorded = Recorded.read(folder)
    trials = {trial.slot.id: trial for trial in recorded.trials}
    failed = [name for name, trial in trials.items() if trial.state == "failed"]
    if not arguments.trial and not failed:
        say(f"No trial of {folder.name} has failed. --trial cell0-seed0 shows what one printed.")
        return 0, {"dir": str(folder), "failed": []}
    name = arguments.trial or failed[0]
    if name not in trials:
        raise Refusal(f"--trial {name}: this sweep has no such trial. {nearest(name, failed or trials)}")

    log = read_log(recorded, trials[name])
    command = _rerun_command(recorded, name)
    say(log.rstrip())
    say(f"\nTo run this one trial inline: {command or 'call sweeper.run again with runner=inline'}")
    others = [other for other in failed if other != name]
    if others:
        say(f"{len(others)} more failed; see them with --trial: {abridged(others)}")
    return 0, {"dir": str(folder), "failed": failed, "trial": name, "log": log, "command": command}


def _rerun_command(recorded: Recorded, trial_name: str) -> str | None:
    """Return the command that runs one trial again, or None if the objective was a function given to `sweeper.run`."""
    if not recorded.manifest.objective:
        return None
    return f"sweeper launch ablation={near(recorded.folder)} --trial {shlex.quote(trial_name)}"
