"""`sweeper export` writes the model that was best on validation."""

from argparse import Namespace

from sweeper.cli.output import Outcome, near, say
from sweeper.finished import export
from sweeper.records import label
from sweeper.store.folder import find_sweep


def export_command(arguments: Namespace) -> Outcome:
    """Export a sweep's best model, and print which it was and how to use it."""
    target, about = export(find_sweep(arguments.sweep, arguments.out), arguments.to, arguments.cell)
    model = f"{label(about['axes'])}, seed {about['seed']}"
    if about["preview"]:
        model += " (a preview)"
    say(f"Exported {model}, to {near(target)}")
    say(f"Next: sweeper predict {near(target)} --support labelled.csv texts.csv")
    return 0, {"dir": str(target), **about}
