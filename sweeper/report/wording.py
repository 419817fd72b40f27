"""Naming cells in sentences."""

from sweeper.records import label
from sweeper.report.summary import CellSummary

MOST_NAMED = 4


def choice(cell: CellSummary) -> str:
    """A cell's label without what its condition already says."""
    return label(
        {name: value for name, value in cell.info.axes.items() if name not in cell.info.condition} or cell.info.axes
    )


def listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return "; ".join(names[:MOST_NAMED]) + more
