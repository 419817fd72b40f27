"""Each configuration is checked before anything runs, and what it needs is fetched and fingerprinted.

Torch is imported only to try out what the user brought: an encoder, a model or a learner.
"""

import functools
import itertools
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot import check_encoder, costs, literature, user_code
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import prepare, vectors
from sweeper.fewshot.defaults import chosen_learner, complete
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.families.base import TRAINED_PART
from sweeper.fewshot.resolved import Resolved
from sweeper.fewshot.unused import unused
from sweeper.trial import Checked, Context, Params

MAX_EPISODES = 2_000_000


def check(params: Params, context: Context) -> Checked:
    """Resolve one cell's settings, refuse what cannot run, and return what the sweep needs to know of the cell."""
    given = dict(params)  # in a plain dict, `model` is a name and never the group of `model.*`
    config = complete(given, context)
    reasons = unused(config, given)
    resolved = Resolved({key: value for key, value in config.flat().items() if key not in reasons})
    has_encoder = bool(resolved.params.get("model.encoder"))

    _refuse_impossible(config, resolved.params)
    if has_encoder:
        check_encoder.resolve_shape(config, context, resolved)
    _prepare_data(config, given, context, resolved)
    if has_encoder:  # this comes last, since it may be a long download
        check_encoder.fetch_and_try(config, given, resolved)
    _key_own_code(config, resolved)
    settings = {key: value for key, value in resolved.params.items() if value is not None or key in given}

    learner = chosen_learner(config)
    has_learner = "learner" in settings
    return Checked(
        params=settings,
        fit=_training_settings(config, settings),
        files=resolved.files,
        fingerprint=resolved.fingerprint,
        unused=reasons,
        conditions={"episode.kind": config.episode.kind, "data.task": config.data.task},
        cost=costs.relative_time(config, settings) * resolved.work_left,
        work_left=resolved.work_left,
        memory_gb=costs.memory_gb(config, resolved),
        notes=resolved.notes,
        caption=[*_what_is_trained(config, settings, context), *resolved.caption],
        published=literature.published(settings),
        ranges=learner.ranges(config) if has_learner else {},
        reports=settings.get("train.epochs", 0),
        curve_is_score=not has_learner or learner.adapts == learner.selects_adapted(config),
    )


def as_pretrained(encoder: str) -> dict[str, Any]:
    """Return the checked settings with which an encoder labels texts by prototypes, without any training."""
    given = {"model.encoder": encoder, "model.train_layers": 0, "episode.kind": "classify", "learner.unbiased": True}
    config = complete(given, Context())
    resolved = Resolved(config.flat())
    check_encoder.resolve_shape(config, Context(), resolved)
    check_encoder.fetch_and_try(config, given, resolved)
    return resolved.params | {key: str(path) for key, path in resolved.files.items()}


def _refuse_impossible(config: Config, settings: dict[str, Any]) -> None:
    """Refuse too many episodes, a learner that does not suit the episodes, and what the family cannot run."""
    for stage in ("train", "select", "eval"):
        if settings.get(f"{stage}.tasks", 0) * settings.get(f"{stage}.batches", 0) > MAX_EPISODES:
            raise Refusal(f"{stage}.tasks × {stage}.batches must be at most {MAX_EPISODES:,} episodes.")
    if (settings.get("train.shared_tasks") or 0) > MAX_EPISODES:
        raise Refusal(f"train.shared_tasks must be at most {MAX_EPISODES:,} episodes.")
    reason = chosen_learner(config).unsuited.get(config.episode.kind)
    if reason and "learner" in settings:
        raise Refusal(f"learner={config.learner} does not suit episode.kind={config.episode.kind}: {reason}.")
    family_of(config).check()


def _training_settings(config: Config, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that training depends on. Cells that agree on them share one training."""
    training = {key: value for key, value in settings.items() if not key.startswith("eval.")}
    if "learner" in training and "learner.source" not in training:
        training["learner"] = chosen_learner(config).trains_as(config)
    return training


def _what_is_trained(config: Config, settings: dict[str, Any], context: Context) -> list[str]:
    """Return the caption's sentences on a model that is not trained, or not as a whole."""
    if "learner" not in settings or not kind_of(config.episode).has_training_classes:
        return []
    if not config.train.epochs:
        return _not_trained(config, context)
    sentences = []
    if part := family_of(config).trained_part():
        where = [f"{key}={settings[key]}" for key in TRAINED_PART if key in context.axes and key in settings]
        subject = f"model={config.model.name}"
        if where:
            subject += f" at {', '.join(where)}"
        sentences.append(f"Of {subject}, training changes only {part}.")
    if config.train.shared_tasks and "train.shared_tasks" not in context.axes:
        sentences.append(
            f"All seeds train on the same {config.train.shared_tasks:,} tasks and share their validation tasks; each "
            "has test tasks of its own."
        )
    return sentences


def _not_trained(config: Config, context: Context) -> list[str]:
    """Return the caption's sentences on an untrained model and the learner that reads it out."""
    model, family = config.model, family_of(config)
    sentence = f"model={model.name}"
    if family.is_sentence_encoder and not Path(str(model.encoder)).exists():
        sentence += f" ({model.encoder})"
    sentence += " is not trained"
    cause = "train.epochs" if family.can_train else "model.train_layers"
    if cause in context.axes:
        sentence += f" at {cause}=0"
    sentences = [f"{sentence}."]
    if summary := vars(chosen_learner(config)).get("summary"):  # an inherited summary would describe another learner
        sentences.append(f"learner={config.learner}: {summary}.")
    return sentences


def _prepare_data(config: Config, given: dict[str, Any], context: Context, resolved: Resolved) -> None:
    """Read and split the data, and fetch the word vectors, so that trials are given finished files."""
    if kind_of(config.episode).has_training_classes:
        data = prepare.prepare(config.data, config.episode, *_largest_episode(config, context))
    else:
        data = prepare.prepare_classification(config.data, config.episode.shots, chosen="episode.shots" in given)
        resolved.params["episode.shots"] = data.shots
        if config.data.test:
            resolved.files["data.test"] = data.path
    resolved.files["data"] = data.path
    resolved.notes += data.notes

    if resolved.params.get("model.vectors", "scratch") != "scratch":
        resolved.files["model.vectors"] = vectors.prepare(config.model.vectors)
        resolved.notes += vectors.coverage_warning(resolved.files["model.vectors"], data.path)
    if resolved.params.get("episode.draw") == "paper":
        resolved.notes.append(
            "episode.draw=paper leaks: the support set's minority label beats chance without reading a word. "
            "test/floor is that score."
        )


def _largest_episode(config: Config, context: Context) -> tuple[int, int]:
    """Return the most examples of a class, and the most classes, that any cell's episodes take.

    The data is split for those, so that all cells get the same splits.
    """
    own = {f"episode.{name}": value for name, value in vars(config.episode).items()}
    axes = [name for name in own if name in context.axes and name != "episode.kind"]
    kinds = [kind_of(config.episode)]
    query_is_default = config.episode.query == kinds[0].default_query
    for values in itertools.product(*(context.axes[name] for name in axes)):
        settings = own | dict(zip(axes, values))
        if query_is_default and "episode.query" not in axes:
            settings["episode.query"] = kind_of(Config.of(settings).episode).default_query
        kinds.append(kind_of(Config.of(settings).episode))
    return max(kind.per_class for kind in kinds), max(kind.classes for kind in kinds)


def _key_own_code(config: Config, resolved: Resolved) -> None:
    """Key a user's model and learner by their files, and by the other modules of the user's that they import."""
    for key in ("model.source", "learner.source"):
        if source := resolved.params.get(key):
            resolved.files[key] = Path(source)
            _, *imported = user_code.files(Path(source)).values()
            if imported:
                resolved.fingerprint[key] = sorted(storage.bytes_digest(code) for code in imported)
    if not config.model.source:
        return
    resolved.params["model"] = config.model.code
    located = resolved.params | {key: str(path) for key, path in resolved.files.items()}
    model_settings = tuple((key, value) for key, value in located.items() if key.partition(".")[0] == "model")
    if _has_untrained_state(model_settings, tuple(user_code.files(Path(config.model.source)).values())):
        resolved.fingerprint["buffers"] = "kept"  # the result depends on buffers going from training to testing


@functools.cache
def _has_untrained_state(settings: tuple[tuple[str, Any], ...], _code: tuple[bytes, ...]) -> bool:
    """Return whether a user's model has buffers. The answer is cached by its settings and its code."""
    from sweeper.fewshot.trainer import has_untrained_state

    return has_untrained_state(Config.of(dict(settings)))
