"""Each configuration is checked before anything runs, and what it needs is fetched and fingerprinted.

Torch is imported only to try out what the user brought: an encoder, a model or a learner.
"""

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot import caption, check_encoder, costs, literature, user_code
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import prepare, vectors
from sweeper.fewshot.defaults import chosen_learner, complete
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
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
        uses_gpu=family_of(config).uses_gpu,
        notes=resolved.notes,
        caption=[
            caption.task(config, settings, context),
            *caption.training(config, settings, context),
            *resolved.caption,
        ],
        published=literature.published(settings),
        ranges=learner.ranges(config) if has_learner else {},
        reports=settings.get("train.epochs", 0),
        curve_is_score=not has_learner or learner.adapts == learner.selects_adapted(config),
    )


def as_pretrained(encoder: str, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the checked settings with which an encoder labels texts: by default by prototypes, and untrained."""
    settings = settings or {}
    given = {"model.encoder": encoder, "episode.kind": "classify", **settings}
    config = complete(given, Context())
    learner = chosen_learner(config)
    if family_of(config).takes_learner and not learner.adapts:
        given.setdefault("model.train_layers", 0)
    if family_of(config).takes_learner and "unbiased" in learner.settings:
        given.setdefault("learner.unbiased", True)
    config = complete(given, Context())
    reasons = unused(config, given)
    for key in (*settings, "model.encoder"):
        if key in reasons:
            raise Refusal(f"{key} has no effect: {reasons[key]}.")
    _refuse_impossible(config, {key: value for key, value in config.flat().items() if key not in reasons})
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


def _prepare_data(config: Config, given: dict[str, Any], context: Context, resolved: Resolved) -> None:
    """Read and split the data, and fetch the word vectors, so that trials are given finished files."""
    if kind_of(config.episode).has_training_classes:
        data = prepare.prepare(config.data, config.episode, *_largest_episode(config, context))
    else:
        data = prepare.prepare_classification(config.data, config.episode, chosen="episode.shots" in given)
        resolved.params["episode.shots"] = data.shots
        if data.cross_validates:
            resolved.fingerprint["folds"] = "dealt in turn"
    data = prepare.with_names(data, config.data, resolved.params.get("model.label_names"))
    resolved.files["data"] = data.path
    for key in ("data.test", "model.label_names"):  # what these files say is in the corpus
        if isinstance(resolved.params.get(key), str):
            resolved.files[key] = data.path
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
