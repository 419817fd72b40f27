"""What a cell's settings are when nobody set them."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.errors import Refusal, nearest
from sweeper.fewshot import learners, user_code
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import layouts
from sweeper.fewshot.learners.base import Learner
from sweeper.storage import expanded
from sweeper.trial import Context

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MASK_ENCODER = "distilbert/distilbert-base-uncased"
ONLY_KIND = {"classical": "one_class", "transformer": "one_class", "matching": "nway"}
"""The other families take any kind of episode."""

NWAY = {"train.tasks": 20, "train.batches": 80, "train.patience": 10, "train.epochs": 300}
NWAY |= {"eval.tasks": 20, "eval.batches": 60}
CLASSIFY = {"episode.shots": 8, "eval.optimizer": "adam", "eval.lr": 3e-4, "eval.steps": 20}
TRANSFORMER = {"train.lr": 2e-5, "train.inner_lr": 2e-3, "eval.lr": 2e-5, "eval.optimizer": "adam"}
TRANSFORMER |= {"model.max_tokens": 128}
# docs/methods.md says how these, and the temperatures of the distances below, were chosen.
ENCODER = {"learner": "proto", "model.temperature": 0.1, "train.lr": 5e-5, "train.inner_lr": 0.01, "eval.lr": 0.01}
ENCODER |= {"train.tasks": 5, "train.batches": 25, "train.epochs": 100, "train.patience": 3}
TEMPERATURES = {"minkowski1": 3.0, "euclidean": 0.3, "poincare": 0.3, "minkowski3": 0.3}


@functools.cache
def _entries(group: str, _cwd: Path) -> dict[str, dict[str, Any]]:
    return {name: catalog.read_yaml(path) for name, path in catalog.entries(group).items()}


def entries(group: str) -> dict[str, dict[str, Any]]:
    return _entries(group, Path.cwd())


def _model_entry(name: str) -> dict[str, Any]:
    """A named model's YAML, or the same facts for `file.py:Class`."""
    entry = entries("model").get(name, {"class": name})
    params = {"model.family": entry.get("family", "classical"), **catalog.flatten(entry.get("params", {}))}
    folder = catalog.find("model", name).parent if name in entries("model") else Path.cwd()
    if found := user_code.locate("model", str(entry.get("class", "")), folder):
        return params | {"model.source": found[0], "model.code": found[1]}
    if name not in entries("model"):
        raise Refusal(f"model={name}: unknown name. {nearest(name, entries('model'))} Your own goes as file.py:Class.")
    return params | {"model.code": entry.get("class", "")}


def tasks_of(data: str) -> list[str]:
    if data in entries("data"):
        return list(entries("data")[data]["tasks"])
    prose = data.lower().endswith((".txt", ".txt.gz", ".tokens")) and not layouts.holds_labels(expanded(data))
    return ["missing_word", "labels"] if prose else ["labels", "missing_word"]


def _asked_kind(given: Mapping[str, Any]) -> Any:
    return given.get("episode.kind", "classify" if given.get("data.test") else None)


def _kind(name: str, family: str, given: Mapping[str, Any], context: Context) -> str:
    asked = _asked_kind(given)
    others = {_model_entry(str(other))["model.family"] for other in context.axes.get("model", ())}
    if only := ONLY_KIND.get(family):
        # Beside a model that can choose, one value of episode.kind is meant for that model.
        for_another = context.format == 1 or (others - {*ONLY_KIND} and "episode.kind" not in context.axes)
        if asked not in (None, only) and not (for_another and asked in ONLY_KIND.values()):
            raise Refusal(
                f"episode.kind={asked}: model={name} runs {only} episodes alone. Use model=encoder, frozen or tfidf."
            )
        return only
    # The others take the episodes of whatever they stand beside.
    nway = (
        any(key in given for key in ("episode.ways", "episode.shots"))
        or "matching" in others
        or given.get("data.task", tasks_of(str(given.get("data", "")))[0]) == "missing_word"
    )
    return str(asked or "") or ("nway" if nway and not others & {"classical", "transformer"} else "one_class")


def chosen_learner(config: Config) -> type[Learner]:
    return learners.find(config.learner, config.own.get("source"))


def _own_settings(learner: type[Learner], given: Mapping[str, Any]) -> dict[str, Any]:
    """Each takes the type of its default."""
    values = {}
    for name, default in learner.settings.items():
        value = given.get(key := f"learner.{name}", default)
        value = float(value) if type(default) is float and type(value) is int else value
        if default is not None and type(value) is not type(default):
            raise Refusal(f"{key}={value}: give a value like its default, {default!r}.")
        values[key] = value
    return values


def complete(given: Mapping[str, Any], context: Context, of: Callable[[Any], Config] = Config.of) -> Config:
    """Lay what was given over the defaults of the episode kind, the model's family, the learner, the preset and the
    model, in that order."""
    many_classes = _asked_kind(given) in ("nway", "classify") and context.format > 1
    name = str(given.get("model", "encoder" if many_classes else Config().model.name))
    model, mine = _model_entry(name), dict(given)
    if "learner.source" in given:
        raise Refusal("learner.source is not a setting. Name your learner as learner=file.py:Class.")
    if found := user_code.locate("learner", str(given.get("learner")), Path.cwd()):
        mine |= {"learner.source": found[0], "learner": found[1]}
    if model["model.family"] == "frozen" and "learner" in mine and chosen_learner(of(mine)).fits_frozen:
        model = _model_entry("encoder") | {key: model[key] for key in model.keys() & {"model.encoder"}}
        mine["model.train_layers"] = 0
    family = model["model.family"]
    kind = _kind(name, family, given, context)
    base: dict[str, Any] = {"model": name, **(NWAY if kind == "nway" else {})}
    base |= {"transformer": TRANSFORMER, "encoder": ENCODER}.get(family, {}) | (CLASSIFY if kind == "classify" else {})
    values: dict[str, Any] = {}
    preset = entries("preset").get(context.preset, {}).get("trainer", {})
    for section in ("all", kind, family, name):
        values |= preset.get(section, {})
    if (name, context.preset, context.format) == ("matching_published", "paper", 1):
        values["train.epochs"] = 100
    values |= {**model, **mine, "episode.kind": kind}

    first = of(base | values)
    if family == "encoder" and (kind == "classify" or not first.model.train_layers):
        values["train.epochs"] = 0
    if family not in ("matching", "frozen", "tfidf"):
        learner = chosen_learner(first)
        values |= _own_settings(learner, values)
        # Twice, since one of its defaults may follow another.
        base |= learner.defaults(of(base | learner.defaults(of(base | values)) | values))
    values = base | values
    if kind == "nway":
        values.setdefault("episode.query", first.episode.ways)
    task = "labels" if kind == "classify" else tasks_of(first.data.name)[0]
    values.setdefault("data.task", "missing_word" if kind == "nway" and first.data.name == "docstrings" else task)
    if family in ("frozen", "encoder"):
        values.setdefault("model.encoder", MASK_ENCODER if values["data.task"] == "missing_word" else SENTENCE_ENCODER)
    if values.get("model.encoder"):
        values.setdefault("model.max_tokens", 128)
    if family == "matching":
        values.setdefault("model.vectors", "scratch")
        values.setdefault("model.train_words", values["model.vectors"] == "scratch")
        values.setdefault("model.temperature", TEMPERATURES.get(first.model.metric, first.model.temperature))

    # Selection follows evaluation, but not along an axis: such cells then share one fit.
    varied = {key for key in given if key.startswith("eval.")} & context.axes.keys()
    followed = complete({k: v for k, v in given.items() if k not in varied}, context, of) if varied else of(values)
    for field, value in vars(followed.eval).items():
        values.setdefault(f"select.{field}", value)
    return of(values)
