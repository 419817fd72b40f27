"""The captions under the tables, which say how the numbers were made and what the marks mean."""

from collections.abc import Callable

from sweeper.report.summary import Summary
from sweeper.report.wording import span, span_of

PREVIEW = "Preview: the quick preset trains briefly. Use preset=full or preset=paper for results."


def caption(
    summary: Summary,
    score_names: list[str],
    format_score: Callable[[float], str],
    tied_mark: str,
    has_deltas: bool,
    for_paper: bool = False,
) -> str:
    """Return the caption of a table.

    Args:
        summary: The sweep that the table shows.
        score_names: The scores in the table.
        format_score: How to write a value of the leading score.
        tied_mark: How the table marks the cells that are not shown to be worse than the best.
        has_deltas: Whether the table has a column of differences from the baseline.
        for_paper: Whether to use the labels, and to add the sweep's description and tuning budget.
    """
    manifest = summary.manifest
    sentences = []
    if for_paper and manifest.description:
        sentences.append(_as_sentence(manifest.description))
    if manifest.preview:
        sentences.append(PREVIEW)
    sentences += _about_time_limit(summary)
    sentences += manifest.caption
    sentences += _about_design(summary, format_score)
    sentences += _about_intervals(summary, score_names)
    if has_deltas:
        sentences.append(
            "Δ: minus the baseline, paired by seed, ± half a 95% interval that holds for all rows at once."
        )
    for name, direction in manifest.compared.items():
        if name in score_names:
            title = summary.names.key(name) if for_paper else name
            sentences.append(f"{title}: {direction.words}.")
    if summary.metric in score_names and any(cell.mark for cell in summary.cells):
        sentences.append(_about_marks(summary, tied_mark))
    if for_paper and not manifest.budget:
        if manifest.search_trials:
            sentences.append(f"Each search has {manifest.search_trials} trials.")
        else:
            sentences.append("No cell was tuned.")
    return " ".join(sentences)


def seed_count(summary: Summary) -> str:
    """Return how many seeds the cells with a result have: "1 seed", "5 seeds" or "4 to 9 seeds"."""
    counts = [len(cell.finals) for cell in summary.cells if cell.finals]
    count = span_of(counts or [0])
    return "1 seed" if count == "1" else f"{count} seeds"


def _as_sentence(text: str) -> str:
    """Return `text` ending in one full stop, unless it is a question."""
    if text.endswith("?"):
        return text
    return text.rstrip(".") + "."


def _about_time_limit(summary: Summary) -> list[str]:
    """Say how far the sweep got, if its time limit cut it short."""
    limit = summary.recorded.status.get("cut")
    if not limit:
        return []
    parts = []
    tuned = [cell for cell in summary.cells if cell.info.tuned_on == cell.index]
    if any(not cell.finals for cell in tuned):
        if summary.manifest.budget:
            spent = span_of(cell.spent for cell in tuned)
            parts.append(f"each search has had {spent} of its {summary.manifest.budget} full trainings")
        else:
            spent = span_of(len(cell.search_trials) for cell in tuned)
            parts.append(f"each search has had {spent} of its {summary.manifest.search_trials} trials")
    seeds = span_of(len(cell.finals) for cell in summary.cells)
    parts.append(f"each cell has {seeds} of {max(summary.verdicts.seeds_due)} seeds")
    if waiting := summary.verdicts.needed_repeats():
        parts.append(f"the searches of {len(waiting)} cells are still to be repeated")
    return [f"Cut short by time={limit}: {', and '.join(parts)}. Launching again goes on."]


def _about_design(summary: Summary, format_score: Callable[[float], str]) -> list[str]:
    """State the search budget, the margin and the limit of `seeds=auto`, where the sweep has them."""
    manifest = summary.manifest
    sentences = []
    if manifest.budget:
        sentences.append(f"Each search has a budget of {manifest.budget} full trainings.")
    if summary.margins:
        margin = span(format_score(summary.margins[0]), format_score(summary.margins[-1]))
        if manifest.score(summary.metric).percent:
            margin += " points"
        sentences.append(f"Differences under {margin} count as none (seeds.margin).")
    if manifest.interim_seeds:
        sentences.append(f"Seeds were added, up to {len(manifest.seeds)}, until each cell was settled.")
    return sentences


def _about_intervals(summary: Summary, score_names: list[str]) -> list[str]:
    """Say what the intervals in the table mean."""
    if len(summary.manifest.seeds) == 1:
        sentences = ["One seed, so there is no interval and no test."]
    else:
        sentences = [f"Mean ± half the 95% t-interval over {seed_count(summary)}, which covers reruns on these data."]
    shown = [cell.metrics[name] for cell in summary.cells for name in score_names if name in cell.metrics]
    if any(interval.clipped for interval in shown):
        sentences.append("An interval in brackets is cut at the end of the score's range.")
    return sentences


def _about_marks(summary: Summary, tied_mark: str) -> str:
    """Say what bold type and `tied_mark` mean."""
    best = "Bold: the best mean"
    if len(summary.groups) > 1:
        best += " of each condition"
    tied = f"{tied_mark}: not shown to be worse"
    if len(summary.manifest.seeds) > 1:
        tied += ", in a test paired by seed at 5% over all comparisons"
    return f"{best}. {tied}."
