"""Brings specs and workspaces of formats 1 and 2 to the current format. Nothing else knows that those exist.

A spec is upgraded in memory whenever it is read, by writing its old meaning out as ordinary settings. Unless it
has a search, it then gives the same trial keys and the same table. So reading needs
 no write access, and a user's own file is never changed.

A workspace is upgraded on disk by the next launch in it. Its ledger, and exported models, need no change: later
formats only added fields that have defaults.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import catalog, storage
from sweeper.config import spec
from sweeper.config.layers import Layer
from sweeper.config.sources import parameter_values
from sweeper.errors import Refusal
from sweeper.store.formats import FORMAT, MANIFEST, MARKER, SPEC

OLD_FORMATS = (1, 2)

_ONLY_EPISODE_KIND = {"classical": "one_class", "transformer": "one_class", "matching": "nway"}


def upgrade_workspace(root: Path) -> None:
    """Rewrite the specs and manifests that earlier releases stored in a workspace. The caller holds its lock.

    A kill at any point is safe: each file is replaced atomically, and means the same before and after. The marker
    goes last, so the next launch finishes the job.
    """
    marker = _read_if_old(root / MARKER)
    if marker is None:
        return
    for manifest in sorted(root.glob(f"*/{MANIFEST}")):
        # A sweep that cannot be upgraded stays as it is, and says why when it is opened.
        with suppress(Refusal, PermissionError):
            _upgrade_spec_file(manifest.with_name(SPEC))
            _upgrade_manifest_file(manifest)
    _replace(root / MARKER, json.dumps(marker | {"format": FORMAT}))


def _upgrade_spec_file(path: Path) -> None:
    """Rewrite a sweep's stored spec, if it is old."""
    content = catalog.read_yaml(path)
    if content.get("format") in OLD_FORMATS:
        _replace(path, catalog.dump_yaml(upgrade_spec(content, path)))


def _upgrade_manifest_file(path: Path) -> None:
    """Rewrite a sweep's manifest, if it is old."""
    content = _read_if_old(path)
    if content is not None:
        _replace(path, json.dumps(upgrade_manifest(content) | {"format": FORMAT}))


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest's fields under their current names. A search by trials has their number as its budget."""
    upgraded = {"interim_seeds" if name == "looks" else name: value for name, value in fields.items()}
    upgraded.setdefault("sampler", "tpe")
    upgraded["budget"] = upgraded.get("budget") or upgraded.get("search_trials") or None
    return upgraded


def upgrade_row(fields: Any) -> Any:
    """Return a line of `trials.jsonl` with its current fields.

    A check trial used to run a cell with the settings of another, its lender. It stays listed, and enters no verdict.
    """
    slot = fields.get("slot") if isinstance(fields, dict) else None
    if isinstance(slot, dict) and isinstance(slot.get("lender"), int):
        return fields | {"slot": slot | {"repeat": slot["lender"] + 1}}
    return fields


def _read_if_old(path: Path) -> dict[str, Any] | None:
    """Return the content of a JSON file of an old format, and None for any other, missing or damaged file."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    if isinstance(content, dict) and content.get("format") in OLD_FORMATS:
        return content
    return None


def _replace(path: Path, text: str) -> None:
    """Replace a file atomically and keep its times, by which commands find the latest sweep."""
    before = path.stat()
    with storage.replacing(path) as file:
        file.write(text.encode())
        file.flush()
        os.utime(file.fileno(), ns=(before.st_atime_ns, before.st_mtime_ns))


def upgrade_spec(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return a spec's content in the current format. Content that is not of an old format is returned itself."""
    stored_format = content.get("format")
    storage.check_format(stored_format, spec.FORMAT, path)
    if stored_format not in OLD_FORMATS:
        return content
    old = _OldSpec(content, path)
    if stored_format == 1:
        _refuse_null_beside_its_parts(old)
    _move_to_the_one_search(old)
    if old.uses_built_in_trainer:
        if stored_format == 1:
            _keep_episode_kinds_of_format_1(old)
            _keep_frozen_model_whole(old)
            _keep_100_epochs_of_published_matching(old)
        # Both formats gave `model.train_layers` to model=encoder alone, and trained all of any other transformer.
        old.unset("model.train_layers", old.models_of("transformer"))
    return old.upgraded


class _OldSpec:
    """Answers questions about an old spec, and collects the settings that keep its meaning."""

    def __init__(self, content: Mapping[str, Any], path: Path) -> None:
        self.path = path
        self.upgraded = {**content, "format": spec.FORMAT}
        self.settings = catalog.flatten(content)
        self.values = parameter_values([Layer.parse(content, path.parent, str(path))])
        self.models = list(dict.fromkeys(map(str, self.values.get("model", []))))

    @property
    def uses_built_in_trainer(self) -> bool:
        """Return whether the spec names no objective or command of the user's."""
        objective = self.settings.get("objective", spec.BUILT_IN_OBJECTIVE)
        return objective == spec.BUILT_IN_OBJECTIVE and "command" not in self.settings

    def sets(self, name: str) -> bool:
        """Return whether a parameter is given values, or has a search dimension."""
        in_spaces = [f"{key}." for key in self.settings if key.startswith("search.space")]
        return name in self.values or any(f".{name}." in key for key in in_spaces)

    def models_of(self, *families: str) -> list[str]:
        """Return the spec's models that belong to one of these families. A user's own class is classical."""
        files = catalog.entries("model")
        models = []
        for model in self.models:
            entry = catalog.read_yaml(files[model]) if model in files else {}
            if entry.get("family", "classical") in families:
                models.append(model)
        return models

    def add_parameter(self, name: str, value: Any) -> None:
        """Give a parameter a fixed value."""
        self.upgraded["params"] = {**(self.upgraded.get("params") or {}), name: value}
        self.values[name] = [value]

    def unset(self, name: str, models: list[str], **rule: Any) -> None:
        """Keep a parameter that the spec sets from reaching these models, where the rest of the `rule` holds."""
        if models and self.sets(name):
            self.upgraded["unset"] = {**self.upgraded.get("unset", {}), name: {"model": models, **rule}}


def _refuse_null_beside_its_parts(old: _OldSpec) -> None:
    """Refuse `opt: null` beside `opt.lr`. Format 1 passed both to the objective, which no setting can say now."""
    for name, values in old.values.items():
        parts = [other for other in old.values if other.startswith(f"{name}.")]
        if parts and None in values:
            raise Refusal(
                f"{old.path} has format 1, which passed {parts[0]} on where {name} is null. A null now takes it "
                f"away. To accept that, and rerun those cells, change the line to `format: {spec.FORMAT}`."
            )


def _move_to_the_one_search(old: _OldSpec) -> None:
    """Drop the settings of the search by trials, which is gone. Its number of trials becomes the budget."""

    def is_gone(key: str, value: Any) -> bool:
        if key in ("search.width", "search.always_prune", "search.max_resource"):
            return True
        return key.startswith("search.") and (value is None or (key, value) == ("search.pruner", "median"))

    old.upgraded = {key: value for key, value in old.upgraded.items() if not is_gone(key, value)}
    search = old.upgraded.get("search")
    if isinstance(search, Mapping):
        old.upgraded["search"] = {key: value for key, value in search.items() if not is_gone(f"search.{key}", value)}


def _keep_episode_kinds_of_format_1(old: _OldSpec) -> None:
    """Keep BiCA as the default model, and let a model ignore an `episode.kind` that it cannot run."""
    asked = [kind for kind in old.values.get("episode.kind", []) if kind in ("one_class", "nway")]
    if "nway" in asked and not old.models and "defaults" not in old.settings:
        old.add_parameter("model", "bica")
        old.models = ["bica"]
    ignoring = []
    for family, only_kind in _ONLY_EPISODE_KIND.items():
        if any(kind != only_kind for kind in asked):
            ignoring += old.models_of(family)
    old.unset("episode.kind", ignoring)


def _keep_frozen_model_whole(old: _OldSpec) -> None:
    """Keep `model.layers` and `model.heads` from model=frozen. With learner=proto it was an encoder, and had them."""
    rule = {}
    learners = old.values.get("learner", [])
    if "proto" in learners:
        rule["learner"] = [learner for learner in learners if learner != "proto"]
    for name in ("model.layers", "model.heads"):
        old.unset(name, old.models_of("frozen"), **rule)


def _keep_100_epochs_of_published_matching(old: _OldSpec) -> None:
    """Stop model=matching_published at 100 epochs under the paper preset."""
    if old.settings.get("preset") == "paper" and "matching_published" in old.models and not old.sets("train.epochs"):
        old.add_parameter("train.epochs", 100)
        old.unset("train.epochs", [model for model in old.models if model != "matching_published"])
