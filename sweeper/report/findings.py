"""What a sweep shows, in plain sentences."""

from sweeper.records import label
from sweeper.report import overall, tuning
from sweeper.report.summary import Comparison, Group, Summary
from sweeper.report.tables import formatter
from sweeper.report.wording import choice, listed
from sweeper.search.luck import tuned_apart
from sweeper.stats import effects

MOST_GROUPS = 12
CAUTION = "Adding seeds by hand until a difference appears inflates false claims; seeds=auto does it safely."


def answer(summary: Summary) -> str:
    """In one sentence."""
    names, groups, metric = summary.names, summary.groups, summary.names.key(summary.metric)
    if not groups:
        return "No cell has a result yet."
    so_far = "So far, " * (not summary.complete)
    if len(groups) > 1:
        if not (ranked := overall.overall(summary)):
            return f"{so_far}{metric} was measured in {len(groups)} conditions, which are not compared with each other."
        best = ranked[0]
        return (
            f"{so_far}{names.cell(best.axes)} ranks best on {metric} over {best.conditions} conditions, with the best "
            f"mean in {best.best} of them."
        )
    (group,), unit = groups, "%" * summary.manifest.score(summary.metric).percent
    score = formatter(summary, summary.metric)(group.top.metrics[summary.metric].mean) + unit
    if (others := len(group.cells) - 1) == 0:
        return f"{so_far}{metric} is {score}."
    word = "highest" if summary.mode.sign > 0 else "lowest"
    behind = sum(not cell.mark for cell in group.cells) if group.top.mark else 0
    claim = (
        f"is shown to be better than {behind} of the {others} others"
        if behind
        else "is not shown to be better than another"
    )
    claim = "is shown to be better than every other" if behind == others else claim
    claim = f", and {claim}" * bool(group.top.mark)
    return f"{so_far}{names.cell(group.top.info.axes)} has the {word} {metric}, {score}{claim}."


def findings(summary: Summary) -> list[str]:
    sentences = _gaps(summary)
    if not summary.groups:
        return sentences + tuning.sentences(summary)
    number = formatter(summary, summary.metric)
    if len(summary.manifest.seeds) == 1:
        sentences.append("One seed cannot tell a difference from noise, so none is claimed. Use seeds=5 or more.")
    for name in (name for name in summary.compared if name in summary.seedless):
        sentences.append(
            f"No cell's {name} moves with the seed: the objective ignores its seed, or the score is too coarse to show "
            "it. Differences are shown as they are, and no significance is claimed."
        )
    for name in summary.compared:
        sentences += [_group(summary, group) for group in summary.all_groups if group.metric == name][:MOST_GROUPS]
    if len(summary.groups) > MOST_GROUPS:
        sentences.append(f"The table has {len(summary.groups) - MOST_GROUPS} more conditions.")
    sentences += [overall.sentence(ranked)] if (ranked := overall.overall(summary)) else []
    open_ones = [c for c in summary.comparisons if c.difference.detectable and c.verdict == "open"]
    if open_ones:
        widest = max(open_ones, key=lambda c: abs(c.difference.diff) / (c.difference.detectable or 1))
        needed = f"about {widest.difference.seeds_needed}" if widest.difference.seeds_needed else "over 1,000"
        on = f" on {summary.metric}" * (len(summary.compared) > 1)
        sentences.append(
            f"Unresolved is not equal. The nearest to resolved{on} is {widest.a.info.label} against "
            f"{choice(widest.b)}, {number(abs(widest.difference.diff))} apart: this design detects "
            f"{number(widest.difference.detectable or 0)} or more, and {needed} seeds would settle it. {CAUTION}"
        )
    undecided = (c.a.info.label for c in summary.comparisons if c.verdict == "open" and c.difference.low is not None)
    if unsettled := list(dict.fromkeys(undecided)):
        limit = f"Not settled within seeds.max={len(summary.manifest.seeds)}: {listed(unsettled)}."
        sentences += [f"{limit} Raise it, or seeds.margin."] * bool(summary.manifest.looks and summary.complete)
    sentences += _tuning_luck(summary) + tuning.sentences(summary)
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
    short = [f"{cell.info.label} ({len(cell.finals)} of {cell.due})" for cell in summary.cells if not cell.complete]
    failed = sum(cell.failed for cell in summary.cells)
    why = f" {failed} final trials failed; means leave them out, and may flatter those cells." if failed else ""
    return [f"{len(short)} of {len(summary.cells)} cells lack seeds: {listed(short)}.{why}"] if short else []


def _tuning_luck(summary: Summary) -> list[str]:
    claims = [c for c in summary.all_comparisons if c.difference.resolved and tuned_apart(c.a.info, c.b.info)]
    if not claims:
        return []
    if not summary.manifest.checks_luck:
        return ["The cells were tuned apart, so a lead may be luck of the search. search.check=true tests that."]
    said = "Each lead also holds when the cell behind takes the leader's settings, so it is no luck of the search."
    if left_out := sorted({name for c in claims if c.check for name in c.check.left_out}):
        said += f" Not carried over, being outside that cell's space: {', '.join(left_out)}."
    return [f"{said} It is a lead at this tuning budget."]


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
    if len(summary.manifest.seeds) == 1 or metric in summary.seedless:
        return opening

    def by(found: list[Comparison]) -> str:
        ordered = sorted(found, key=lambda c: abs(c.difference.diff))
        return listed([f"{choice(c.a)} (by {number(abs(c.difference.diff))})" for c in ordered])

    subject = f"The baseline, {choice(group.reference)}," if group.reference.info.baseline else "It"
    if twins:
        opening += f" {subject} has the same settings, and so the same runs, as {listed(list(twins.values()))}."
    if not others:
        return opening
    direct = [c for c in others if c.b is group.reference]
    unchecked = [c for c in direct if c.verdict == "open" and c.check]
    rest = [choice(c.a) for c in direct if c.verdict == "open" and not c.check]
    if len(rest) == len(others):
        return f"{opening} {subject} is not separable from any other cell: the differences are within seed noise."
    parts = [
        f"is really {side} {by(found)}."
        for side, sign in (("above", -1), ("below", 1))
        if (found := [c for c in direct if c.difference.resolved and sign * c.difference.diff > 0])
    ]
    if found := [c for c in direct if c.verdict == "tuning"]:
        parts.append(
            f"differs from {by(found)}, but that may be luck of the tuning: the lead goes when the cell behind takes "
            "the same settings."
        )
    if unchecked:
        parts.append(f"differs from {by(unchecked)}, but the check for tuning luck has no result yet.")
    if close := [choice(c.a) for c in direct if c.verdict == "equivalent"]:
        parts.append(f"is within the margin of {number(group.margin or 0)} of {listed(close)}.")
    parts += [f"is not separable from {listed(rest)}."] * bool(rest)
    said = [f"{'It' if index else subject} {part}" for index, part in enumerate(parts)]
    if early := [f"{choice(c.a)} against {choice(c.b)} ({c.verdict})" for c in others if c.b is not group.reference]:
        said.append(f"Dropped earlier: {listed(early)}.")
    return " ".join([opening, *said])
