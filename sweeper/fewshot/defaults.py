"""A cell's settings are what the user gave, laid over the defaults of its episode kind, family, learner and preset."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.errors import Refusal, nearest
from sweeper.fewshot import learners, user_code
from sweeper.fewshot.config import Config, ModelConfig
from sweeper.fewshot.data import layouts
from sweeper.fewshot.episodes import KINDS, kind_of
from sweeper.fewshot.families import FAMILIES, Family, family_of
from sweeper.fewshot.learners.base import Learner
from sweeper.storage import expanded
from sweeper.trial import Context

ENCODER_MAX_TOKENS = 128

Settings = dict[str, Any]
Build = Callable[[Mapping[str, Any]], Config]
"""This turns dotted settings into a `Config`: `Config.of`, or `Config.unchecked` where pydantic is missing."""


def entries(group: str) -> dict[str, dict[str, Any]]:
    """Return the content of each YAML file in a group of `search_spaces/`, by name."""
    return _entries(group, Path.cwd())


@functools.cache
def _entries(group: str, _working_folder: Path) -> dict[str, dict[str, Any]]:
    """Read a group's files, once for each working folder, since a user's own lie there."""
    return {name: catalog.read_yaml(path) for name, path in catalog.entries(group).items()}


def tasks_of(data: str, encoding: str | None = None) -> list[str]:
    """Return the values of `data.task` that a data set or file offers, the likeliest first."""
    if data in entries("data"):
        return list(entries("data")[data]["tasks"])
    is_text_file = data.lower().endswith((".txt", ".txt.gz", ".tokens"))
    if is_text_file and not layouts.holds_labels(expanded(data), encoding):
        return ["missing_word", "labels"]
    return ["labels", "missing_word"]


def chosen_learner(config: Config) -> type[Learner]:
    """Return the class that `learner` names."""
    return learners.find(config.learner, config.own.get("source"))


def complete(given: Mapping[str, Any], context: Context, build: Build = Config.of) -> Config:
    """Return the whole configuration of a cell.

    Later layers win: the episode kind, the model's family, the learner, the preset, the model, and what was given.
    """
    name = _model_name(given)
    chosen = _model_and_given(name, given, build)
    kind = _episode_kind(name, FAMILIES[chosen["model.family"]], given, context)
    chosen |= {"model": name, "episode.kind": kind}
    preset = entries("preset").get(context.preset, {}).get("trainer", {})
    settings: Settings = {}
    for section in ("all", kind, family_of(build(chosen)).preset_section, name):
        settings |= preset.get(section, {})
    settings |= chosen

    family = family_of(build(settings))
    defaults = {**KINDS[kind].defaults, **family.defaults, **KINDS[kind].defaults_over_family}
    if not family.can_train:
        settings["train.epochs"] = 0
    if family.takes_learner:
        learner = chosen_learner(build(defaults | settings))
        settings |= _learner_settings(learner, settings)
        defaults |= _learner_defaults(learner, defaults, settings, build)
    settings = _with_dependent_defaults(defaults | settings, family)

    # Selection follows evaluation, but not along an axis, so that such cells share one training.
    eval_axes = {key for key in given if key.startswith("eval.") and key in context.axes}
    if eval_axes:
        followed = complete({key: value for key, value in given.items() if key not in eval_axes}, context, build)
    else:
        followed = build(settings)
    selection = {f"select.{field}": value for field, value in vars(followed.eval).items()}
    return build(selection | settings)


def _asked_kind(given: Mapping[str, Any]) -> Any:
    """Return the kind of episode that the user asked for, by name or by giving a test file, or else None."""
    return given.get("episode.kind", "classify" if given.get("data.test") else None)


def _model_name(given: Mapping[str, Any]) -> str:
    """Return the model that was given, or else the default one for the kind of episode."""
    kind = KINDS.get(str(_asked_kind(given)))
    return str(given.get("model", kind.default_model if kind else ModelConfig.name))


def _model_settings(name: str) -> Settings:
    """Return the settings that a model's YAML file states, or the same facts for `file.py:Class`."""
    is_named = name in entries("model")
    entry: Settings = entries("model")[name] if is_named else {"class": name}
    settings = {"model.family": entry.get("family", ModelConfig.family), **catalog.flatten(entry.get("params", {}))}
    if settings["model.family"] not in FAMILIES:
        raise Refusal(f"model={name}: unknown family. {nearest(str(settings['model.family']), FAMILIES)}")
    code = str(entry.get("class", ""))
    folder = catalog.find("model", name).parent if is_named else Path.cwd()
    if located := user_code.locate("model", code, folder):
        source, class_name = located
        return settings | {"model.source": source, "model.code": class_name}
    if not is_named:
        raise Refusal(f"model={name}: unknown name. {nearest(name, entries('model'))} Your own goes as file.py:Class.")
    return settings | {"model.code": code}


def _model_and_given(name: str, given: Mapping[str, Any], build: Build) -> Settings:
    """Lay what was given over the model's own settings, with a user's learner split into its file and class."""
    model, chosen = _model_settings(name), dict(given)
    if "learner.source" in given:
        raise Refusal("learner.source is not a setting. Name your learner as learner=file.py:Class.")
    if located := user_code.locate("learner", str(given.get("learner")), Path.cwd()):
        chosen["learner.source"], chosen["learner"] = located

    stand_in = FAMILIES[model["model.family"]].with_learner
    if stand_in and "learner" in chosen and chosen_learner(build(chosen)).fits_frozen:
        encoder = {key: value for key, value in model.items() if key == "model.encoder"}
        return _model_settings(stand_in) | encoder | chosen | {"model.train_layers": 0}
    return model | chosen


def _episode_kind(name: str, family: type[Family], given: Mapping[str, Any], context: Context) -> str:
    """Return the kind of episode that a model runs. One that can run any follows the models beside it."""
    asked = _asked_kind(given)
    neighbours = [_model_settings(str(other))["model.family"] for other in context.axes.get("model", ())]
    neighbours_kinds = {FAMILIES[neighbour].only_kind for neighbour in neighbours}
    if family.only_kind:
        # Beside a model that can choose, a single value of episode.kind is meant for that model.
        meant_for_another = None in neighbours_kinds and "episode.kind" not in context.axes
        if asked in (None, family.only_kind) or (meant_for_another and asked in ("one_class", "nway")):
            return family.only_kind
        raise Refusal(
            f"episode.kind={asked}: model={name} runs {family.only_kind} episodes alone. Use model=encoder, frozen or "
            "tfidf."
        )
    if asked:
        if str(asked) not in KINDS:
            raise Refusal(f"episode.kind={asked}: unknown name. {nearest(str(asked), KINDS)}")
        return str(asked)
    if "one_class" in neighbours_kinds:
        return "one_class"
    task = given.get("data.task") or tasks_of(str(given.get("data", "")), given.get("data.encoding"))[0]
    has_nway_setting = not given.keys().isdisjoint(("episode.ways", "episode.shots", "model.label_names"))
    if has_nway_setting or "nway" in neighbours_kinds or task == "missing_word":
        return "nway"
    return "one_class"


def _learner_settings(learner: type[Learner], given: Mapping[str, Any]) -> Settings:
    """Return the learner's own `learner.*` settings. Each must have the type of its default."""
    settings = {}
    for name, default in learner.settings.items():
        key = f"learner.{name}"
        value = given.get(key, default)
        if type(default) is float and type(value) is int:
            value = float(value)
        if default is not None and type(value) is not type(default):
            raise Refusal(f"{key}={value}: give a value like its default, {default!r}.")
        settings[key] = value
    return settings


def _learner_defaults(learner: type[Learner], defaults: Settings, settings: Settings, build: Build) -> Settings:
    """Return the learner's defaults for the trainer's keys. It is asked twice, since one may follow another."""
    first = learner.defaults(build(defaults | settings))
    return learner.defaults(build(defaults | first | settings))


def _with_dependent_defaults(settings: Settings, family: Family) -> Settings:
    """Add the defaults that follow from other settings: the queries, the task, and the model's own."""
    kind, data = kind_of(family.config.episode), family.config.data
    task = kind.default_task(data.name, tasks_of(data.name, data.encoding))
    settings = {"episode.query": kind.default_query, "data.task": task} | settings
    settings = family.model_defaults(settings) | settings
    if settings.get("model.encoder"):
        settings.setdefault("model.max_tokens", ENCODER_MAX_TOKENS)
    return settings
