"""The saved view that a sweep's link opens. MLflow's default shows no parameters or metrics, and mixes sweeps."""

from typing import Any

from sweeper.records import Manifest
from sweeper.tracking.values import key

MAX_PARAMETERS = 8


def of_cells(manifest: Manifest) -> dict[str, Any]:
    """Return a view of the cells side by side, with a chart of their axes against the compared scores."""
    axes = [key(name) for name in manifest.axes][:MAX_PARAMETERS]
    scores = [key(name) for name in manifest.compared]
    columns = [f"params.`{name}`" for name in _parameter_columns(manifest, axes)]
    columns += [f"metrics.`{name}`" for name in _metric_columns(scores)]
    if manifest.metric and key(manifest.metric) not in scores:
        columns.append(f"metrics.`{key(manifest.metric)}`")
    columns += ["tags.`sweeper.mark`"]
    if manifest.search_trials:
        columns += ["tags.`sweeper.role`", "tags.`sweeper.winner`"]
    section = {
        "uuid": "cells",
        "name": "Axes and scores",
        "display": True,
        "isReordered": True,
        "deleted": False,
        "isGenerated": False,
        "columns": 1,
    }
    return {
        "selectedColumns": columns,
        "searchFilter": f"tags.`sweeper.sweep` = '{manifest.id}' and tags.`sweeper.level` = 'cell'",
        # In any order but by date, MLflow lists runs without folding them under their parents.
        "orderByKey": f"metrics.`{scores[0]}`" if scores else "tags.`mlflow.runName`",
        "orderByAsc": not scores or manifest.compare_mode.sign < 0,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [_parallel_coordinates(axes, scores)] if axes and scores else [],
        "compareRunSections": [section],
        "isAccordionReordered": True,
    }


def _parameter_columns(manifest: Manifest, axes: list[str]) -> list[str]:
    """Return the axes, and after them as many of the searched parameters as there is room for."""
    names = list(axes)
    for cell in manifest.cells:
        names += [key(name) for name in cell.space]
    return list(dict.fromkeys(names))[:MAX_PARAMETERS]


def _metric_columns(scores: list[str]) -> list[str]:
    """Return the leading score with its interval, the other scores, and the difference."""
    if not scores:
        return []
    leading, *others = scores
    return [leading, f"{leading}_low", f"{leading}_high", *others, "diff"]


def _parallel_coordinates(axes: list[str], scores: list[str]) -> dict[str, Any]:
    """Return the settings of a chart of the axes against the scores."""
    return {
        "uuid": "axes",
        "type": "PARALLEL",
        "metricSectionId": "cells",
        "runsCountToCompare": 100,
        "selectedParams": axes,
        "selectedMetrics": scores,
        "deleted": False,
        "isGenerated": False,
    }
