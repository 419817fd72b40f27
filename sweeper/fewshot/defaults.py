"""What a cell's settings are when nobody set them, and which of them have any effect."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.storage import expanded
from sweeper.trial import Context

META_LEARNERS = ("maml", "fomaml", "anil")
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MASK_ENCODER = "distilbert/distilbert-base-uncased"
ADAPTATION = ("lr", "steps", "optimizer", "adapt")

NWAY = {"train.tasks": 20, "train.batches": 80, "train.patience": 10, "train.epochs": 300}
NWAY |= {"eval.tasks": 20, "eval.batches": 60}
TRANSFORMER = {"train.lr": 2e-5, "train.inner_lr": 2e-3, "eval.lr": 2e-5, "eval.optimizer": "adam"}
TRANSFORMER |= {"model.max_tokens": 128}
# Distances come on different scales. Chosen on WikiText-2's validation words; see docs/methods.md.
TEMPERATURES = {"minkowski1": 3.0, "euclidean": 0.3, "poincare": 0.3, "minkowski3": 0.3}


@functools.cache
def _entries(group: str, _cwd: Path) -> dict[str, dict[str, Any]]:
    return {name: catalog.read_yaml(path) for name, path in catalog.entries(group).items()}


def entries(group: str) -> dict[str, dict[str, Any]]:
    return _entries(group, Path.cwd())


def _model_entry(name: str) -> dict[str, Any]:
    """A named model's YAML, or the same facts for `file.py:Class`."""
    entry = entries("model").get(name, {"class": name})
    file, _, code = str(entry.get("class", "")).rpartition(":")
    params = {"model.family": entry.get("family", "classical"), **catalog.flatten(entry.get("params", {}))}
    if file.endswith(".py"):
        path = (catalog.find("model", name).parent if name in entries("model") else Path.cwd()) / expanded(file)
        if not path.is_file():
            raise Refusal(f"model={name}: there is no file {path}.")
        return params | {"model.code": code, "model.source": str(path)}
    if name not in entries("model"):
        raise Refusal(f"model={name}: unknown name. {nearest(name, entries('model'))} Your own goes as file.py:Class.")
    return params | {"model.code": entry.get("class", "")}


def tasks_of(data: str) -> list[str]:
    if data in entries("data"):
        return list(entries("data")[data]["tasks"])
    return (
        ["missing_word", "labels"]
        if data.lower().endswith((".txt", ".txt.gz", ".tokens"))
        else ["labels", "missing_word"]
    )


def _kind(family: str, given: Mapping[str, Any], context: Context) -> str:
    if family not in ("frozen", "tfidf"):
        return "nway" if family == "matching" else "one_class"
    # A baseline takes the episodes of whatever it stands beside.
    others = {_model_entry(str(name))["model.family"] for name in context.axes.get("model", ())}
    nway = (
        any(key in given for key in ("episode.ways", "episode.shots"))
        or "matching" in others
        or given.get("data.task", tasks_of(str(given.get("data", "")))[0]) == "missing_word"
    )
    return str(given.get("episode.kind", "nway" if nway and not others & {"classical", "transformer"} else "one_class"))


def complete(given: Mapping[str, Any], context: Context) -> Config:
    """Lay what was given over the defaults of the episode kind, the model's family, the preset and the model."""
    name = str(given.get("model", Config().model.name))
    model = _model_entry(name)
    family = model["model.family"]
    kind = _kind(family, given, context)
    values: dict[str, Any] = {**(NWAY if kind == "nway" else {}), **(TRANSFORMER if family == "transformer" else {})}
    preset = entries("preset").get(context.preset, {}).get("trainer", {})
    for section in ("all", kind, family, name):
        values |= preset.get(section, {})
    values |= {**model, **given, "episode.kind": kind}

    first = Config.of(values)
    if kind == "nway":
        values.setdefault("episode.query", first.episode.ways)
    tasks = tasks_of(first.data.name)
    values.setdefault("data.task", "missing_word" if kind == "nway" and first.data.name == "docstrings" else tasks[0])
    if family == "frozen":
        values.setdefault("model.encoder", MASK_ENCODER if values["data.task"] == "missing_word" else SENTENCE_ENCODER)
    if family == "frozen" or first.model.encoder:
        values.setdefault("model.max_tokens", 128)
    if family == "matching":
        values.setdefault("model.vectors", "scratch")
        values.setdefault("model.train_words", values["model.vectors"] == "scratch")
        values.setdefault("model.temperature", TEMPERATURES.get(first.model.metric, first.model.temperature))
    meta = first.learner in META_LEARNERS
    if family == "classical":
        values.setdefault("model.train_words", not meta)
        if meta:  # the paper adapts at test time with the inner loop's optimiser and rate
            values.setdefault("eval.lr", first.train.inner_lr)
    if family == "transformer" and not meta:
        values.setdefault("train.epochs", 5)
    if meta:
        values.setdefault("eval.steps", max(first.eval.steps, first.train.inner_steps))

    # Selection follows evaluation, but not along an axis: such cells then share one fit.
    varied = {f"eval.{field}" for field in AdaptConfig.model_fields} & context.axes.keys() & given.keys()
    followed = complete({k: v for k, v in given.items() if k not in varied}, context) if varied else Config.of(values)
    for field, value in followed.eval.model_dump().items():
        values.setdefault(f"select.{field}", value)
    return Config.of(values)


def unused(config: Config) -> dict[str, str]:
    """The settings that have no effect on this configuration, each with the reason."""
    reasons: dict[str, str] = {}
    keys = config.flat()

    def drop(when: bool, reason: str, *names: str) -> None:
        if when:
            for key in keys:
                if any(key == name or (name.endswith(".") and key.startswith(name)) for name in names):
                    reasons.setdefault(key, reason)

    model, family, learner = config.model, config.model.family, config.learner
    called = f"model={model.name}"
    baseline = family in ("frozen", "tfidf")
    adaptation = [f"{stage}.{field}" for stage in ("select", "eval") for field in ADAPTATION]
    inner = ("train.inner_lr", "train.inner_steps")
    drop(baseline, f"{called} is not trained", "learner", "train.", "select.", "precision", *adaptation)
    drop(family == "matching", f"{called} has no learner that adapts it", "learner", *inner, *adaptation)
    drop(learner not in META_LEARNERS, f"learner={learner} has no inner loop", *inner, *adaptation[:4])
    drop(learner == "naive", "learner=naive does not adapt", *adaptation)
    drop(family != "transformer", f"{called} is not a trained transformer", "model.layers", "model.heads")
    drop(family in ("classical", "tfidf"), f"{called} has no hub encoder", "model.encoder", "model.revision")
    drop(family not in ("classical", "matching"), f"{called} has no word vectors", "model.vectors", "model.train_words")
    drop(model.encoder is not None and family == "matching", "model.encoder takes the place of word vectors",
         "model.vectors", "model.train_words", "model.pooling")  # fmt: skip
    drop(model.encoder is None, "model.encoder is not set", "model.revision")
    drop(family not in ("classical", "transformer"), f"{called} has no dropout", "model.dropout")
    drop(family != "matching", f"{called} is not a matching network", "model.metric", "model.fce", "model.steps",
         "model.pooling", "model.normalize", "model.scale", "model.temperature")  # fmt: skip
    drop(not model.fce, "model.fce=false has no processing steps", "model.steps")
    drop(model.metric == "cosine", "the cosine metric normalises anyway", "model.normalize")
    drop(not baseline, f"{called} is not a training-free baseline", "model.head", "model.ridge")
    drop(model.head != "ridge", "it needs model.head=ridge", "model.ridge")
    nway = config.episode.kind == "nway"
    drop(nway, f"{called} runs N-way episodes; see episode.shots", "episode.support", "episode.draw")
    drop(not nway, f"{called} runs one-class episodes; see episode.support", "episode.ways", "episode.shots")
    data = config.data.name
    drop(data != "acd", "only data=acd has two pools", "data.reference", "data.train_pool")
    drop(nway, "N-way episodes have no reference", "data.reference")
    drop(data in entries("data"), f"data={data} has no columns", "data.text", "data.label", "data.separator")
    drop(data in ("huffpost", "acd"), f"data={data} comes with its splits", "data.split_seed")
    return reasons
