"""The sentences that open every report: what each axis does to the score, and what is cheapest at no loss."""

from dataclasses import asdict
from typing import Any

from sweeper.direction import Direction
from sweeper.report import costs, overall
from sweeper.report.summary import Group, Summary
from sweeper.report.tables import formatter
from sweeper.report.wording import joined_with_and
from sweeper.search.effects import Effect

MAX_CONDITIONS = 4
"""The answer gives the effects in at most this many conditions. The findings have the rest."""


def answer(summary: Summary) -> list[str]:
    """Return the sweep's result on its leading score, in a sentence or two for each axis."""
    if not summary.groups:
        return ["No cell has a result yet."]
    sentences = []
    if len(summary.groups) > 1:
        sentences.append(_over_conditions(summary))
    if len(summary.groups) <= MAX_CONDITIONS:
        for group in summary.groups:
            largest_first = sorted(group.effects, key=lambda effect: -abs(effect.claim.difference.diff))
            sentences += [effect_text(summary, effect) for effect in largest_first]
    if len(summary.groups) == 1:
        sentences += _about_the_best(summary, summary.groups[0])
    if not summary.complete:
        sentences[0] = f"So far: {sentences[0]}"
    return sentences


def effect_text(summary: Summary, effect: Effect) -> str:
    """Describe an axis's effect, with its trend and its interaction if it has them."""
    names = summary.names
    axis = names.in_sentence(effect.axis)
    opening = f"With {names.cell(effect.condition)}: " if effect.condition else ""
    if effect.claim.doubt == "identical":
        return f"{opening}{identical_text(effect.axis)}"

    difference = effect.claim.difference
    sign = summary.compared[effect.metric].sign
    comparative = "higher" if summary.compared[effect.metric] is Direction.NONE else "better"
    size = sign * difference.diff
    if size < 0:  # Repeated searches, or the seeds that the two share, may reverse the table's order.
        comparative = "lower" if comparative == "higher" else "worse"
        sign = -sign
    best, worst = (names.setting(effect.axis, level.value) for level in (effect.best, effect.worst))
    text = f"{names.key(effect.metric)} is {amount(summary, effect.metric, abs(size))} {comparative}"
    text += f" with {best} than with {worst}"
    if difference.low is not None:
        signed = difference.times(sign)
        write = formatter(summary, effect.metric)
        text += f" (95% interval {write(signed.low or 0.0)} to {write(signed.high or 0.0)})"
    if effect.averaged_over:
        text += f", averaged over {joined_with_and([names.in_sentence(name) for name in effect.averaged_over])}"
    sentences = [f"{opening}{text}{_qualification(summary, effect)}."]
    if effect.trend:
        sentences.append(f"It {'rises' if effect.trend > 0 else 'falls'} with {axis}.")
    if effect.interaction:
        sentences.append(_interaction_text(summary, effect))
    return " ".join(sentences)


def identical_text(axis: str) -> str:
    """Say that an axis, under the key that was typed, changed nothing."""
    return f"Changing {axis} gave identical runs, so nothing is claimed of it. Check that the objective uses it."


def amount(summary: Summary, metric: str, size: float) -> str:
    """Write the size of a difference, in points if the score is a percentage."""
    text = formatter(summary, metric)(size)
    return f"{text} points" if summary.manifest.score(metric).percent else text


def as_json(summary: Summary) -> dict[str, Any]:
    """Return the answer and all that it rests on, as `--json` prints them."""
    cheapest = [found for group in summary.groups if (found := costs.cheapest(summary, group))]
    return {
        **summary.as_json(),
        "answer": " ".join(answer(summary)),
        "effects": [_effect_as_json(summary, effect) for group in summary.all_groups for effect in group.effects],
        "cheapest": [
            {"condition": one.group.condition, "axes": one.cell.info.axes, "margin": one.margin, "cost": one.share}
            for one in cheapest
        ],
        "overall": [asdict(result) for result in overall.overall(summary)],
    }


def _effect_as_json(summary: Summary, effect: Effect) -> dict[str, Any]:
    """Return one entry of `effects`."""
    difference = effect.claim.difference
    return {
        "axis": effect.axis,
        "metric": effect.metric,
        "condition": effect.condition,
        "text": effect_text(summary, effect),
        "levels": [{"value": level.value, "mean": level.mean} for level in effect.levels],
        "best": effect.best.value,
        "worst": effect.worst.value,
        "diff": difference.diff,
        "low": difference.low,
        "high": difference.high,
        "verdict": effect.claim.outcome,
        "trend": {1: "rises", -1: "falls", 0: None}[effect.trend],
        "interaction": asdict(effect.interaction) if effect.interaction else None,
    }


def _qualification(summary: Summary, effect: Effect) -> str:
    """Return the end of an effect's sentence, which says how far the difference can be trusted."""
    claim = effect.claim
    if claim.doubt == "waiting":
        return ", but the searches have yet to be repeated"
    if claim.doubt == "other_items":
        return ", but they were scored on different items, and those that both have give another answer"
    if claim.doubt == "edge":
        return ", but a wider search range may close that gap"
    if claim.outcome == "tuning":
        return ", but that may be luck of the tuning"
    if claim.difference.low is None:
        return ", which is not tested"
    if claim.outcome == "open":
        return ", which does not settle whether there is a difference"
    text = ""
    if claim.outcome == "equivalent":
        text = f", so they are equivalent to within {amount(summary, effect.metric, effect.margin or 0.0)}"
    cells = [*effect.best.weights, *effect.worst.weights]
    if claim.searches == 1 and summary.verdicts.evidence.tuned_apart(cells):
        text += ", at the settings that a single search of each chose"
    return text


def _interaction_text(summary: Summary, effect: Effect) -> str:
    """Say how an effect differs between two values of another axis."""
    interaction = effect.interaction
    assert interaction is not None
    names = summary.names
    direction = summary.compared[effect.metric]
    words = ("higher", "lower") if direction is Direction.NONE else ("better", "worse")
    parts = []
    for value, difference in zip(interaction.at, interaction.differences):
        word = words[0] if direction.sign * difference >= 0 else words[1]
        size = amount(summary, effect.metric, abs(difference))
        parts.append(f"{size} {word} with {names.setting(interaction.other, value)}")
    first, second = (names.setting(effect.axis, value) for value in (interaction.first, interaction.second))
    return f"This depends on {names.in_sentence(interaction.other)}: {first} against {second} is {' and '.join(parts)}."


def _about_the_best(summary: Summary, group: Group) -> list[str]:
    """Give the top cell's score, and name the cheapest cell that is as good."""
    names = summary.names
    score = mean_text(summary, group)
    if len(group.cells) == 1:
        return [f"{names.key(summary.metric)} is {score}."]
    sentences = [f"The {best_mean(summary, group)} is {score}, with {names.cell(group.top.info.axes)}."]
    if text := cheapest_text(summary, group):
        sentences[0] += f" {text}"
    return sentences


def best_mean(summary: Summary, group: Group, noun: str = "mean") -> str:
    """Return what the top cell's mean is called. It is qualified where a cell that lost seeds has a better one."""
    direction = summary.compared[group.metric]
    words = f"highest {noun}" if direction is Direction.NONE else f"best {noun}"
    top_mean = group.top.metrics[group.metric].mean
    if any(direction.sign * (cell.metrics[group.metric].mean - top_mean) > 0 for cell in group.cells):
        return f"{words} of the cells that lost no seed"
    return words


def cheapest_text(summary: Summary, group: Group) -> str:
    """Name the cheapest cell that is shown to be within the margin of the best, or return "" if costs are unknown."""
    found = costs.cheapest(summary, group)
    if found is None:
        return ""
    margin = amount(summary, summary.metric, found.margin)
    if found.cell is group.top:
        return f"Nothing cheaper is shown to be within {margin} of it."
    cost = "its running time" if found.measured else "its estimated cost"
    name = summary.names.cell(found.cell.choices)
    return f"The cheapest that is shown to be within {margin} of it is {name}, at {found.share:.0%} of {cost}."


def mean_text(summary: Summary, group: Group) -> str:
    """Write the mean of a group's top cell, with a percent sign if the score is a percentage."""
    text = formatter(summary, group.metric)(group.top.metrics[group.metric].mean)
    return f"{text}%" if summary.manifest.score(group.metric).percent else text


def _over_conditions(summary: Summary) -> str:
    """Name the choice that ranks best over all conditions. Without any choice, give the range of the scores."""
    names = summary.names
    metric = names.key(summary.metric)
    ranking = overall.overall(summary)
    if not ranking:
        ranked = summary.mode.ranked(summary.groups, lambda group: group.top.metrics[summary.metric].mean)
        ends = [f"{mean_text(summary, group)} with {names.cell(group.condition)}" for group in (ranked[-1], ranked[0])]
        return f"{metric} runs from {ends[0]} to {ends[1]}. Conditions are not tested against each other."
    winner = ranking[0]
    text = f"{metric} is best with {names.cell(winner.axes)} in {winner.best} of {winner.conditions} conditions"
    won = [group for group in summary.groups if group.top.choices == winner.axes]
    if all(group.reference is group.top for group in won):
        wins = sum(all(one.difference.resolved for one in group.comparisons) for group in won)
        return f"{text}, and shown to be better than every other choice in {wins}."
    wins = sum(one.a is group.top and one.verdict == "better" for group in won for one in group.comparisons)
    return f"{text}, and shown to be better than the baseline in {wins}."
