"""Say how well the cells were tuned, and whether more tuning might change the answer."""

import itertools
import shlex
import statistics
from collections import defaultdict
from difflib import SequenceMatcher
from typing import NamedTuple

from sweeper.config.spec import Dimension
from sweeper.direction import is_test_score
from sweeper.records import TrialRow
from sweeper.report.summary import CellSummary, Summary, split_by_condition
from sweeper.report.tables import formatter, setting_text
from sweeper.report.wording import listed
from sweeper.search.claims import edges_of

MAX_EDGES = 4
LATE_SHARE = 0.75
"""A gain is late if it came after this share of the budget was spent."""
UNSTABLE_GAPS = 10
"""A seed is far worse than the search's score if it falls short by this many median gaps between two seeds."""
MIN_GAPS = 6
"""It takes this many pairs of seeds to estimate that median."""


class BestSoFar(NamedTuple):
    """A search's best score on the selection metric, after it had spent so many full trainings."""

    spent: float
    score: float


Histories = dict[int, list[BestSoFar]]
"""These map a cell's index to the best score of its search after each completed trial."""


def best_so_far(summary: Summary, cell: CellSummary) -> list[BestSoFar]:
    """Return the best score of a cell's search after each of its completed trials."""
    history: list[BestSoFar] = []
    for trial, spent in zip(cell.search_trials, cell.cumulative_spent):
        if trial.state == "complete" and trial.source != "confirmation":
            score = trial.metrics[str(summary.manifest.metric)]
            if history:
                score = summary.manifest.mode.best([score, history[-1].score])
            history.append(BestSoFar(spent, score))
    return history


def _about_edges(summary: Summary) -> list[str]:
    """Name each end of a range at which some cells' searches ended, and give the wider range to type."""
    cells_at: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for cell in summary.cells:
        if cell.info.tuned_on == cell.index:
            for edge in edges_of(summary.verdicts.evidence, cell.index):
                bound = setting_text(getattr(edge.dimension, edge.end))
                end = f"{'lower' if edge.end == 'low' else 'upper'} end of its range ({bound})"
                cells_at[edge.name, end, _as_override(edge.name, edge.wider)].append(summary.names.cell(cell.info.axes))
    sentences = []
    for (name, end, override), cells in list(cells_at.items())[:MAX_EDGES]:
        where = f" for {listed(cells)}" if len(summary.cells) > 1 else ""
        sentences.append(f"The best {name} is at the {end}{where}. A wider range may do better: {override}")
    return sentences


def _as_override(name: str, dimension: Dimension) -> str:
    """Return the argument that searches a parameter over a range, quoted for a shell."""
    if dimension.is_whole:
        log = ",log:true" if dimension.log else ""
        return shlex.quote(f"search.space.{name}={{low:{dimension.low},high:{dimension.high},integer:true{log}}}")
    interval = f"interval({dimension.low:.6g},{dimension.high:.6g})"
    return shlex.quote(f"{name}=tag(log,{interval})" if dimension.log else f"{name}={interval}")


def sentences(summary: Summary) -> list[str]:
    """Return the findings about the searches. Until every searched cell has a final trial, give only best scores."""
    histories = {cell.index: best_so_far(summary, cell) for cell in summary.cells}
    cells = [cell for cell in summary.cells if histories[cell.index]]
    if not all(cell.finals for cell in cells):
        metric = str(summary.manifest.metric)
        format_score = formatter(summary, metric)
        scores = [
            f"{summary.names.cell(cell.info.axes)} {format_score(histories[cell.index][-1].score)}" for cell in cells
        ]
        return [f"The best {metric} that the searches have found, on one seed: {listed(scores)}."]
    return [
        *_about_comparing_on_validation(summary),
        *_about_edges(summary),
        *_about_unstable_winners(summary, cells, histories),
        *_about_late_gains(summary, cells, histories),
        *_about_the_lead(summary, cells, histories),
    ]


def _about_comparing_on_validation(summary: Summary) -> list[str]:
    """Point to the test scores, if the trials gave some and cells are compared only on the score that tuned them."""
    tuned_on = str(summary.manifest.metric)
    test_scores = [name for name in summary.metric_names if is_test_score(name)]
    is_tuned = bool(summary.tuned_names)
    if not is_tuned or list(summary.compared) != [tuned_on] or is_test_score(tuned_on) or not test_scores:
        return []
    alike = max(test_scores, key=lambda name: SequenceMatcher(None, name, tuned_on).ratio())
    return [
        f"Cells are compared on {tuned_on}, which also chose their settings. For held-out figures, add "
        f"{shlex.quote(f'metric.compare={alike}')}."
    ]


def _best_after(history: list[BestSoFar], spent: float) -> float | None:
    """Return the best score when so many full trainings were spent, or None if no trial had completed by then."""
    for point in reversed(history):
        if point.spent <= spent + 1e-9:
            return point.score
    return None


def _about_unstable_winners(summary: Summary, cells: list[CellSummary], histories: Histories) -> list[str]:
    """Name the cells whose chosen setting does far worse on some fresh seeds than it did in the search."""
    metric = str(summary.manifest.metric)
    sign = summary.manifest.mode.sign
    final_scores = {}
    gaps = []
    for cell in cells:
        final_scores[cell.index] = [trial.metrics[metric] for trial in cell.finals if metric in trial.metrics]
        gaps += [abs(a - b) for a, b in itertools.combinations(final_scores[cell.index], 2)]
    if len(gaps) < MIN_GAPS:
        return []
    noise = statistics.median(gaps)  # For normal noise, this is about its standard deviation.
    if noise == 0:
        return []

    format_score = formatter(summary, metric)
    unstable = []
    for cell in cells:
        search_score = next(one for one in cell.search_trials if _is_winner(cell, one)).metrics[metric]
        scores = final_scores[cell.index]
        far_worse = [score for score in scores if sign * (search_score - score) > UNSTABLE_GAPS * noise]
        if far_worse:
            unstable.append(
                f"{summary.names.cell(cell.info.axes)} ({format_score(search_score)} in the search, about "
                f"{format_score(statistics.median(far_worse))} on {len(far_worse)} of {len(scores)} seeds)"
            )
    if not unstable:
        return []
    return [
        f"On fresh seeds, {metric} is far worse than in the search: {listed(unstable)}. The chosen setting may be "
        "unstable; a range that leaves it out may do better."
    ]


def _is_winner(cell: CellSummary, trial: TrialRow) -> bool:
    """Return whether a search trial ran the cell's chosen values to their end."""
    return trial.state == "complete" and trial.values == cell.chosen


def _about_late_gains(summary: Summary, cells: list[CellSummary], histories: Histories) -> list[str]:
    """Name the cells whose search gained more in its last quarter than their seeds differ."""
    metric = str(summary.manifest.metric)
    format_score = formatter(summary, metric)
    improving = []
    for cell in cells:
        history = histories[cell.index]
        earlier_best = _best_after(history, LATE_SHARE * (summary.manifest.budget or cell.spent))
        # Under halving, the first promoted candidate completes late however early it was found.
        has_paused = any(trial.state == "pruned" for trial in cell.search_trials)
        if earlier_best is None or (has_paused and len(history) <= 2):
            continue
        gain = summary.manifest.mode.sign * (history[-1].score - earlier_best)
        seed_sd = cell.metrics[metric].sd if metric in cell.metrics else None
        if gain > (seed_sd or 0.0):
            improving.append(f"{summary.names.cell(cell.info.axes)} (by {format_score(gain)})")
    if not improving:
        return []
    return [
        "The search was still improving in the last quarter of its budget: "
        f"{listed(improving)}. More tuning may change the answer."
    ]


def _about_the_lead(summary: Summary, cells: list[CellSummary], histories: Histories) -> list[str]:
    """Say whether the same cell of each condition led the searches at half their budget and at its end."""
    halfway = {}
    for cell in cells:
        score = _best_after(histories[cell.index], cell.spent / 2)
        if score is not None:
            halfway[cell.index] = score
    at_end = {index: histories[index][-1].score for index in halfway}

    rankable = []
    for group in split_by_condition(cells):
        scored = [cell for cell in group if cell.index in halfway]
        if len(scored) > 1:
            rankable.append(scored)
    if not rankable:
        return []

    changes = []
    for group in rankable:
        old_leader = summary.manifest.mode.ranked(group, lambda cell: halfway[cell.index])[0]
        leader = summary.manifest.mode.ranked(group, lambda cell: at_end[cell.index])[0]
        if leader is not old_leader:
            changes.append(f"{summary.names.cell(leader.info.axes)} overtook {summary.choice_name(old_leader)}")
    metric = summary.names.in_sentence(str(summary.manifest.metric))
    if changes:
        return [f"The lead on {metric} changed over the last half of the tuning budget: {listed(changes)}."]
    return [f"The lead on {metric} held over the last half of the tuning budget."]
