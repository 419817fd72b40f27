"""Sorts imported runs into cells and seeds, and names what is missing or there twice."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.importing.options import ImportOptions
from sweeper.importing.sources import Run
from sweeper.records import label, show
from sweeper.report.wording import counted, listed

MISSING = ("", "nan", "na", "n/a", "none", "null", "-", "–", "#n/a", "#div/0!", "#num!", "#value!")
MOST_PLACES = 5_000_000
"""Cells × distinct seeds may be at most this."""


@dataclass(frozen=True)
class RunTable:
    """The scores of imported runs."""

    cells: list[dict[str, Any]]
    """Each cell is given by its values on the axes."""
    scores: list[dict[int, dict[str, float]]]
    """Each cell has its scores by seed."""
    warnings: list[str]


def tabulate(runs: Sequence[Run], options: ImportOptions) -> RunTable:
    """Return the table of the runs that have finished and have the leading score."""
    if not runs:
        raise Refusal(f"{options.source} holds no runs.")
    available = list(dict.fromkeys(name for run in runs for name in run.columns if name))
    columns = {name: _column(name, available, ("metrics",)) for name in options.scores}
    for name in [*options.axes, options.seed]:
        if name:
            columns[name] = _column(name, available, ("params", "tags", "metrics"))

    scores_of = [{name: _score(run, columns[name]) for name in options.scores} for run in runs]
    for name in options.scores:
        _refuse_mixed_scales(runs, columns[name])
    usable = []
    left_out = []
    for run, scores in zip(runs, scores_of):
        lacks_seed = options.seed is not None and not run.columns.get(columns[options.seed])
        if run.finished and math.isfinite(scores[options.scores[0]]) and not lacks_seed:
            usable.append((run, {name: value for name, value in scores.items() if math.isfinite(value)}))
        else:
            left_out.append(run.place)
    if not usable:
        raise Refusal(f"No finished run in {options.source} has a value for {options.scores[0]} and its seed.")

    seeds = list(range(len(usable)))
    if options.seed:
        seeds = _seed_numbers([run.columns[columns[options.seed]] for run, _ in usable])
    texts = {axis: [run.columns.get(columns[axis], "") for run, _ in usable] for axis in options.axes}
    values, warnings = _axis_values(texts, seeds)
    cells: dict[str, dict[str, Any]] = {}
    grouped: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, seed in enumerate(seeds):
        axes = {axis: values[axis][index] for axis in options.axes}
        cells.setdefault(repr(axes), axes)
        grouped[repr(axes)][seed].append(index)
    if len(cells) * len(set(seeds)) > MOST_PLACES:
        raise Refusal(f"{len(cells):,} cells on {len(set(seeds)):,} distinct seeds exceed {MOST_PLACES:,}, the limit.")

    table = []
    duplicates = []
    for key, by_seed in grouped.items():
        table.append({seed: _mean_scores([usable[i][1] for i in by_seed[seed]]) for seed in sorted(by_seed)})
        for seed, indices in by_seed.items():
            if len(indices) > 1:
                duplicates.append(
                    f"{label(cells[key])}, seed {seed} ({', '.join(usable[i][0].place for i in indices[:4])})"
                )

    if left_out:
        reason = f"unfinished, or without {options.scores[0]}{' or a seed' if options.seed else ''}"
        warnings.append(f"Left out {counted(len(left_out), 'run')} ({reason}): {listed(left_out)}.")
    if duplicates:
        warnings.append(
            f"Duplicate runs of one cell and seed count once, by their mean: {listed(duplicates)}. If they differ in a "
            "setting, add it to axes."
        )
    warnings += _about_gaps(list(cells.values()), table, options)
    return RunTable(list(cells.values()), table, warnings)


def _column(name: str, available: list[str], groups: Sequence[str]) -> str:
    """Return the column of this name, which may have a prefix such as MLflow's `params.`."""
    for candidate in (name, *(f"{group}.{name}" for group in groups)):
        if candidate in available:
            return candidate
    short_names = [column.removeprefix("params.").removeprefix("metrics.") for column in available]
    raise Refusal(f"The runs have no column {name}. {nearest(name, short_names)}")


def _score(run: Run, column: str) -> float:
    """Return a run's score, or NaN if it has none. A percent sign is dropped."""
    text = run.columns.get(column, "")
    if text.lower() in MISSING:
        return math.nan
    try:
        return float(text.removesuffix("%").replace("−", "-"))
    except ValueError:
        raise Refusal(
            f"{run.place}: {column} is {text[:40]!r}, which is not a number with a decimal point. Write the "
            "column without separators of thousands, and with one decimal mark."
        ) from None


def _refuse_mixed_scales(runs: Sequence[Run], column: str) -> None:
    """Refuse a score that is a percentage in some runs, and may be a fraction in others."""
    percentages = [run for run in runs if run.columns.get(column, "").endswith("%")]
    if not percentages:
        return
    for run in runs:
        if not run.columns.get(column, "").endswith("%") and 0 < abs(_score(run, column)) <= 1:
            first = percentages[0]
            raise Refusal(
                f"{column} is {first.columns[column]} in {first.place}, and {run.columns[column]} in {run.place}. "
                "Write all its values as percentages, or all as fractions."
            )


def _axis_values(texts: dict[str, list[str]], seeds: list[int]) -> tuple[dict[str, list[Any]], list[str]]:
    """Return each run's value on each axis, and warnings about values that are blank or can be read in two ways.

    `1.1` and `1.10` may be one number or two versions. They are kept apart if a seed has been run with both.
    """
    values = {axis: _typed(column) for axis, column in texts.items()}
    warnings = []
    for axis, column in texts.items():
        if blanks := column.count(""):
            warnings.append(f"{axis} is blank in {counted(blanks, 'run')}, which count as one value, null.")
        spellings = _spellings_of_one_decimal(column, values[axis])
        if not spellings:
            continue
        places = [repr(place) for place in zip(seeds, *values.values())]
        if len(set(zip(places, column))) > len(set(places)):
            values[axis] = list(column)
        else:
            warnings.append(
                f"{axis}: {' and '.join(spellings)} count as one number. If they differ, write v{spellings[0]}."
            )
    return values, warnings


def _spellings_of_one_decimal(texts: list[str], values: list[Any]) -> list[str]:
    """Return texts such as `1.1` and `1.10`, which differ only in their trailing zeros, or none if there are none."""
    spellings = defaultdict(set)
    for text, value in zip(texts, values):
        if isinstance(value, float) and re.fullmatch(r"\d+\.\d+", text):
            spellings[value].add(text)
    return next((sorted(found) for found in spellings.values() if len(found) > 1), [])


def _typed(texts: list[str]) -> list[Any]:
    """Return a column as booleans or numbers if all its values are, and else as text. An empty value is None."""
    present = {text for text in texts if text not in ("", "None")}
    values: dict[str, Any] = {text: text for text in present}
    if all(text.lower() in ("true", "false") for text in present):
        values = {text: text.lower() == "true" for text in present}
    elif all(_is_number(text) for text in present):
        values = {
            text: int(float(text)) if float(text).is_integer() and abs(float(text)) < 2**53 else float(text)
            for text in present
        }
    return [values.get(text) for text in texts]


def _is_number(text: str) -> bool:
    """Return whether a text is a finite number."""
    try:
        return math.isfinite(float(text)) and "_" not in text
    except ValueError:
        return False


def _seed_numbers(texts: list[str]) -> list[int]:
    """Return seeds as whole numbers. Names, such as those of folds, are numbered in their sorted order."""
    seeds = _typed(texts)
    if all(type(seed) is int for seed in seeds):
        return seeds
    numbers = {text: number for number, text in enumerate(sorted(set(texts)))}
    return [numbers[text] for text in texts]


def _mean_scores(runs: list[dict[str, float]]) -> dict[str, float]:
    """Return each score's mean over those of the runs that have it."""
    names = dict.fromkeys(name for run in runs for name in run)
    return {name: statistics.fmean(run[name] for run in runs if name in run) for name in names}


def _about_gaps(cells: list[dict[str, Any]], scores: list[dict[int, Any]], options: ImportOptions) -> list[str]:
    """Name the combinations of values that have no run, and the cells that lack seeds which others have."""
    warnings = []
    levels = [list({repr(cell[axis]): cell[axis] for cell in cells}.values()) for axis in options.axes]
    if missing := math.prod(map(len, levels)) - len(cells):
        present = {repr(tuple(cell.values())) for cell in cells}
        absent = (values for values in itertools.product(*levels) if repr(values) not in present)
        examples = [label(dict(zip(options.axes, values))) for values in itertools.islice(absent, 3)]
        warnings.append(
            f"Missing from the grid: {counted(missing, 'cell')} with no run, such as {'; '.join(examples)}."
        )

    every_seed = {seed for by_seed in scores for seed in by_seed}
    if len(cells) > 1 and len(every_seed) == sum(map(len, scores)):
        reason = "No two cells share a seed" if options.seed else "No seed= column was named"
        return [*warnings, f"{reason}, so the runs are compared unpaired."]
    lacking = []
    for cell, by_seed in zip(cells, scores):
        if absent_seeds := sorted(every_seed - by_seed.keys()):
            lacking.append(f"{label(cell)} lacks seed {', '.join(map(show, absent_seeds[:5]))}")
    if lacking:
        warnings.append(f"Missing seeds: {listed(lacking)}. Two cells are paired on the seeds that both have.")
    return warnings
