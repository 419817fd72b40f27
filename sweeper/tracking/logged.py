"""What an objective logged to MLflow itself. It travels with the trial's result, and is added to the trial's run."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper import codec, storage
from sweeper.records import LOGGED, Point, TrialResult


@dataclass(frozen=True)
class Logged:
    """The metrics, parameters, tags and artifacts that one trial logged."""

    points: list[Point] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    artifacts: Path | None = None

    def merged_params(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the trial's settings and the logged parameters. One that contradicts a setting is `logged.NAME`."""
        merged = dict(settings)
        for name, text in self.params.items():
            if name not in settings:
                merged[name] = text
            elif text != str(settings[name]):
                merged[f"logged.{name}"] = text
        return merged


@contextmanager
def logged_by(result: TrialResult, workspace: Path) -> Iterator[Logged]:
    """Yield what a trial logged. The folder of its artifacts may last only as long as the block."""
    if result.attachments:
        yield _read(workspace / result.attachments)
    elif result.attached:  # the ledger has not stored this result, as when the trial failed
        with tempfile.TemporaryDirectory() as folder:
            for name, content in result.attached.items():
                storage.write(Path(folder, name), content, durable=False)
            yield _read(Path(folder))
    else:
        yield Logged()


def _read(attachments: Path) -> Logged:
    """Return what a folder of a trial's attachments holds for MLflow."""
    folder = attachments / LOGGED
    artifacts = folder if folder.is_dir() else None
    try:
        content = codec.unpack((attachments / f"{LOGGED}.pack").read_bytes())
    except (FileNotFoundError, codec.Damaged):
        return Logged(artifacts=artifacts)
    points = [Point(*point) for point in content["points"]]
    return Logged(points, content["params"], content["tags"], artifacts)
