"""What a reader must know before trusting a comparison of two sweeps."""

from sweeper.report.change import Changes
from sweeper.report.summary import Summary
from sweeper.report.wording import listed


def change_warnings(before: Summary, after: Summary, changes: Changes) -> list[str]:
    """Return one sentence for each thing that limits the comparison of `before` with `after`."""
    warnings = []
    if changes.seedless:
        warnings.append("No score moves with the seed, so no significance is claimed.")
    if any(cell.before.chosen != cell.after.chosen for cell in changes.cells):
        warnings.append("The sweeps were tuned apart, so a change may be luck of the tuning.")
    if before.manifest.interim_seeds or after.manifest.interim_seeds:
        warnings.append("seeds=auto chose how many seeds there are, which these intervals take no account of.")
    for summary in (before, after):
        if not summary.complete:
            warnings.append(f"{summary.recorded.folder.name} is not finished.")
    for summary, unpaired in ((before, changes.only_before), (after, changes.only_after)):
        if unpaired:
            labels = [cell.info.label for cell in unpaired]
            warnings.append(f"Only in {summary.recorded.folder.name}: {listed(labels)}.")
    return warnings
