"""A paragraph for a paper's methods: what was run, how it was tuned and tested, and what it cost."""

from collections import defaultdict

from sweeper.report.appendix import range_text
from sweeper.report.caption import seed_count
from sweeper.report.summary import Summary
from sweeper.report.tables import duration, formatter
from sweeper.report.wording import counted, joined_with_and
from sweeper.store import provenance

MAX_LISTED_VALUES = 12


def paragraph(summary: Summary) -> str:
    """Return the methods paragraph of a sweep."""
    sentences = []
    if summary.manifest.preview:
        sentences.append("This is a preview, with brief training.")
    sentences += _about_axes(summary)
    sentences += [f"{text[:1].upper()}{text[1:].rstrip('.')}." for text in summary.manifest.caption]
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
        axes.append(f"{summary.names.in_sentence(name)} ({shown})")
    if not axes:
        return []
    return [f"We compared {len(summary.cells):,} configurations, varying {joined_with_and(axes)}."]


def _about_search(summary: Summary) -> list[str]:
    """Say what was tuned, over which ranges and on what budget."""
    manifest = summary.manifest
    if manifest.imported_from:
        return []
    dimensions = _searched_dimensions(summary)
    if not dimensions:
        return ["No hyperparameter was searched."]
    if any(cell.uses_shared_search for cell in summary.cells):
        scope = "once for each condition, sharing the result,"
    else:
        scope = "for each configuration separately"
    metric = summary.names.in_sentence(str(manifest.metric))
    budget = counted(manifest.budget or 0, "full training")
    return [
        f"We tuned {joined_with_and(dimensions)} {scope} on a budget of {budget}, selecting on {metric}.",
        *_about_search_trials(summary),
        "The selected settings were rerun on seeds that the search had not used.",
    ]


def _about_search_trials(summary: Summary) -> list[str]:
    """Say where candidates came from, and whether any were stopped early or confirmed, as the trials record."""
    trials = [trial for cell in summary.cells for trial in cell.search_trials]
    sources = {trial.source for trial in trials}
    model = "Optuna's TPE sampler" if summary.manifest.sampler == "tpe" else "a Gaussian process"
    origins = {
        "configured": "a fixed starting point",
        "random": "random draws",
        "model": f"suggestions of {model}",
        "borrowed": "the best settings of other configurations",
    }
    sentences = []
    if used := [origin for source, origin in origins.items() if source in sources]:
        sentences.append(f"The candidates were {joined_with_and(used)}.")
    if any(trial.state == "pruned" for trial in trials):
        how = " by successive halving" if "promoted" in sources else ""
        sentences.append(f"Poor candidates were stopped early{how}.")
    if "confirmation" in sources:
        sentences.append("The leading ones were confirmed on further seeds.")
    return sentences


def _searched_dimensions(summary: Summary) -> list[str]:
    """Describe each searched parameter with its range, or with several where cells differ."""
    ranges: dict[str, list[str]] = defaultdict(list)
    for cell in summary.cells:
        for name, dimension in cell.info.space.items():
            text = range_text(dimension)
            if text not in ranges[name]:
                ranges[name].append(text)
    return [f"{summary.names.in_sentence(name)} ({'; '.join(texts)})" for name, texts in ranges.items()]


def _about_statistics(summary: Summary) -> list[str]:
    """Say how many seeds ran, and how the cells were compared."""
    manifest = summary.manifest
    tested = [comparison for comparison in summary.all_comparisons if comparison.difference.low is not None]
    if not tested and (summary.most_seeds == 1 or summary.metric in summary.seedless):
        return [f"Each configuration ran on {seed_count(summary)}, and no difference was tested."]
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
    if manifest.epoch == "best":
        sentences.append(f"Each run's scores are those of its epoch with the best {manifest.metric}.")
    if summary.with_items:
        sentences.append("Intervals and tests cover the choice of test items too, which are paired across the runs.")
    if tested:
        pairing = "seed by seed where seeds match," if manifest.imported_from else "seed by seed"
        test = _test_phrase(summary)
        sentences.append(f"Configurations were compared {pairing} {test}, at a family-wise error rate of 5%.")
    if any(trial.slot.role == "check" for trial in summary.recorded.trials) and manifest.repeats > 1:
        sentences.append(
            f"Where seeds showed a difference or an equivalence, the search was run {manifest.repeats} times "
            "independently, and the test also covered the spread between the searches. Tables show the first search."
        )
    return sentences


def _test_phrase(summary: Summary) -> str:
    """Name the statistical test that the comparisons used."""
    if max(len(group.cells) for group in summary.groups) == 2:
        return "by a t-test" if summary.manifest.imported_from else "by a paired t-test"
    if any(cell.info.baseline for cell in summary.cells):
        return "with the baseline, by Dunnett's test together with each pair's own t-test"
    return "with the best, by Tukey's test together with each pair's own t-test"


def _about_cost(summary: Summary) -> list[str]:
    """Say how long the trials took, and on which hardware and software the last launch ran."""
    if summary.manifest.imported_from:
        return []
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
