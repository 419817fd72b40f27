"""Say what a sweep shows beyond its answer, in plain sentences."""

from sweeper.direction import Direction
from sweeper.report import answers, best_epoch, item_findings, overall, tuning
from sweeper.report.summary import Comparison, Group, Summary
from sweeper.report.tables import formatter
from sweeper.report.wording import listed
from sweeper.stats import variance_shares

MAX_GROUPS = 12
CAUTION = "Adding seeds by hand until a difference appears inflates false claims; seeds=auto does it safely."


def findings(summary: Summary) -> list[str]:
    """Return the findings as a list of short paragraphs."""
    sentences = _about_missing_seeds(summary)
    if not summary.groups:
        return sentences + tuning.sentences(summary)
    sentences += _about_untested_scores(summary)
    sentences += _about_conditions(summary)
    sentences += _about_nearest_unresolved(summary)
    sentences += _about_seed_limit(summary)
    sentences += best_epoch.sentences(summary)
    sentences += item_findings.sentences(summary)
    sentences += _about_tuning_luck(summary)
    sentences += tuning.sentences(summary)
    sentences += _about_variance(summary)
    return sentences


def warnings(summary: Summary) -> list[str]:
    """Return the plan's warnings, and one for each axis on which two cells differ and yet gave identical runs."""
    idle_axes = [
        effect.axis for group in summary.groups for effect in group.effects if effect.claim.doubt == "identical"
    ]
    for comparison in summary.comparisons:
        one, other = comparison.a.info.axes, comparison.b.info.axes
        differing = [axis for axis in one | other if repr(one.get(axis)) != repr(other.get(axis))]
        are_same_trials = comparison.a.trial_keys == comparison.b.trial_keys
        if comparison.claim.doubt == "identical" and len(differing) == 1 and not are_same_trials:
            idle_axes += differing
    return [*summary.manifest.warnings, *map(answers.identical_text, dict.fromkeys(idle_axes))]


def verdict_word(summary: Summary, comparison: Comparison) -> str:
    """Return a comparison's verdict as the page shows it."""
    if comparison.difference.resolved and summary.compared[comparison.metric] is Direction.NONE:
        return "higher" if comparison.difference.diff > 0 else "lower"
    if comparison.difference.low is None:
        return "not tested"
    return {
        "better": "better",
        "worse": "worse",
        "equivalent": "within the margin",
        "tuning": "tuning luck",
        "open": "unresolved",
        "identical": "identical runs",
        "items": "needs more items",
        "other_items": "different items",
        "edge": "needs a wider range",
        "waiting": "needs repeated searches",
    }[_outcome(comparison)]


def _outcome(comparison: Comparison) -> str:
    """Return the doubt that kept a claim from being made, or else the verdict. The verdict `tuning` covers luck."""
    doubt = comparison.claim.doubt
    if doubt is None or doubt == "luck":
        return comparison.verdict
    return doubt


def _about_missing_seeds(summary: Summary) -> list[str]:
    """Name the cells that lack seeds."""
    lacking = [
        f"{summary.names.cell(cell.info.axes)} ({len(cell.finals)} of {cell.seeds_due})"
        for cell in summary.cells
        if not cell.complete
    ]
    if not lacking:
        return []
    text = f"{len(lacking)} of {len(summary.cells)} cells lack seeds: {listed(lacking)}."
    failed = sum(cell.failed for cell in summary.cells)
    if failed:
        text += f" {failed} final trials failed; means leave them out, and may flatter those cells."
    return [text]


def _about_untested_scores(summary: Summary) -> list[str]:
    """Explain what seeds cannot show, if there is one seed or a score ignores the seed."""
    sentences = []
    if summary.most_seeds == 1 and summary.metric in summary.with_items:
        sentences.append("With one seed, the intervals cover other test items, and not other seeds.")
    elif summary.most_seeds == 1:
        sentences.append("One seed cannot tell a difference from noise, so none is claimed. Use seeds=5 or more.")
    for name in summary.compared:
        if name in summary.seedless and name not in summary.with_items:
            sentences.append(
                f"No cell's {summary.names.in_sentence(name)} moves with the seed: the objective ignores its seed, or "
                "the score is too coarse to show it. Differences are shown as they are, and no significance is "
                "claimed. A score for each test item (trial.items or command.items) would give a verdict."
            )
    return sentences


def _about_conditions(summary: Summary) -> list[str]:
    """Describe up to `MAX_GROUPS` conditions on each compared score, and then the ranking over all conditions."""
    sentences = []
    for name in summary.compared:
        groups = [group for group in summary.all_groups if group.metric == name]
        is_in_answer = name == summary.metric and len(groups) <= answers.MAX_CONDITIONS
        for group in groups[:MAX_GROUPS]:
            has_several_effects = len(group.effects) > 1
            if name == summary.metric or not has_several_effects:  # Otherwise the effects say more than pairs would.
                sentences.append(_describe_group(summary, group))
            if has_several_effects and not is_in_answer:
                sentences += [answers.effect_text(summary, effect) for effect in group.effects]
    if len(summary.groups) > MAX_GROUPS:
        sentences.append(f"The table has {len(summary.groups) - MAX_GROUPS} more conditions.")
    ranking = overall.overall(summary)
    if ranking:
        sentences.append(overall.sentence(summary, ranking))
    return sentences


def _about_nearest_unresolved(summary: Summary) -> list[str]:
    """Say how many seeds would settle the open comparison that is nearest to being resolved."""
    unresolved = [one for one in _within_noise(summary.comparisons) if one.difference.detectable]
    if not unresolved:
        return []
    nearest = max(unresolved, key=lambda one: abs(one.difference.diff) / (one.difference.detectable or 1))
    difference = nearest.difference
    format_score = formatter(summary, summary.metric)
    seeds = f"about {difference.seeds_needed}" if difference.seeds_needed else "over 1,000"
    subject = "The nearest to resolved"
    if len(summary.compared) > 1:
        subject += f" on {summary.names.in_sentence(summary.metric)}"
    return [
        f"Unresolved is not equal. {subject} is {summary.pair_name(nearest)}, "
        f"{format_score(abs(difference.diff))} apart: this design detects {format_score(difference.detectable or 0)} "
        f"or more, and {seeds} seeds would settle it. {CAUTION}"
    ]


def _about_seed_limit(summary: Summary) -> list[str]:
    """Name the cells that `seeds=auto` left unsettled when it reached its limit."""
    if not summary.manifest.interim_seeds or not summary.complete:
        return []
    unsettled = [one for one in _within_noise(summary.comparisons) if one.difference.low is not None]
    if not unsettled:
        return []
    labels = list(dict.fromkeys(summary.names.cell(comparison.a.info.axes) for comparison in unsettled))
    return [f"Not settled within seeds.max={len(summary.manifest.seeds)}: {listed(labels)}. Raise it, or seeds.margin."]


def _about_tuning_luck(summary: Summary) -> list[str]:
    """Say what the claims about cells that were tuned apart cover."""
    if summary.manifest.imported_from:
        return ["These runs were imported. Nothing is known of how they were tuned, so verdicts are about them alone."]
    claims = [one for one in summary.all_comparisons if one.verdict in ("better", "worse", "equivalent")]
    if all(one.a.info.study == one.b.info.study for one in claims):
        return []
    if summary.manifest.repeats == 1:
        return [
            "Each cell was searched once, so this shows only whether these settings differ. Another search may choose "
            "others."
        ]
    return [
        f"Each claim holds over {summary.manifest.repeats} independent searches of its cells, and its size is the mean "
        "over them. The table shows each cell's first search."
    ]


def _about_variance(summary: Summary) -> list[str]:
    """Give the shares of the variance that the three largest terms and the seeds account for."""
    shares = dict(summary.variance_shares)
    if variance_shares.OWN_NOISE not in shares:
        return []
    noise = shares.pop(variance_shares.OWN_NOISE) + shares.pop(variance_shares.SHARED_NOISE)
    largest = sorted(shares, key=lambda term: (-shares[term], term))[:3]
    terms = ", ".join(f"{term} {shares[term]:.0%}" for term in largest)
    return [f"Shares of the variance in {summary.names.in_sentence(summary.metric)}: {terms}, seed noise {noise:.0%}."]


def _describe_group(summary: Summary, group: Group) -> str:
    """Name a group's top cell, and say how the others compare with the reference cell."""
    sentences = [_describe_top(summary, group)]
    tested = [one for one in group.comparisons if one.difference.low is not None or one.claim.doubt == "luck"]
    reference = group.reference
    subject = f"The baseline, {summary.choice_name(reference)}," if reference.info.baseline else "It"
    same_trials = [one for one in tested if one.a.trial_keys == reference.trial_keys]
    distinct = [one for one in tested if one.a.trial_keys != reference.trial_keys]
    if same_trials:
        sentences.append(f"{subject} has the same settings, and so the same runs, as {_names(summary, same_trials)}.")

    direct = [one for one in distinct if one.b is reference]
    if distinct and len(_within_noise(direct)) == len(distinct):
        sentences.append(f"{subject} is not separable from any other cell: the differences are within noise.")
    else:
        for predicate in _predicates(summary, group, direct):
            sentences.append(f"{subject} {predicate}.")
            subject = "It"

    # Under `seeds=auto`, a cell may have been dropped against a rival that did not win in the end.
    dropped = [f"{summary.pair_name(one)} ({verdict_word(summary, one)})" for one in distinct if one.b is not reference]
    if dropped:
        sentences.append(f"Dropped earlier: {listed(dropped)}.")
    if len(summary.groups) > 1 and group.metric == summary.metric:
        sentences.append(answers.cheapest_text(summary, group))
    return " ".join(sentences).strip()


def _describe_top(summary: Summary, group: Group) -> str:
    """Give the condition, and its top cell's mean and interval."""
    format_score = formatter(summary, group.metric)
    interval = group.top.metrics[group.metric]
    score = answers.mean_text(summary, group)
    if interval.low is not None and interval.high is not None:
        score += f" (95% interval {format_score(interval.low)} to {format_score(interval.high)})"
    metric = summary.names.in_sentence(group.metric)
    if len(group.cells) == 1:
        sentence = f"{metric} is {score}."
    else:
        best_mean = answers.best_mean(summary, group, noun=f"mean {metric}")
        sentence = f"The cell with {summary.choice_name(group.top)} has the {best_mean}, {score}."
    if group.condition:
        return f"With {summary.names.cell(group.condition)}: {sentence}"
    return sentence


def _predicates(summary: Summary, group: Group, comparisons: list[Comparison]) -> list[str]:
    """Return what can be said of the cell `b` of these comparisons, as sentences that lack their subject."""
    ahead, behind = ("higher", "lower") if summary.compared[group.metric] is Direction.NONE else ("better", "worse")
    margin = formatter(summary, group.metric)(group.margin or 0)
    templates = {
        "worse": f"is really {ahead} than %s",
        "better": f"is really {behind} than %s",
        "tuning": "differs from %s, but that may be luck of the tuning: it did not hold when they were searched again",
        "edge": "differs from %s, but a search ended at the edge of its range",
        "waiting": "is not yet compared with %s, since their searches have to be repeated",
        "items": "differs from %s, but the test items are too few to tell",
        "other_items": "cannot be compared with %s, since the items that both scored give another answer",
        "identical": "gave runs identical to those of %s",
        "equivalent": f"is within the margin of {margin} of %s",
        "open": "is not separable from %s",
    }
    by_kind: dict[str, list[Comparison]] = {kind: [] for kind in templates}
    for one in comparisons:
        by_kind[_outcome(one)].append(one)
    predicates = []
    for kind, members in by_kind.items():
        if members:
            with_gaps = kind in ("worse", "better", "tuning", "edge", "items")
            predicates.append(templates[kind] % _names(summary, members, with_gaps))
    return predicates


def _within_noise(comparisons: list[Comparison]) -> list[Comparison]:
    """Return the comparisons that are open because of seed noise, and for no other reason."""
    return [one for one in comparisons if one.verdict == "open" and not one.claim.doubt]


def _names(summary: Summary, comparisons: list[Comparison], with_gaps: bool = False) -> str:
    """List the cells `a` of these comparisons, the closest first, and with `with_gaps` the size of each difference."""
    format_score = formatter(summary, comparisons[0].metric)
    names = []
    for one in sorted(comparisons, key=lambda one: abs(one.difference.diff)):
        name = summary.choice_name(one.a)
        names.append(f"{name} (by {format_score(abs(one.difference.diff))})" if with_gaps else name)
    return listed(names)
