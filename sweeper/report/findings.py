"""What a sweep shows, in plain sentences."""

import math

from sweeper.records import label
from sweeper.report.summary import CellSummary, Comparison, Group, Summary
from sweeper.report.tables import formatter, setting
from sweeper.stats import effects

MOST_GROUPS, MOST_NAMED = 12, 4
NEAR_BOUND = 0.03
CAUTION = "Fix the number of seeds beforehand: adding seeds until a difference appears inflates false claims."


def choice(cell: CellSummary) -> str:
    """A cell's label without what its condition already says."""
    return label(
        {name: value for name, value in cell.info.axes.items() if name not in cell.info.condition} or cell.info.axes
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return "; ".join(names[:MOST_NAMED]) + more


def findings(summary: Summary) -> list[str]:
    sentences = _gaps(summary)
    if not summary.groups:
        return sentences
    number = formatter(summary, summary.metric)
    if len(summary.manifest.seeds) == 1:
        sentences.append("One seed cannot tell a difference from noise, so none is claimed. Use seeds=5 or more.")
    for name in summary.compared:
        sentences += [_group(summary, group) for group in summary.all_groups if group.metric == name][:MOST_GROUPS]
    if len(summary.groups) > MOST_GROUPS:
        sentences.append(f"The table has {len(summary.groups) - MOST_GROUPS} more conditions.")
    open_ones = [c for c in summary.comparisons if c.difference.detectable]
    if open_ones:
        widest = max(open_ones, key=lambda c: abs(c.difference.diff) / (c.difference.detectable or 1))
        needed = f"about {widest.difference.seeds_needed}" if widest.difference.seeds_needed else "over 1,000"
        on = f" on {summary.metric}" * (len(summary.compared) > 1)
        sentences.append(
            f"Unresolved is not equal. The nearest to resolved{on} is {widest.a.info.label} against "
            f"{choice(widest.b)}, {number(abs(widest.difference.diff))} apart: this design detects "
            f"{number(widest.difference.detectable or 0)} or more, and {needed} seeds would settle it. {CAUTION}"
        )
    shares = summary.effects
    if effects.OWN_NOISE in shares:
        noise = shares[effects.OWN_NOISE] + shares[effects.SHARED_NOISE]
        terms = sorted(
            shares.keys() - {effects.OWN_NOISE, effects.SHARED_NOISE}, key=lambda name: (-shares[name], name)
        )
        named = ", ".join(f"{name} {shares[name]:.0%}" for name in terms[:3])
        sentences.append(f"Shares of the variance in {summary.metric}: {named}, seed noise {noise:.0%}.")
    return sentences


def _gaps(summary: Summary) -> list[str]:
    wanted = len(summary.manifest.seeds)
    short = [
        f"{cell.info.label} ({len(cell.finals)} of {wanted})" for cell in summary.cells if len(cell.finals) < wanted
    ]
    failed = sum(cell.failed for cell in summary.cells)
    why = f" {failed} final trials failed; means leave them out, and may flatter those cells." if failed else ""
    return [f"{len(short)} of {len(summary.cells)} cells lack seeds: {_listed(short)}.{why}"] if short else []


def _group(summary: Summary, group: Group) -> str:
    metric, number = group.metric, formatter(summary, group.metric)
    where = f"At {label(group.condition)}: " if group.condition else ""
    top = group.top.metrics[metric]
    unit = "%" * summary.manifest.score(metric).percent
    interval = (
        f" (95% interval {number(top.low)} to {number(top.high)})"
        if top.low is not None and top.high is not None
        else ""
    )
    if len(group.cells) == 1:
        return f"{where}{metric} is {number(top.mean)}{unit}{interval}."
    word = "highest" if summary.compared[metric].sign > 0 else "lowest"
    opening = f"{where}{choice(group.top)} has the {word} mean {metric}, {number(top.mean)}{unit}{interval}."
    runs = {trial.key for trial in group.reference.finals}
    twins = {c.a.index: choice(c.a) for c in group.comparisons if {trial.key for trial in c.a.finals} == runs}
    others = [c for c in group.comparisons if c.a.index not in twins]
    resolved = [c for c in others if c.difference.resolved]
    if len(summary.manifest.seeds) == 1:
        return opening

    def by(found: list[Comparison]) -> str:
        ordered = sorted(found, key=lambda c: abs(c.difference.diff))
        return _listed([f"{choice(c.a)} (by {number(abs(c.difference.diff))})" for c in ordered])

    subject = f"The baseline, {choice(group.reference)}," if group.reference.info.baseline else "It"
    if twins:
        opening += f" {subject} has the same settings, and so the same runs, as {_listed(list(twins.values()))}."
    if not others:
        return opening
    if not resolved:
        return f"{opening} {subject} is not separable from any other cell: the differences are within seed noise."
    parts = [
        f"{subject} is really {side} {by(found)}."
        for side, sign in (("above", -1), ("below", 1))
        if (found := [c for c in resolved if sign * c.difference.diff > 0])
    ]
    if rest := [choice(c.a) for c in others if not c.difference.resolved]:
        parts.append(f"It is not separable from {_listed(rest)}.")
    return " ".join([opening, *parts])


def on_bounds(summary: Summary) -> list[str]:
    """A winner at the end of its range hints that the best value lies beyond."""
    warnings = []
    for cell in summary.cells:
        for name, value in cell.chosen.items() if cell.info.tuned_on == cell.index else ():
            if "low" in (dimension := cell.info.space[name]):
                scale = math.log if dimension.get("log") and value > 0 else float
                low, high = scale(dimension["low"]), scale(dimension["high"])
                position = (scale(value) - low) / (high - low)
                least_count = isinstance(value, int) and value == dimension["low"] and value in (0, 1)
                if not least_count and not NEAR_BOUND < position < 1 - NEAR_BOUND:
                    side, bound = ("lower", dimension["low"]) if position < 0.5 else ("upper", dimension["high"])
                    where = f"{cell.info.label}: " if cell.info.axes else ""
                    warnings.append(
                        f"{where}the chosen {name}={setting(value)} is at the {side} bound ({setting(bound)}). "
                        "A wider range may do better."
                    )
    return warnings
