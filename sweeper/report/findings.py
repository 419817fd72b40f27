"""Say what a sweep shows, in plain sentences."""

from sweeper.direction import Direction
from sweeper.records import label
from sweeper.report import overall, tuning
from sweeper.report.summary import Comparison, Group, Summary
from sweeper.report.tables import NumberFormat, formatter
from sweeper.report.wording import choice_label, listed
from sweeper.stats import variance_shares

MAX_GROUPS = 12
CAUTION = "Adding seeds by hand until a difference appears inflates false claims; seeds=auto does it safely."


def answer(summary: Summary) -> str:
    """Return the sweep's result in one sentence."""
    if not summary.groups:
        return "No cell has a result yet."
    if len(summary.groups) == 1:
        sentence = _answer_for_one_condition(summary, summary.groups[0])
    else:
        sentence = _answer_over_conditions(summary)
    return sentence if summary.complete else f"So far, {sentence}"


def findings(summary: Summary) -> list[str]:
    """Return all that the sweep shows, as a list of short paragraphs."""
    sentences = _about_missing_seeds(summary)
    if not summary.groups:
        return sentences + tuning.sentences(summary)
    sentences += _about_untested_scores(summary)
    sentences += _about_conditions(summary)
    sentences += _about_nearest_unresolved(summary)
    sentences += _about_seed_limit(summary)
    sentences += _about_tuning_luck(summary)
    sentences += tuning.sentences(summary)
    sentences += _about_variance(summary)
    return sentences


def _answer_over_conditions(summary: Summary) -> str:
    """Name the choice that ranks best over all conditions."""
    metric = summary.names.key(summary.metric)
    ranking = overall.overall(summary)
    if not ranking:
        return f"{metric} was measured in {len(summary.groups)} conditions, which are not compared with each other."
    winner = ranking[0]
    return (
        f"{summary.names.cell(winner.axes)} ranks best on {metric} over {winner.conditions} conditions, with the best "
        f"mean in {winner.best} of them."
    )


def _answer_for_one_condition(summary: Summary, group: Group) -> str:
    """Name the top cell, and say how many others it is shown to beat."""
    metric = summary.names.key(summary.metric)
    score = _top_mean(summary, group)
    others = len(group.cells) - 1
    if others == 0:
        return f"{metric} is {score}."
    opening = f"{summary.names.cell(group.top.info.axes)} has the {_superlative(summary.mode)} {metric}, {score}"
    if not group.top.mark:  # The score has no better direction.
        return f"{opening}."
    beaten = sum(not cell.mark for cell in group.cells)
    if beaten == 0:
        return f"{opening}, and is not shown to be better than another."
    if beaten == others:
        return f"{opening}, and is shown to be better than every other."
    return f"{opening}, and is shown to be better than {beaten} of the {others} others."


def _superlative(direction: Direction) -> str:
    """Return the word for the leading value of a score with this direction."""
    return "lowest" if direction is Direction.MIN else "highest"


def _top_mean(summary: Summary, group: Group) -> str:
    """Write the mean of a group's top cell, with a percent sign if the score is a percentage."""
    text = formatter(summary, group.metric)(group.top.metrics[group.metric].mean)
    if summary.manifest.score(group.metric).percent:
        text += "%"
    return text


def _about_missing_seeds(summary: Summary) -> list[str]:
    """Name the cells that lack seeds."""
    lacking = [
        f"{cell.info.label} ({len(cell.finals)} of {cell.seeds_due})" for cell in summary.cells if not cell.complete
    ]
    if not lacking:
        return []
    text = f"{len(lacking)} of {len(summary.cells)} cells lack seeds: {listed(lacking)}."
    failed = sum(cell.failed for cell in summary.cells)
    if failed:
        text += f" {failed} final trials failed; means leave them out, and may flatter those cells."
    return [text]


def _about_untested_scores(summary: Summary) -> list[str]:
    """Explain why no difference is tested, if there is one seed or a score ignores the seed."""
    sentences = []
    if len(summary.manifest.seeds) == 1:
        sentences.append("One seed cannot tell a difference from noise, so none is claimed. Use seeds=5 or more.")
    for name in summary.compared:
        if name in summary.seedless:
            sentences.append(
                f"No cell's {name} moves with the seed: the objective ignores its seed, or the score is too coarse to "
                "show it. Differences are shown as they are, and no significance is claimed."
            )
    return sentences


def _about_conditions(summary: Summary) -> list[str]:
    """Describe the first conditions on each compared score, and then the ranking over all conditions."""
    sentences = []
    for name in summary.compared:
        groups = [group for group in summary.all_groups if group.metric == name]
        sentences += [_describe_group(summary, group) for group in groups[:MAX_GROUPS]]
    if len(summary.groups) > MAX_GROUPS:
        sentences.append(f"The table has {len(summary.groups) - MAX_GROUPS} more conditions.")
    ranking = overall.overall(summary)
    if ranking:
        sentences.append(overall.sentence(ranking))
    return sentences


def _about_nearest_unresolved(summary: Summary) -> list[str]:
    """Say how many seeds would settle the open comparison that is nearest to being resolved."""
    unresolved = [one for one in summary.comparisons if one.verdict == "open" and one.difference.detectable]
    if not unresolved:
        return []
    nearest = max(unresolved, key=lambda one: abs(one.difference.diff) / (one.difference.detectable or 1))
    difference = nearest.difference
    format_score = formatter(summary, summary.metric)
    seeds = f"about {difference.seeds_needed}" if difference.seeds_needed else "over 1,000"
    subject = "The nearest to resolved"
    if len(summary.compared) > 1:
        subject += f" on {summary.metric}"
    return [
        f"Unresolved is not equal. {subject} is {nearest.a.info.label} against {choice_label(nearest.b)}, "
        f"{format_score(abs(difference.diff))} apart: this design detects {format_score(difference.detectable or 0)} "
        f"or more, and {seeds} seeds would settle it. {CAUTION}"
    ]


def _about_seed_limit(summary: Summary) -> list[str]:
    """Name the cells that `seeds=auto` left unsettled when it reached its limit."""
    if not summary.manifest.interim_seeds or not summary.complete:
        return []
    unsettled = [one for one in summary.comparisons if one.verdict == "open" and one.difference.low is not None]
    if not unsettled:
        return []
    labels = list(dict.fromkeys(comparison.a.info.label for comparison in unsettled))
    return [f"Not settled within seeds.max={len(summary.manifest.seeds)}: {listed(labels)}. Raise it, or seeds.margin."]


def _about_tuning_luck(summary: Summary) -> list[str]:
    """Say whether the leads between separately tuned cells were checked for luck of the search."""
    leads = [
        comparison
        for comparison in summary.all_comparisons
        if comparison.difference.resolved and comparison.a.info.study != comparison.b.info.study
    ]
    if not leads:
        return []
    if summary.manifest.repeats == 1:
        return ["Each cell was searched once, so this shows only that these settings differ."]
    return [f"Each lead holds over {summary.manifest.repeats} independent searches of both cells."]


def _about_variance(summary: Summary) -> list[str]:
    """Give the shares of the variance that the three largest terms and the seeds account for."""
    shares = dict(summary.variance_shares)
    if variance_shares.OWN_NOISE not in shares:
        return []
    noise = shares.pop(variance_shares.OWN_NOISE) + shares.pop(variance_shares.SHARED_NOISE)
    largest = sorted(shares, key=lambda term: (-shares[term], term))[:3]
    terms = ", ".join(f"{term} {shares[term]:.0%}" for term in largest)
    return [f"Shares of the variance in {summary.metric}: {terms}, seed noise {noise:.0%}."]


def _describe_group(summary: Summary, group: Group) -> str:
    """Name a group's top cell, and say how the others compare with the reference cell."""
    opening = _describe_top(summary, group)
    if len(summary.manifest.seeds) == 1 or group.metric in summary.seedless:
        return opening

    reference = group.reference
    subject = f"The baseline, {choice_label(reference)}," if reference.info.baseline else "It"
    identical = [one for one in group.comparisons if one.a.trial_keys == reference.trial_keys]
    distinct = [one for one in group.comparisons if one.a.trial_keys != reference.trial_keys]
    sentences = [opening]
    if identical:
        sentences.append(f"{subject} has the same settings, and so the same runs, as {_names(identical)}.")
    if not distinct:
        return " ".join(sentences)

    direct = [one for one in distinct if one.b is reference]
    if len(_within_noise(direct)) == len(distinct):
        sentences.append(f"{subject} is not separable from any other cell: the differences are within seed noise.")
        return " ".join(sentences)
    for predicate in _predicates(direct, formatter(summary, group.metric), group.margin):
        sentences.append(f"{subject} {predicate}")
        subject = "It"

    # Under `seeds=auto`, a cell may have been dropped against a rival that did not win in the end.
    dropped = [
        f"{choice_label(one.a)} against {choice_label(one.b)} ({one.verdict})"
        for one in distinct
        if one.b is not reference
    ]
    if dropped:
        sentences.append(f"Dropped earlier: {listed(dropped)}.")
    return " ".join(sentences)


def _describe_top(summary: Summary, group: Group) -> str:
    """Give the condition, and its top cell's mean and interval."""
    format_score = formatter(summary, group.metric)
    interval = group.top.metrics[group.metric]
    score = _top_mean(summary, group)
    if interval.low is not None and interval.high is not None:
        score += f" (95% interval {format_score(interval.low)} to {format_score(interval.high)})"
    if len(group.cells) == 1:
        sentence = f"{group.metric} is {score}."
    else:
        superlative = _superlative(summary.compared[group.metric])
        sentence = f"{choice_label(group.top)} has the {superlative} mean {group.metric}, {score}."
    if group.condition:
        return f"At {label(group.condition)}: {sentence}"
    return sentence


def _predicates(comparisons: list[Comparison], format_score: NumberFormat, margin: float | None) -> list[str]:
    """Return what can be said of the cell `b` of these comparisons, as sentences that lack their subject."""
    resolved = [one for one in comparisons if one.difference.resolved]
    lower = [one for one in resolved if one.difference.diff < 0]
    higher = [one for one in resolved if one.difference.diff > 0]
    lucky = [one for one in comparisons if one.verdict == "tuning"]
    unchecked = [one for one in comparisons if one.claim.doubt == "waiting"]
    equivalent = [one for one in comparisons if one.verdict == "equivalent"]
    within_noise = _within_noise(comparisons)

    predicates = []
    if lower:
        predicates.append(f"is really above {_names_with_gaps(lower, format_score)}.")
    if higher:
        predicates.append(f"is really below {_names_with_gaps(higher, format_score)}.")
    if lucky:
        predicates.append(
            f"differs from {_names_with_gaps(lucky, format_score)}, but that may be luck of the tuning: the lead goes "
            "when the cell behind takes the same settings."
        )
    if unchecked:
        predicates.append(
            f"differs from {_names_with_gaps(unchecked, format_score)}, but the check for tuning luck has no result "
            "yet."
        )
    if equivalent:
        predicates.append(f"is within the margin of {format_score(margin or 0)} of {_names(equivalent)}.")
    if within_noise:
        predicates.append(f"is not separable from {_names(within_noise)}.")
    return predicates


def _within_noise(comparisons: list[Comparison]) -> list[Comparison]:
    """Return the comparisons that are open because of seed noise, and not for want of a check for tuning luck."""
    return [one for one in comparisons if one.verdict == "open" and one.claim.doubt != "waiting"]


def _names(comparisons: list[Comparison]) -> str:
    """List the cells `a` of these comparisons."""
    return listed([choice_label(comparison.a) for comparison in comparisons])


def _names_with_gaps(comparisons: list[Comparison], format_score: NumberFormat) -> str:
    """List the cells `a` of these comparisons with the size of each difference, the smallest first."""
    ordered = sorted(comparisons, key=lambda one: abs(one.difference.diff))
    return listed([f"{choice_label(one.a)} (by {format_score(abs(one.difference.diff))})" for one in ordered])
