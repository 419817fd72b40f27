"""The functions that `import sweeper` offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper import finished, launch, planning
from sweeper.report.frames import Results
from sweeper.report.progress import Progress
from sweeper.report.summary import Summary
from sweeper.store.folder import Recorded, find_sweep
from sweeper.trial import Objective

if TYPE_CHECKING:
    from sweeper.fewshot.predictor import Prediction, Predictor


def _plain(value: Any) -> Any:
    """Python's ways to write what YAML has lists and strings for."""
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    return str(value) if isinstance(value, Path) else value.tolist() if hasattr(value, "tolist") else value


def _settings(value: Any, path: tuple[Any, ...] = ()) -> Any:
    """A tuple stays one where it is a parameter's value. Elsewhere it lists things, such as an axis's values."""
    if path[:1] in (("params",), ("rows",), ("without",)) and len(path) > 1:
        return value
    if isinstance(value, Mapping):
        return {key: _settings(part, (*path, key)) for key, part in value.items()}
    if isinstance(value, list | tuple):
        of_values = path[:1] == ("grid",) or path[-1] == "choices"
        return list(value) if of_values else [_settings(part, path) for part in value]
    return value


def run(*arguments: Any, fresh: bool = False, **settings: Any) -> Results:
    """Launch a sweep, as the command does.

    Positional arguments are the command's `key=value` overrides, and the objective: a function or an `Objective`.
    Keyword arguments are an ablation file's keys. Raises `Refusal` for bad input.
    """
    function: Callable[..., Any] | Objective | None = None
    if not isinstance(settings.get("objective", ""), str):
        function = settings.pop("objective")
    typed = [f"ablation={settings.pop('ablation')}"] if "ablation" in settings else []
    for argument in arguments:
        if callable(argument) or isinstance(argument, Objective):
            function = argument
        else:
            typed += argument if isinstance(argument, list | tuple) else [str(argument)]
    plan = planning.plan_sweep(typed, _settings(_plain(settings)), function)
    with Progress(animated=plan.spec.runner == "ray") as progress, launch.launch(plan, progress, fresh) as launched:
        progress.stop()
        if launched.stopped:
            progress.note(launched.stopped)
    if launched.status == "interrupted" or launched.summary is None:
        raise KeyboardInterrupt("Interrupted. The same call resumes the sweep.")
    return Results(launched.summary, asdict(launched.counts))


def load(folder: str | Path = "sweeps") -> Results:
    """A sweep's cells, trials and comparisons as DataFrames. For a workspace, those of its latest sweep."""
    return Results(Summary(Recorded.read(find_sweep(folder, Path("sweeps")))))


def export(sweep: str | Path | Results, to: str | Path | None = None, cell: str | Sequence[str] = ()) -> Path:
    """Write the model that was best on validation, or that of a cell such as `"model=bica"`. Returns its folder."""
    folder = sweep.dir if isinstance(sweep, Results) else find_sweep(sweep, Path("sweeps"))
    return finished.export(folder, Path(to) if to else None, [cell] if isinstance(cell, str) else list(cell))[0]


def load_model(folder: str | Path) -> "Predictor":
    """An exported model; or a hub encoder or its folder, as it is."""
    from sweeper.fewshot.predictor import Predictor

    return Predictor(folder)


def predict(model: str | Path, support: Any, texts: Any) -> list["Prediction"]:
    """Adapt a model to `support` (a file, `{label: texts}` or `(text, label)` pairs), and label `texts`."""
    return load_model(model).predict(support, texts)
