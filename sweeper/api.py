"""The functions that `import sweeper` offers: run a sweep, load its results, export its best model, and predict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper import finished, launch, planning
from sweeper.config.python_values import as_file_content
from sweeper.plan.cells import Plan
from sweeper.report.frames import Results
from sweeper.report.progress import Progress
from sweeper.report.summary import Summary
from sweeper.store.folder import Recorded, find_sweep
from sweeper.trial import Objective

if TYPE_CHECKING:
    from sweeper.fewshot.predictor import Prediction, Predictor

DEFAULT_WORKSPACE = "sweeps"


def run(*arguments: Any, fresh: bool = False, keep_results: bool = False, **settings: Any) -> Results:
    """Launch a sweep, as `sweeper launch` does, and return its results.

    Args:
        arguments: The command's `key=value` overrides, and the objective as a function or an `Objective`.
        fresh: Whether to run every trial again, even if its result is known.
        keep_results: Whether to accept a command's changed files as harmless, and reuse what ran.
        settings: The keys of an ablation file, such as `grid={"lr": [0.01, 0.1]}`.

    Raises:
        Refusal: If the input is wrong. Nothing has run then.
        KeyboardInterrupt: If the sweep was interrupted. The same call resumes it.
    """
    plan = _plan(arguments, settings, keep_results)
    with Progress(animated=plan.spec.runner == "ray") as progress, launch.launch(plan, progress, fresh) as launched:
        progress.stop()
        if launched.stopped:
            progress.note(launched.stopped)
    if launched.status == "interrupted" or launched.summary is None:
        raise KeyboardInterrupt("Interrupted. The same call resumes the sweep.")
    return Results(launched.summary, asdict(launched.counts))


def load(folder: str | Path = DEFAULT_WORKSPACE) -> Results:
    """Return a sweep's cells, trials and comparisons as DataFrames. For a workspace, return its latest sweep's."""
    return Results(Summary(Recorded.read(find_sweep(folder, DEFAULT_WORKSPACE))))


def export(sweep: str | Path | Results, to: str | Path | None = None, cell: str | Sequence[str] = ()) -> Path:
    """Write the model that was best on validation, or that of a cell such as `"model=bica"`, and return its folder."""
    folder = sweep.dir if isinstance(sweep, Results) else find_sweep(sweep, DEFAULT_WORKSPACE)
    axis_values = [cell] if isinstance(cell, str) else list(cell)
    model_folder, _ = finished.export(folder, Path(to) if to else None, axis_values)
    return model_folder


def load_model(folder: str | Path, settings: Mapping[str, Any] | None = None) -> "Predictor":
    """Load an exported model, or an encoder by its hub name or folder, with settings such as `model.label_names`."""
    from sweeper.fewshot.predictor import Predictor

    return Predictor(folder, settings)


def predict(model: str | Path, support: Any, texts: Any) -> list["Prediction"]:
    """Adapt a model to `support` (a file, `{label: texts}` or `(text, label)` pairs), and label `texts`."""
    return load_model(model).predict(support, texts)


def _plan(arguments: Sequence[Any], keywords: Mapping[str, Any], keep_results: bool) -> Plan:
    """Sort the arguments of `run` into overrides, settings and an objective, and plan the sweep that they describe."""
    settings = dict(keywords)
    overrides: list[str] = []
    objective: Callable[..., Any] | Objective | None = None
    if "objective" in settings and not isinstance(settings["objective"], str):
        objective = settings.pop("objective")
    if "ablation" in settings:
        overrides.append(f"ablation={settings.pop('ablation')}")
    for argument in arguments:
        if callable(argument) or isinstance(argument, Objective):
            objective = argument
        elif isinstance(argument, list | tuple):
            overrides.extend(argument)
        else:
            overrides.append(str(argument))
    return planning.plan_sweep(overrides, as_file_content(settings), objective, keep_results=keep_results)
