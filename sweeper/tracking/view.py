"""The view that a sweep's link opens. MLflow's own shows neither parameters nor metrics, and mixes sweeps."""

from typing import Any

from sweeper.records import Manifest
from sweeper.tracking.backend import key

MOST_PARAMETERS = 8


def of_cells(manifest: Manifest) -> dict[str, Any]:
    """The cells side by side, and under Charts their axes against the compared score."""
    axes = list(map(key, manifest.axes))[:MOST_PARAMETERS]
    params = list(dict.fromkeys([*axes, *(key(name) for cell in manifest.cells for name in cell.space)]))
    scores = list(map(key, manifest.compared))
    metrics = [*scores[:1], *(f"{name}_{end}" for name in scores[:1] for end in ("low", "high")), *scores[1:]]
    chart = {"uuid": "axes", "type": "PARALLEL", "metricSectionId": "cells", "runsCountToCompare": 100}
    chart |= {"selectedParams": axes, "selectedMetrics": scores, "deleted": False, "isGenerated": False}
    section = {"uuid": "cells", "name": "Axes and scores", "display": True, "isReordered": True}
    return {
        "selectedColumns": [
            *(f"params.`{name}`" for name in params[:MOST_PARAMETERS]),
            *(f"metrics.`{name}`" for name in (*metrics, *["p_adjusted"] * bool(scores))),
        ],
        "searchFilter": f"tags.`sweeper.sweep` = '{manifest.id}' and tags.`sweeper.level` = 'cell'",
        # In any order but by date, MLflow lists runs without folding them under their parents.
        "orderByKey": f"metrics.`{scores[0]}`" if scores else "tags.`mlflow.runName`",
        "orderByAsc": not scores or manifest.compare_mode.sign < 0,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [chart] if axes and scores else [],
        "compareRunSections": [section | {"deleted": False, "isGenerated": False, "columns": 1}],
        "isAccordionReordered": True,
    }
