"""Which settings have any effect on a configuration."""

from collections.abc import Mapping
from typing import Any

from sweeper.errors import nearest
from sweeper.fewshot.config import Config
from sweeper.fewshot.defaults import chosen_learner, entries
from sweeper.trial import Context

ADAPTATION = ("lr", "steps", "optimizer", "adapt")


def unused(config: Config, given: Mapping[str, Any], context: Context) -> dict[str, str]:
    """The settings that have none, each with the reason."""
    reasons: dict[str, str] = {}
    keys = config.flat()

    def drop(when: bool, reason: str, *names: str) -> None:
        if when:
            for key in keys:
                if any(key == name or (name.endswith(".") and key.startswith(name)) for name in names):
                    reasons.setdefault(key, reason)

    model, family, learner, kind = config.model, config.model.family, chosen_learner(config), config.episode.kind
    called, learns = f"model={model.name}", f"learner={config.learner}"
    baseline = family in ("frozen", "tfidf")
    selecting, testing = ([f"{stage}.{field}" for field in ADAPTATION] for stage in ("select", "eval"))
    inner = ("train.inner_lr", "train.inner_steps")
    drop(baseline, f"{called} is not trained", "learner", "learner.", "train.", "select.", "precision", *testing)
    drop(
        family == "matching",
        f"{called} has no learner that adapts it",
        "learner",
        "learner.",
        *inner,
        *selecting,
        *testing,
    )
    for name in config.own.keys() - learner.settings.keys() - {"source"}:
        hint = nearest(f"learner.{name}", (f"learner.{known}" for known in learner.settings))
        drop(True, f"{learns} has no such setting{f' ({hint})' * bool(hint)}", f"learner.{name}")
    training = [key for key in keys if key.startswith("train.") and key != "train.epochs"]
    drop(kind == "classify", "episode.kind=classify has no classes to train on beforehand; eval.lr and eval.steps "
         "say how a model adapts to the examples", "train.", "select.", "model.dropout")  # fmt: skip
    drop(kind == "classify", "episode.kind=classify scores every test text, among all classes", "episode.ways",
         "episode.query", "eval.tasks", "eval.batches", "eval.adapt")  # fmt: skip
    drop(family == "encoder" and not model.train_layers, "no layer of the encoder trains", "train.")
    drop(not config.train.epochs, "nothing is trained", *training, *selecting, "select.tasks", "model.dropout")
    drop(not learner.inner_loop, f"{learns} has no inner loop", *inner)
    drop(not learner.selects_adapted(config), f"{learns} does not adapt while it trains", *selecting)
    drop(not learner.adapts, f"{learns} does not adapt", *testing)

    drop(
        family not in ("transformer", "encoder", "frozen"),
        f"{called} is not a trained transformer",
        "model.layers",
        "model.heads",
    )
    drop(family == "frozen" and context.format == 1, "a spec of format 1 leaves model=frozen whole; set format=2",
         "model.layers", "model.heads")  # fmt: skip
    drop(family == "frozen", "it was not set", *({"model.layers", "model.heads"} - given.keys()))
    drop(family != "encoder", f"{called} is not model=encoder", "model.train_layers")
    drop(family in ("classical", "tfidf"), f"{called} has no hub encoder", "model.encoder", "model.revision")
    drop(family not in ("classical", "matching"), f"{called} has no word vectors", "model.vectors", "model.train_words")
    drop(model.encoder is not None and family == "matching", "model.encoder takes the place of word vectors",
         "model.vectors", "model.train_words", "model.pooling")  # fmt: skip
    drop(model.encoder is None, "model.encoder is not set", "model.revision")
    drop(family not in ("classical", "transformer", "encoder"), f"{called} has no dropout", "model.dropout")
    drop(
        family != "matching",
        f"{called} is not a matching network",
        "model.metric",
        "model.fce",
        "model.steps",
        "model.scale",
    )
    drop(family not in ("matching", "encoder"), f"{called} is not a matching network or model=encoder",
         "model.pooling", "model.normalize", "model.temperature")  # fmt: skip
    drop(not model.fce, "model.fce=false has no processing steps", "model.steps")
    drop(family == "matching" and model.metric == "cosine", "the cosine metric normalises anyway", "model.normalize")
    drop(not baseline, f"{called} is not a training-free baseline, or has a learner", "model.head", "model.ridge")
    drop(model.head != "ridge", "it needs model.head=ridge", "model.ridge")

    one_class = kind == "one_class"
    drop(not one_class, f"{called} runs N-way episodes; see episode.shots", "episode.support", "episode.draw")
    drop(one_class, f"{called} runs one-class episodes; see episode.support", "episode.ways", "episode.shots")
    data = config.data.name
    drop(data != "acd", "only data=acd has two pools", "data.reference", "data.train_pool")
    drop(not one_class, "N-way episodes have no reference", "data.reference")
    drop(data in entries("data"), f"data={data} has no columns", "data.text", "data.label", "data.separator")
    drop(data in entries("data") and not config.data.test, f"data={data} is not a file of yours", "data.encoding")
    drop(data in ("huffpost", "acd") and kind != "classify", f"data={data} comes with its splits", "data.split_seed")
    drop(kind != "classify", "it needs episode.kind=classify", "data.test")
    named = ("data.test_classes", "data.val_classes")
    drop(kind == "classify", "episode.kind=classify trains and tests on the same classes", *named)
    drop(config.data.task == "missing_word", "missing words are split so that they share no sentence", *named)
    return reasons
