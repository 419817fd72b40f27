"""Check one configuration before anything runs, and fetch and fingerprint what it needs.

Torch is imported only to try out what the user brought: an encoder, a model or a learner.
"""

import functools
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot import literature, user_code
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import hub, prepare, sentence_modules, vectors
from sweeper.fewshot.defaults import chosen_learner, complete
from sweeper.fewshot.models.blocks import remembered
from sweeper.fewshot.unused import unused
from sweeper.trial import Checked, Context, Params

MAX_EPISODES = 2_000_000
PROCESS_GB = 0.7
READ_FROM_CACHE = 0.05  # of the time that computing an untrained transformer's features takes


@dataclass
class _Found:
    """What the checks add to, one after another."""

    params: dict[str, Any]
    files: dict[str, Path] = field(default_factory=dict)
    fingerprint: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    caption: list[str] = field(default_factory=list)
    weights: float = 0.0
    work_left: float = 1.0


def check(given: Params, context: Context) -> Checked:
    params = dict(given)  # here `model` is a name, never the group of `model.*`
    config = complete(params, context)
    reasons, learner = unused(config, params, context), chosen_learner(config)
    found = _Found({key: value for key, value in config.flat().items() if key not in reasons})
    resolved = found.params
    for stage in ("train", "select", "eval"):
        if resolved.get(f"{stage}.tasks", 0) * resolved.get(f"{stage}.batches", 0) > MAX_EPISODES:
            raise Refusal(f"{stage}.tasks × {stage}.batches must be at most {MAX_EPISODES:,} episodes.")
    if "learner" in resolved and (reason := learner.unsuited.get(config.episode.kind)):
        raise Refusal(f"learner={config.learner} does not suit episode.kind={config.episode.kind}: {reason}.")
    if config.model.family == "matching" and config.model.pooling not in ("sum", "mean", "max"):
        raise Refusal(f"model.pooling={config.model.pooling}: a matching network pools by sum, mean or max.")
    if resolved.get("model.encoder"):
        _encoder_shape(config, context, found)
    _data(config, params, context, found)
    if resolved.get("model.encoder"):  # last, since it may be a long download
        _encoder_files(config, params, found)
    _own_code(config, found)
    if "learner" in resolved and not config.train.epochs and config.episode.kind != "classify":
        found.caption[:0] = _untrained(config, context)
    resolved = {key: value for key, value in resolved.items() if value is not None or key in params}

    fit = {key: value for key, value in resolved.items() if not key.startswith("eval.")}
    if "learner" in fit and "learner.source" not in fit:
        fit["learner"] = learner.trains_as(config)
    copies = learner.copies if config.model.family == "transformer" and (config.train.epochs or learner.adapts) else 1
    return Checked(
        params=resolved,
        fit=fit,
        files=found.files,
        fingerprint=found.fingerprint,
        unused=reasons,
        conditions={"episode.kind": config.episode.kind, "data.task": config.data.task},
        cost=_cost(config, resolved) * found.work_left,
        work_left=found.work_left,
        memory_gb=PROCESS_GB
        + (4 * found.weights * copies + 6 * sum(f.stat().st_size for f in found.files.values())) / 1e9,
        notes=found.notes,
        caption=found.caption,
        published=literature.published(resolved),
        ranges=learner.ranges(config) if "learner" in resolved else {},
        reports=resolved.get("train.epochs", 0),
        curve_is_score=learner.adapts == learner.selects_adapted(config) or "learner" not in resolved,
    )


def as_pretrained(encoder: str) -> dict[str, Any]:
    """The checked settings with which an encoder labels texts by prototypes, without any training."""
    given = {"model.encoder": encoder, "model.train_layers": 0, "episode.kind": "classify", "learner.unbiased": True}
    config = complete(given, Context())
    found = _Found(config.flat())
    _encoder_shape(config, Context(), found)
    _encoder_files(config, given, found)
    return found.params | {key: str(path) for key, path in found.files.items()}


def _untrained(config: Config, context: Context) -> list[str]:
    cause = "train.epochs" if config.model.train_layers else "model.train_layers"
    which = f" ({config.model.encoder})" * (
        config.model.family == "encoder" and not Path(str(config.model.encoder)).exists()
    )
    said = [f"model={config.model.name}{which} is not trained{f' at {cause}=0' * (cause in context.axes)}."]
    if summary := vars(chosen_learner(config)).get("summary"):
        said.append(f"learner={config.learner}: {summary}.")
    return said


def _encoder_shape(config: Config, context: Context, found: _Found) -> None:
    model, resolved = config.model, found.params
    encoder = hub.describe(resolved["model.encoder"], model.revision)
    resolved["model.revision"] = encoder.revision
    if encoder.revision is None:
        found.files["model.encoder"] = encoder.folder
    if model.max_tokens > encoder.positions - 4:
        resolved["model.max_tokens"] = encoder.positions - 4
    shape = encoder.resize(resolved.get("model.layers"), resolved.get("model.heads"))
    resolved |= {key: value for key, value in shape.items() if key in resolved}
    if shape["model.heads"] != encoder.heads:
        found.caption.append(
            f"model.heads re-splits the pretrained weights; no head is removed, and only {encoder.heads} heads is "
            "what was pretrained."
        )
    if shape["model.layers"] < encoder.layers and "model.layers" not in context.axes:
        found.caption.append(f"model={model.name} keeps {shape['model.layers']} of its {encoder.layers} layers.")
    deeper = any(isinstance(n, int) and n > shape["model.layers"] for n in context.axes.get("model.layers", ()))
    as_it_is = not (config.train.epochs or chosen_learner(config).adapts or model.source)
    if deeper and as_it_is and model.family == "transformer" and encoder.kind in hub.PACKED:
        found.work_left = READ_FROM_CACHE
    found.weights = encoder.weights(shape["model.layers"])
    if "model.train_layers" in resolved:
        if model.train_layers > max(encoder.layers, Config().model.train_layers):
            raise Refusal(f"model.train_layers={model.train_layers}, but {encoder.name} has {encoder.layers} layers.")
        resolved["model.train_layers"] = min(model.train_layers, shape["model.layers"])
        trained = encoder.weights(resolved["model.train_layers"]) - encoder.weights(0)
        found.weights += chosen_learner(config).copies * trained
    found.caption.append("Pretrained encoders may have seen these texts.")


def _encoder_files(config: Config, given: dict[str, Any], found: _Found) -> None:
    resolved = found.params
    name, revision = resolved["model.encoder"], resolved["model.revision"]
    folder = hub.download(name, revision)
    if config.model.family == "encoder":
        modules = sentence_modules.read(name, revision)
        own = {"model.pooling": modules.pooling, "model.normalize": modules.normalize}
        resolved |= {key: value for key, value in own.items() if key not in given}
        if modules.dense and resolved["model.pooling"].count("+") != modules.pooling.count("+"):
            raise Refusal(f"model.pooling={resolved['model.pooling']} does not fit the dense layer of {name}.")
    if "model.encoder" in given:  # the models' own encoders are known to be whole
        model = Config.of(resolved).model
        masked, cut = model.code.endswith(":Prompt"), bool(resolved.get("model.train_layers"))
        key = storage.digest([2, hub.identity(folder, revision), model.layers, masked, cut])

        def try_out() -> dict[str, bool]:
            from sweeper.fewshot.models.probe import probe

            return probe(model, masked, cut)

        facts = remembered(storage.cache_dir() / "checked" / key, try_out)
        if facts["lacks_pooler"] and model.family == "transformer":
            found.notes.append(f"The encoder of model={model.name} comes without a pooler, which starts at random.")


def _data(config: Config, given: dict[str, Any], context: Context, found: _Found) -> None:
    resolved, model, episode = found.params, config.model, config.episode
    if episode.kind == "classify":
        data = prepare.for_classifying(config.data, episode.shots, chosen="episode.shots" in given)
        resolved["episode.shots"] = data.shots
        if config.data.test:
            found.files["data.test"] = data.path
    else:
        data = prepare.prepare(config.data, episode, *_largest_episode(config, context))
    found.files["data"] = data.path
    found.notes += data.notes
    if resolved.get("model.vectors", "scratch") != "scratch":
        found.files["model.vectors"] = vectors.prepare(model.vectors)
        found.notes += vectors.coverage_warning(found.files["model.vectors"], data.path)
    elif model.family == "classical":
        raise Refusal(
            f"model.vectors=scratch is for matching networks; model={model.name} needs glove, a file or a hub model."
        )
    if resolved.get("episode.draw") == "paper":
        found.notes.append(
            "episode.draw=paper leaks: the support set's minority label beats chance without reading a word. "
            "test/floor is that score."
        )


def _own_code(config: Config, found: _Found) -> None:
    for key in ("model.source", "learner.source"):
        if source := found.params.get(key):
            found.files[key] = Path(source)
            _, *helpers = user_code.files(Path(source)).values()
            if helpers:
                found.fingerprint[key] = sorted(map(storage.bytes_digest, helpers))
    if config.model.source:
        found.params["model"] = config.model.code
        located = tuple({**found.params, **{key: str(path) for key, path in found.files.items()}}.items())
        model = tuple((key, value) for key, value in located if key.partition(".")[0] == "model")
        # Stored results of such a model may be from a release that lost this state between training and testing.
        if _has_untrained_state(model, tuple(user_code.files(Path(config.model.source)).values())):
            found.fingerprint["buffers"] = "kept"


@functools.cache
def _has_untrained_state(settings: tuple[tuple[str, Any], ...], _code: tuple[bytes, ...]) -> bool:
    from sweeper.fewshot.trainer import has_untrained_state

    return has_untrained_state(Config.of(dict(settings)))


def _largest_episode(config: Config, context: Context) -> tuple[int, int]:
    """Examples a class, and classes, that the sweep's largest episode takes: all cells then get the same splits."""
    own = {f"episode.{name}": value for name, value in vars(config.episode).items()}
    names = [name for name in own if name in context.axes and name != "episode.kind"]
    episodes = [config.episode]
    for values in itertools.product(*(context.axes[name] for name in names)):
        changed = dict(zip(names, values))
        if config.episode.kind == "nway" and config.episode.query == config.episode.ways:
            changed.setdefault("episode.query", changed.get("episode.ways", config.episode.ways))
        episodes.append(Config.of(own | changed).episode)
    return max(episode.per_class for episode in episodes), max(episode.classes for episode in episodes)


def _cost(config: Config, resolved: dict[str, Any]) -> float:
    """In rough units of one classical task's forward pass."""
    size = {
        "transformer": 150.0 * resolved.get("model.layers", 1),
        "encoder": 10.0 + 20.0 * resolved.get("model.train_layers", 0),
        "frozen": 10.0,
    }.get(config.model.family, 1.0)
    passes = 3 * (1 + 3 * config.train.inner_steps) if "train.inner_steps" in resolved else 6
    training = config.train.tasks * config.train.batches * min(config.train.epochs, 10) if "train.lr" in resolved else 0
    testing = resolved.get("eval.tasks", 1) * resolved.get("eval.batches", 1) * (1 + 3 * resolved.get("eval.steps", 0))
    return float(size * (passes * training + testing) * config.episode.texts / 20)
