"""A paragraph for a paper's methods: what was run, how it was tuned and tested, and what it cost."""

from collections import defaultdict

from sweeper.report.summary import Summary
from sweeper.report.tables import PREVIEW, duration, formatter, seed_count, setting
from sweeper.store import provenance

MOST_VALUES = 12
LIBRARIES = ("sweeper", "torch", "transformers", "optuna", "ray")


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _search(summary: Summary) -> list[str]:
    manifest, names, ranges = summary.manifest, summary.names, defaultdict(list)
    for name, space in (pair for cell in summary.cells for pair in cell.info.space.items()):
        ends = f"{setting(space['low'])} to {setting(space['high'])}" if "low" in space else ""
        ranges[name].append(ends + ", log scale" * bool(space.get("log")) or ", ".join(map(setting, space["choices"])))
    if not ranges:
        return ["No hyperparameter was searched."]
    searched = _joined([f"{names.key(name)} ({'; '.join(dict.fromkeys(found))})" for name, found in ranges.items()])
    shared = any(cell.info.tuned_on not in (None, cell.index) for cell in summary.cells)
    whom = "once for each condition, sharing the result," if shared else "for each configuration separately"
    sampler = "random search" if manifest.sampler == "random" else "Optuna's TPE sampler"
    how = f"{manifest.search_trials} trials of {sampler}"
    if manifest.budget:
        how = f"a budget of {manifest.budget} full trainings, spent in rounds of successive halving on {sampler}"
    return [
        f"We tuned {searched} {whom} with {how}, selecting on {names.key(str(manifest.metric))}.",
        "The selected settings were rerun on seeds that the search had not used.",
    ]


def _test(summary: Summary) -> list[str]:
    manifest, said = summary.manifest, []
    if len(manifest.seeds) == 1:
        return ["Each configuration ran on one seed, so no difference was tested."]
    if manifest.looks:
        margins = sorted({group.margin for group in summary.groups if group.margin is not None})
        margin = _joined(list(map(formatter(summary, summary.metric), margins)))
        said.append(
            f"Seeds were added, looking after {_joined(list(map(str, manifest.looks)))} and sharing the error rate "
            f"among the looks, until each configuration was settled to within a margin of {margin}."
        )
    said.append(f"We report means over {seed_count(summary)} with 95% t-intervals.")
    if summary.all_comparisons:
        against = (
            "the baseline, by Dunnett's" if any(c.info.baseline for c in summary.cells) else "the best, by Tukey's"
        )
        test = "a paired t-test" if max(len(group.cells) for group in summary.groups) == 2 else ""
        test = f"by {test}" if test else f"with {against} test together with each pair's own t-test"
        said.append(f"Configurations were compared seed by seed {test}, at a family-wise error rate of 5%.")
    if any(c.check for c in summary.all_comparisons):
        said.append("A lead was accepted only if it held when the other configuration took the same tuned settings.")
    return said


def _cost(summary: Summary) -> list[str]:
    trials = {trial.key: trial.seconds for trial in summary.recorded.trials}
    said = f"The {len(trials):,} trials took {duration(sum(trials.values()))} in all"
    if not (launches := provenance.launches(summary.recorded.folder)):
        return [f"{said}."]
    launch, packages = launches[-1], launches[-1]["packages"]
    shown = LIBRARIES if summary.manifest.has_figures else [n for n in LIBRARIES if n not in ("torch", "transformers")]
    versions = [f"Python {launch['python']}", *(f"{name} {packages[name]}" for name in shown if name in packages)]
    return [f"{said}, on {launch['hardware']}.", f"We used {_joined(versions)}."]


def paragraph(summary: Summary) -> str:
    manifest, names = summary.manifest, summary.names
    axes = []
    for name, values in manifest.axes.items():
        shown = ", ".join(names.value(name, value) for value in values)
        axes.append(f"{names.key(name)} ({shown if len(values) <= MOST_VALUES else f'{len(values)} values'})")
    opening = [f"We compared {len(summary.cells):,} configurations, varying {_joined(axes)}."] * bool(axes)
    unfinished = ["Not every planned trial has a result."] * (not summary.complete)
    said = [*[PREVIEW] * manifest.preview, *opening, *manifest.caption, *_search(summary), *_test(summary), *unfinished]
    return " ".join([*said, *_cost(summary)])
