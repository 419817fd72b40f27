"""The caption under a table, in three sentences: what was measured, how, and what the marks mean."""

from collections.abc import Callable
from typing import NamedTuple

from sweeper.direction import Direction
from sweeper.report.names import uncapitalised
from sweeper.report.summary import Summary
from sweeper.report.wording import counted, joined_with_and, span, span_of

PREVIEW = "Preview: the quick preset trains briefly. Use preset=full or preset=paper for results."
RESOLVED = "‡"


class Style(NamedTuple):
    """How a table shows its entries."""

    best: str = "Bold"
    tied: str = "†"
    has_deltas: bool = False
    shows_sd: bool = False


def caption(summary: Summary, score_names: list[str], format_score: Callable[[float], str], style: Style) -> str:
    """Return the caption of a table of these scores. `format_score` writes a value of the leading one."""
    sentences = [
        _what_was_measured(summary, score_names),
        _how_it_was_measured(summary, score_names, style),
        _what_the_marks_mean(summary, score_names, format_score, style),
        _about_time_limit(summary),
    ]
    return " ".join(f"{'; '.join(clauses)}." for clauses in sentences if clauses)


def seed_count(summary: Summary) -> str:
    """Return how many seeds the cells with a result have: "1 seed", "5 seeds" or "4 to 9 seeds"."""
    counts = [len(cell.finals) for cell in summary.cells if cell.finals]
    count = span_of(counts or [0])
    return "1 seed" if count == "1" else f"{count} seeds"


def _what_was_measured(summary: Summary, score_names: list[str]) -> list[str]:
    """Return the clauses that name the study, and the objective's own on its data and task."""
    manifest = summary.manifest
    names = summary.names
    opening = manifest.description.rstrip(".?")
    if not opening:
        opening = names.key(score_names[0]) if score_names else manifest.name
        if manifest.axes:
            opening += f" by {joined_with_and([names.in_sentence(axis) for axis in manifest.axes])}"
        if manifest.imported_from:
            opening += f", from the runs in {manifest.imported_from}"
    if manifest.preview:
        opening = f"Preview, with brief training: {uncapitalised(opening)}"
    return [opening, *(uncapitalised(clause.rstrip(".")) for clause in manifest.caption)]


def _how_it_was_measured(summary: Summary, score_names: list[str], style: Style) -> list[str]:
    """Return the clauses on the intervals, the tuning, and which way each score is better."""
    manifest = summary.manifest
    names = summary.names
    intervals = [cell.metrics[name] for cell in summary.cells for name in score_names if name in cell.metrics]
    covered = seed_count(summary)
    if style.shows_sd and summary.most_seeds > 1:
        clause = f"Entries are the mean ± the standard deviation over {covered}"
    elif all(interval.low is None for interval in intervals):
        clause = f"Entries are from {covered}, with no interval and no test"
    else:
        if summary.with_items.intersection(score_names):
            covered = "the test items" if summary.most_seeds == 1 else f"{covered} and the test items"
        clause = f"Entries are the mean ± half the 95% t-interval over {covered}"
        if any(interval.clipped for interval in intervals):
            clause += ", or its ends where the score's range cuts it"

    tuned = [names.in_sentence(name) for name in summary.tuned_names]
    if tuned:
        shared = any(cell.uses_shared_search for cell in summary.cells)
        clause += f", after tuning {joined_with_and(tuned)} {'once for several cells' if shared else 'in each cell'}"
        clause += f" on a budget of {counted(manifest.budget or 0, 'full training')}"
    elif not manifest.imported_from:
        clause += ", without tuning"
    directions = {name: direction for name, direction in summary.compared.items() if name in score_names}
    if len(directions) == 1 and Direction.NONE not in directions.values():
        return [clause, *(direction.words for direction in directions.values())]
    return [clause, *(f"for {names.in_sentence(name)}, {direction.words}" for name, direction in directions.items())]


def _what_the_marks_mean(
    summary: Summary, score_names: list[str], format_score: Callable[[float], str], style: Style
) -> list[str]:
    """Return the clauses on the marks that the table has, and on the margin."""
    marks = {cell.mark for cell in summary.cells} if summary.metric in score_names else set()
    clauses = []
    if "best" in marks:
        clauses.append(f"{style.best} marks the best mean{' of each condition' if len(summary.groups) > 1 else ''}")
    if "tied" in marks:
        clauses.append(f"{style.tied} marks what was tested against it and not shown to be worse")
    if style.has_deltas:
        clauses.append(f"Δ is the difference from the baseline, with {RESOLVED} where it is shown to be real")
    tested = [comparison for comparison in summary.comparisons if comparison.difference.low is not None]
    if clauses and tested:
        clause = "tests hold at 5% over all comparisons"
        if not summary.manifest.imported_from:
            clause = f"tests are paired by seed and {clause.removeprefix('tests ')}"
        if searches := max(comparison.claim.searches for comparison in tested) - 1:
            clause += f", and over {searches + 1} independent searches"
        clauses.append(clause)
    if clauses and summary.margins:
        margin = span(format_score(summary.margins[0]), format_score(summary.margins[-1]))
        unit = " points" if summary.manifest.score(summary.metric).percent else ""
        clauses.append(f"differences under {margin}{unit} count as none")
    return clauses


def _about_time_limit(summary: Summary) -> list[str]:
    """Say how far the sweep got, if its time limit cut it short."""
    limit = summary.recorded.status.get("cut")
    if not limit:
        return []
    parts = []
    tuned = [cell for cell in summary.cells if cell.info.tuned_on == cell.index]
    if any(not cell.finals for cell in tuned):
        spent = span_of(cell.spent for cell in tuned)
        parts.append(f"each search has had {spent} of its {summary.manifest.budget} full trainings")
    seeds = span_of(len(cell.finals) for cell in summary.cells)
    parts.append(f"each cell has {seeds} of {max(summary.verdicts.seeds_due)} seeds")
    if waiting := summary.verdicts.needed_repeats():
        parts.append(f"the searches of {counted(len(waiting), 'cell')} are still to be repeated")
    return [f"Cut short by time={limit}: {', and '.join(parts)}"]
