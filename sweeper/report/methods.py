"""A paragraph for a paper's methods: what was run, how it was tuned and tested, and what it cost."""

from collections import defaultdict
from typing import Any

from sweeper.report.caption import PREVIEW, seed_count
from sweeper.report.summary import Summary
from sweeper.report.tables import duration, formatter, setting_text
from sweeper.report.wording import joined_with_and
from sweeper.store import provenance

MAX_LISTED_VALUES = 12


def paragraph(summary: Summary) -> str:
    """Return the methods paragraph of a sweep."""
    sentences = []
    if summary.manifest.preview:
        sentences.append(PREVIEW)
    sentences += _about_axes(summary)
    sentences += summary.manifest.caption
    sentences += _about_search(summary)
    sentences += _about_statistics(summary)
    if not summary.complete:
        sentences.append("Not every planned trial has a result.")
    sentences += _about_cost(summary)
    return " ".join(sentences)


def _about_axes(summary: Summary) -> list[str]:
    """Say which axes were varied, and over which values."""
    axes = []
    for name, values in summary.manifest.axes.items():
        if len(values) <= MAX_LISTED_VALUES:
            shown = ", ".join(summary.names.value(name, value) for value in values)
        else:
            shown = f"{len(values)} values"
        axes.append(f"{summary.names.key(name)} ({shown})")
    if not axes:
        return []
    return [f"We compared {len(summary.cells):,} configurations, varying {joined_with_and(axes)}."]


def _about_search(summary: Summary) -> list[str]:
    """Say what was tuned, over which ranges and on what budget."""
    manifest = summary.manifest
    dimensions = _searched_dimensions(summary)
    if not dimensions:
        return ["No hyperparameter was searched."]
    if any(cell.uses_shared_search for cell in summary.cells):
        scope = "once for each condition, sharing the result,"
    else:
        scope = "for each configuration separately"
    sampler = "random search" if manifest.sampler == "random" else "Optuna's TPE sampler"
    if manifest.budget:
        method = f"a budget of {manifest.budget} full trainings, spent in rounds of successive halving on {sampler}"
    else:
        method = f"{manifest.search_trials} trials of {sampler}"
    metric = summary.names.key(str(manifest.metric))
    return [
        f"We tuned {joined_with_and(dimensions)} {scope} with {method}, selecting on {metric}.",
        "The selected settings were rerun on seeds that the search had not used.",
    ]


def _searched_dimensions(summary: Summary) -> list[str]:
    """Describe each searched parameter with its range, or with several where cells differ."""
    ranges: dict[str, list[str]] = defaultdict(list)
    for cell in summary.cells:
        for name, dimension in cell.info.space.items():
            text = _range_text(dimension)
            if text not in ranges[name]:
                ranges[name].append(text)
    return [f"{summary.names.key(name)} ({'; '.join(texts)})" for name, texts in ranges.items()]


def _range_text(dimension: dict[str, Any]) -> str:
    """Write the bounds or the choices of one dimension of a search space."""
    if "low" not in dimension:
        return ", ".join(map(setting_text, dimension["choices"]))
    text = f"{setting_text(dimension['low'])} to {setting_text(dimension['high'])}"
    if dimension.get("log"):
        text += ", log scale"
    return text


def _about_statistics(summary: Summary) -> list[str]:
    """Say how many seeds ran, and how the cells were compared."""
    manifest = summary.manifest
    if len(manifest.seeds) == 1:
        return ["Each configuration ran on one seed, so no difference was tested."]
    sentences = []
    if manifest.interim_seeds:
        format_score = formatter(summary, summary.metric)
        seed_counts = joined_with_and([str(count) for count in manifest.interim_seeds])
        margins = joined_with_and([format_score(margin) for margin in summary.margins])
        sentences.append(
            f"Seeds were added, looking after {seed_counts} and sharing the error rate "
            f"among the looks, until each configuration was settled to within a margin of {margins}."
        )
    sentences.append(f"We report means over {seed_count(summary)} with 95% t-intervals.")
    if summary.all_comparisons:
        test = _test_phrase(summary)
        sentences.append(f"Configurations were compared seed by seed {test}, at a family-wise error rate of 5%.")
    if any(comparison.claim.searches > 1 for comparison in summary.all_comparisons):
        sentences.append(
            "A lead was accepted only if it held when the other configuration took the same tuned settings."
        )
    return sentences


def _test_phrase(summary: Summary) -> str:
    """Name the statistical test that the comparisons used."""
    if max(len(group.cells) for group in summary.groups) == 2:
        return "by a paired t-test"
    if any(cell.info.baseline for cell in summary.cells):
        return "with the baseline, by Dunnett's test together with each pair's own t-test"
    return "with the best, by Tukey's test together with each pair's own t-test"


def _about_cost(summary: Summary) -> list[str]:
    """Say how long the trials took, and on which hardware and software the last launch ran."""
    seconds_by_key = {trial.key: trial.seconds for trial in summary.recorded.trials}  # A shared run counts once.
    cost = f"The {len(seconds_by_key):,} trials took {duration(sum(seconds_by_key.values()))} in all"
    launches = provenance.launches(summary.recorded.folder)
    if not launches:
        return [f"{cost}."]
    launch = launches[-1]
    if summary.manifest.has_figures:
        libraries = ["sweeper", "torch", "transformers", "optuna", "ray"]
    else:
        libraries = ["sweeper", "optuna", "ray"]
    versions = [f"Python {launch['python']}"]
    versions += [f"{name} {launch['packages'][name]}" for name in libraries if name in launch["packages"]]
    return [f"{cost}, on {launch['hardware']}.", f"We used {joined_with_and(versions)}."]
