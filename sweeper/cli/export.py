"""`sweeper export` writes the model that was best on validation."""

from argparse import Namespace

from sweeper.cli.output import Outcome, near, say
from sweeper.finished import export
from sweeper.records import label
from sweeper.store.folder import find_sweep
from sweeper.store.formats import read_or_empty


def export_command(arguments: Namespace) -> Outcome:
    """Export a sweep's best model, and print which it was and how to use it."""
    target, about = export(find_sweep(arguments.sweep, arguments.out), arguments.to, arguments.cell)
    model = f"{label(about['axes'])}, seed {about['seed']}"
    if about["preview"]:
        model += " (a preview)"
    say(f"Exported {model}, to {near(target)}")
    if "command" not in about:
        config = read_or_empty(target / "config.json")
        support = "" if config.get("support") or config.get("names") else " --support labelled.csv"
        say(f"Next: sweeper predict {near(target)}{support} texts.csv")
    return 0, {"dir": str(target), **about}
