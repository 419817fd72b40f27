"""Settings that have no effect on a configuration are left out of its key, and refused where a user sets them."""

import itertools
from collections.abc import Mapping
from typing import Any

from sweeper.errors import nearest
from sweeper.fewshot.config import Config
from sweeper.fewshot.defaults import chosen_learner, entries
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.families.base import EVAL_ADAPTATION, INNER_LOOP, SELECT_ADAPTATION, Unused


def unused(config: Config, given: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings that have no effect, each with the first reason that applies to it."""
    keys = list(config.flat())
    groups = itertools.chain(
        family_of(config).unused(given),
        kind_of(config.episode).unused(config.model.name),
        _unused_in_training(config, keys),
        _unused_by_learner(config),
        _unused_by_data(config),
    )
    reasons: dict[str, str] = {}
    for names, reason in groups:
        sections = tuple(name for name in names if name.endswith("."))
        for key in keys:
            if key in names or key.startswith(sections):
                reasons.setdefault(key, reason)
    if config.model.encoder is None:
        reasons.setdefault("model.revision", "model.encoder is not set")
    return reasons


def _unused_in_training(config: Config, keys: list[str]) -> Unused:
    """Yield the settings of training, if there is none."""
    if not config.train.epochs:
        training = [key for key in keys if key.startswith("train.") and key != "train.epochs"]
        yield (*training, *SELECT_ADAPTATION, "select.tasks", "model.dropout"), "nothing is trained"


def _unused_by_learner(config: Config) -> Unused:
    """Yield the settings that the chosen learner does not read."""
    learner, called = chosen_learner(config), f"learner={config.learner}"
    known = [f"learner.{name}" for name in learner.settings]
    for name in config.own.keys() - learner.settings.keys() - {"source"}:
        reason = f"{called} has no such setting"
        if hint := nearest(f"learner.{name}", known):
            reason += f" ({hint})"
        yield (f"learner.{name}",), reason
    if not learner.inner_loop:
        yield INNER_LOOP, f"{called} has no inner loop"
    if not learner.selects_adapted(config):
        yield SELECT_ADAPTATION, f"{called} does not adapt while it trains"
    if not learner.adapts:
        yield EVAL_ADAPTATION, f"{called} does not adapt"


def _unused_by_data(config: Config) -> Unused:
    """Yield the settings that the chosen data does not read."""
    data = config.data
    if data.name != "acd":
        yield ("data.reference", "data.train_pool"), "only data=acd has two pools"
    if data.name in entries("data"):
        yield ("data.text", "data.label", "data.separator", "data.alike_labels"), f"data={data.name} has no columns"
        if not data.test:
            yield ("data.encoding",), f"data={data.name} is not a file of yours"
    if data.name in ("huffpost", "acd") and kind_of(config.episode).has_training_classes:
        yield ("data.split_seed",), f"data={data.name} comes with its splits"
    if data.task == "missing_word":
        yield ("data.test_classes", "data.val_classes"), "missing words are split so that they share no sentence"
        yield ("model.label_names", "data.alike_labels"), "the classes are missing words, not labels"
