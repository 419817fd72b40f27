"""Check one configuration before anything runs, and fetch and fingerprint what it needs. No torch here."""

import itertools
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot import literature
from sweeper.fewshot.config import Config, EpisodeConfig
from sweeper.fewshot.data import hub, prepare, vectors
from sweeper.fewshot.defaults import META_LEARNERS, complete, unused
from sweeper.trial import Checked, Context, Params

MAX_EPISODES = 2_000_000
PROCESS_GB = 0.7


def check(given: Params, context: Context) -> Checked:
    params = dict(given)  # here `model` is a name, never the group of `model.*`
    config = complete(params, context)
    reasons = unused(config)
    resolved = {key: value for key, value in config.flat().items() if key not in reasons}
    for stage in ("train", "select", "eval"):
        if resolved.get(f"{stage}.tasks", 0) * resolved.get(f"{stage}.batches", 0) > MAX_EPISODES:
            raise Refusal(f"{stage}.tasks × {stage}.batches must be at most {MAX_EPISODES:,} episodes.")
    model, files, notes, weights = config.model, {}, [], 0.0
    if model.source:
        files["model.source"] = Path(model.source)
        resolved["model"] = model.code
    if resolved.get("model.encoder"):
        encoder = hub.describe(resolved["model.encoder"], model.revision)
        resolved["model.revision"] = encoder.revision
        if encoder.revision is None:
            files["model.encoder"] = encoder.folder
        if model.max_tokens > encoder.positions - 4:
            resolved["model.max_tokens"] = encoder.positions - 4
        if model.family == "transformer":
            resolved |= encoder.resize(model.layers, model.heads)
            if resolved["model.heads"] != encoder.heads:
                notes.append(
                    f"model.heads re-splits the pretrained weights; no head is removed, and only {encoder.heads} "
                    "heads is what was pretrained."
                )
        weights = encoder.weights(resolved.get("model.layers", encoder.layers))
        notes.append("Pretrained encoders may have seen these texts.")

    data = prepare.prepare(config.data, config.episode, *_largest_episode(config, context))
    files["data"] = data.path
    notes += data.notes
    if resolved.get("model.vectors", "scratch") != "scratch":
        files["model.vectors"] = vectors.prepare(model.vectors)
        notes += vectors.coverage_warning(files["model.vectors"], data.path)
    elif model.family == "classical":
        raise Refusal(
            f"model.vectors=scratch is for matching networks; model={model.name} needs glove, a file or a hub model."
        )
    if resolved.get("episode.draw") == "paper":
        notes.append(
            "episode.draw=paper leaks: the support set's minority label beats chance without reading a word. "
            "test/floor is that score."
        )
    if resolved.get("model.encoder"):
        hub.download(resolved["model.encoder"], encoder.revision)
    resolved = {key: value for key, value in resolved.items() if value is not None or key in params}

    # Weights, gradients, Adam's two moments and the best epoch; second order holds more copies at once.
    copies = 1 if model.family != "transformer" else 13 if config.learner == "maml" else 9
    return Checked(
        params=resolved,
        fit=_fit_params(resolved),
        files=files,
        unused=reasons,
        conditions={"episode.kind": config.episode.kind, "data.task": config.data.task},
        cost=_cost(config, resolved),
        memory_gb=PROCESS_GB + (4 * weights * copies + 6 * sum(f.stat().st_size for f in files.values())) / 1e9,
        notes=notes,
        published=literature.published(resolved),
    )


def _largest_episode(config: Config, context: Context) -> tuple[int, int]:
    """Examples a class, and classes, that the sweep's largest episode takes: all cells then get the same splits."""
    names = [name for name in EpisodeConfig.model_fields if f"episode.{name}" in context.axes and name != "kind"]
    episodes = [config.episode]
    for values in itertools.product(*(context.axes[f"episode.{name}"] for name in names)):
        changed = {f"episode.{name}": value for name, value in zip(names, values)}
        if config.episode.kind == "nway" and config.episode.query == config.episode.ways:
            changed.setdefault("episode.query", changed.get("episode.ways", config.episode.ways))
        episodes.append(Config.of({f"episode.{k}": v for k, v in config.episode} | changed).episode)
    return max(episode.per_class for episode in episodes), max(episode.classes for episode in episodes)


def _fit_params(resolved: dict[str, Any]) -> dict[str, Any]:
    fit = {key: value for key, value in resolved.items() if not key.startswith("eval.")}
    if fit.get("learner") == "finetune":
        fit["learner"] = "naive"
    return fit


def _cost(config: Config, resolved: dict[str, Any]) -> float:
    """In rough units of one classical task's forward pass."""
    size = {"transformer": 150.0 * resolved.get("model.layers", 1), "frozen": 10.0}.get(config.model.family, 1.0)
    passes = 3 * (1 + 3 * config.train.inner_steps) if resolved.get("learner") in META_LEARNERS else 6
    training = config.train.tasks * config.train.batches * min(config.train.epochs, 10) if "train.lr" in resolved else 0
    testing = config.eval.tasks * config.eval.batches * (1 + 3 * resolved.get("eval.steps", 0))
    return float(size * (passes * training + testing) * config.episode.texts / 20)
