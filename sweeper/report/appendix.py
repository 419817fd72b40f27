"""The table for a paper's appendix: each search's ranges, the values that it chose, and what it cost."""

from collections import defaultdict
from typing import Any

from sweeper.records import TrialRow
from sweeper.report.layout import Entry, Layout, Row
from sweeper.report.summary import Summary
from sweeper.report.tables import ABSENT, duration, setting_text


def build(summary: Summary) -> Layout | None:
    """Return a row for each searched setting of each cell, or None if nothing was searched."""
    search_trials: dict[int, list[TrialRow]] = defaultdict(list)
    for trial in summary.recorded.trials:
        if trial.slot.role == "search":
            search_trials[trial.slot.cell].append(trial)
    if not search_trials:
        return None

    rows = []
    for index, trials in search_trials.items():
        cell = summary.cells[index]
        repeats = summary.verdicts.evidence.winners(index)[1:]
        trainings = sum(1.0 if trial.spent is None else trial.spent for trial in trials)
        name = summary.names.cell(cell.info.axes)
        compute = [f"{trainings:.1f}", duration(sum(trial.seconds for trial in trials))]
        for setting, dimension in cell.info.space.items():
            chosen = setting_text(cell.chosen[setting]) if setting in cell.chosen else ABSENT
            again = ", ".join(setting_text(values[setting]) for values in repeats if setting in values) or ABSENT
            entries = [Entry(text) for text in (chosen, again, *compute)]
            rows.append(Row([name, summary.names.key(setting), range_text(dimension)], entries))
            name = ""
            compute = ["", ""]
    metric = summary.names.in_sentence(str(summary.manifest.metric))
    return Layout(
        side=["Cell", "Setting", "Range"],
        across="",
        groups=[""],
        headings=["Chosen", "Chosen by repeats", "Full trainings", "Time"],
        rows=rows,
        caption=f"The search of each cell, which selected on {metric}. Trainings and time are over all its repeats.",
    )


def range_text(dimension: dict[str, Any]) -> str:
    """Write the bounds or the choices of one dimension of a search space."""
    if "low" not in dimension:
        return ", ".join(map(setting_text, dimension["choices"]))
    text = f"{setting_text(dimension['low'])} to {setting_text(dimension['high'])}"
    if dimension.get("log"):
        text += ", log scale"
    return text
