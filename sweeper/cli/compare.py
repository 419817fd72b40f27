"""`sweeper compare`."""

from argparse import Namespace
from collections import Counter

from sweeper.cli.output import MOST_ROWS, Outcome, say, table
from sweeper.report import change, tables
from sweeper.report.summary import Summary
from sweeper.report.wording import listed
from sweeper.store.folder import Recorded, find_sweep

WORDS = {"better": "better", "worse": "worse", "open": "within noise", "same": "the same runs"}


def compare_command(arguments: Namespace) -> Outcome:
    before, after = (Summary(Recorded.read(find_sweep(name, arguments.out))) for name in arguments.sweeps)
    found = change.between(before, after, arguments.metric)
    metric, number = found.metric, tables.formatter(after, found.metric)
    rows = [
        [
            one.after.info.label,
            *(number(cell.metrics[metric].mean) for cell in (one.before, one.after)),
            tables.delta(one.difference, number),
            str(one.difference.seeds),
            WORDS[one.verdict] if one.difference.low is not None or one.verdict == "same" else "not tested",
        ]
        for one in found.cells
    ]
    names = [summary.recorded.folder.name for summary in (before, after)]
    table(["cell", *names, f"Δ {after.titled(metric)}", "seeds", ""], rows[:MOST_ROWS], 1)
    counts = Counter(one.verdict for one in found.cells)
    moved = [f"{one.after.info.label} ({one.verdict})" for one in found.cells if one.difference.resolved]
    say("Δ is the second minus the first, paired by seed, ± half a 95% interval; the intervals hold all at once.", True)
    say(f"{len(moved)} of {len(rows)} cells really moved{f': {listed(moved)}' * bool(moved)}.", prose=True)
    notes = ["No score moves with the seed, so no significance is claimed."] * found.seedless
    if any(one.before.chosen != one.after.chosen for one in found.cells):
        notes.append("The sweeps were tuned apart, so a change may be luck of the tuning.")
    if before.manifest.looks or after.manifest.looks:
        notes.append("seeds=auto chose how many seeds there are, which these intervals take no account of.")
    notes += [f"{name} is not finished." for name, summary in zip(names, (before, after)) if not summary.complete]
    for name, cells in zip(names, (found.only_before, found.only_after)):
        notes += [f"Only in {name}: {listed([cell.info.label for cell in cells])}."] * bool(cells)
    for note in notes:
        say(note, prose=True)
    comparisons = [
        {"metric": metric, "axes": one.after.info.axes, "verdict": one.verdict}
        | {side: cell.metrics[metric].mean for side, cell in (("before", one.before), ("after", one.after))}
        | {name: value for name, value in vars(one.difference).items() if name != "cell"}
        for one in found.cells
    ]
    return 0, {
        "before": str(before.recorded.folder),
        "after": str(after.recorded.folder),
        "comparisons": comparisons,
        "counts": dict(counts),
        "only_before": [cell.info.axes for cell in found.only_before],
        "only_after": [cell.info.axes for cell in found.only_after],
        "warnings": notes,
    }
