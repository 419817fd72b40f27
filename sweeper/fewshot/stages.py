"""The objective's first stage trains a model, and keeps the epoch that is best on validation."""

import functools
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sweeper.fewshot import ranks, scores
from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.fewshot.data import corpus as corpora
from sweeper.fewshot.data.corpus import Corpus
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes, draw
from sweeper.fewshot.families import family_of
from sweeper.fewshot.learners.base import Details
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Params, Stop, Trial

CHECKPOINT_SECONDS = 60.0
SHARED_SEED = 0
"""With `train.shared_tasks`, this seed draws every trial's training and validation tasks."""

State = dict[str, Any]
"""Training returns the best `epochs`, that epoch's `val` scores, and its `model`."""


class Measured(NamedTuple):
    """A split was scored with this result."""

    metrics: dict[str, float]
    episodes: Episodes
    right: np.ndarray  # [E, Q] whether each query was answered correctly
    details: Details


def configure(params: Mapping[str, Any]) -> Config:
    """Build the configuration from checked parameters, which leave out `train.epochs` where nothing can train."""
    return Config.of({"train.epochs": 0, **params})


@functools.lru_cache(maxsize=2)
def texts_of(corpus: Corpus) -> Texts:
    """Return a corpus's texts as one object for all trials of a process, since the models' caches go by it."""
    return Texts.of(corpus)


def devices(trial: Trial) -> list[str]:
    """Return the trial's GPUs, or the CPU."""
    if trial.gpus and torch.backends.mps.is_available():
        return ["mps"]
    return [f"cuda:{index}" for index in range(math.ceil(trial.gpus))] or ["cpu"]


def build(params: Mapping[str, Any], trial: Trial) -> tuple[Trainer, Corpus]:
    """Load the data, and build the trial's trainer on its first device."""
    config = configure(params)
    corpus = corpora.load(config.data.name)
    torch.set_num_threads(trial.threads)
    trainer = Trainer(config, texts_of(corpus), trial.seed, devices(trial)[0])
    trainer.model.notify = trial.warn
    return trainer, corpus


def measure(trainer: Trainer, corpus: Corpus, split: str, how: AdaptConfig, seed: int, inspected: int = 0) -> Measured:
    """Score a split's episodes by accuracy and F1, with details of the first `inspected` episodes."""
    if split == "val" and trainer.config.train.shared_tasks:
        seed = SHARED_SEED
    episodes = draw(corpus, trainer.config.episode, split, how.tasks * how.batches, seed)
    logits, details = trainer.scores(episodes, how, inspected)
    predicted = logits.argmax(-1)
    right = predicted == episodes.query_labels
    metrics = {
        f"{split}/acc": float(right.mean()),
        f"{split}/f1": scores.batch_f1(episodes.query_labels, predicted, how.tasks),
    }
    if np.isnan(logits).any() or not np.isfinite(logits.max(-1)).all():  # a diverged model must not pass as chance
        metrics = dict.fromkeys(metrics, math.nan)
    return Measured(metrics, episodes, right, details)


def selection_settings(trainer: Trainer) -> AdaptConfig:
    """Return how validation is scored after each epoch."""
    config = trainer.config
    if trainer.learner.selects_adapted(config):
        return config.select
    return replace(config.select, steps=0)


def training_episodes(corpus: Corpus, config: Config, seed: int, epoch: int) -> Episodes:
    """Return an epoch's episodes: new ones, or passes over the shared ones in an order that the seed chooses."""
    count, shared = config.train.tasks * config.train.batches, config.train.shared_tasks
    if not shared:
        return draw(corpus, config.episode, "train", count, seed, epoch)
    rng = np.random.default_rng([seed, epoch])
    order = np.concatenate([rng.permutation(shared) for _ in range(math.ceil(count / shared))])
    return draw(corpus, config.episode, "train", shared, SHARED_SEED)[order[:count]]


def fit_baseline(model: Baseline, corpus: Corpus) -> None:
    """Fit a baseline to the texts of the training classes."""
    model.fit([corpus.texts[text] for text in corpus.texts_in("train")])


def fit(params: Params, trial: Trial) -> State:
    """Train until validation stops improving, and return the best epoch."""
    config = configure(params)
    if not config.train.epochs and not family_of(config).is_baseline:
        return {"model": {"weights": {}}, "epochs": 0}  # the seed makes the same model again
    trainer, corpus = build(params, trial)
    if isinstance(trainer.model, Baseline):
        fit_baseline(trainer.model, corpus)
        return {"model": trainer.model.snapshot(), "epochs": 0}
    with ranks.distributed_step(trainer, texts_of(corpus), trial.seed, devices(trial)[: config.train.tasks]) as step:
        return _train(trainer, corpus, trial, step)


def _train(trainer: Trainer, corpus: Corpus, trial: Trial, step: Callable[[Episodes], torch.Tensor]) -> State:
    """Run epochs from the trial's checkpoint, if it has one, until patience ends, the loss diverges or it is paused."""
    config, watched = trainer.config, trainer.kind.selects_epoch_on
    epoch, best = _restore(trainer, trial)
    last_saved = time.monotonic()
    while epoch < config.train.epochs and epoch - best["epochs"] < config.train.patience:
        epoch += 1
        # Each epoch is seeded anew, so that resuming is exact.
        torch.manual_seed(int(np.random.SeedSequence([trial.seed, epoch]).generate_state(1)[0]))
        episodes = training_episodes(corpus, config, trial.seed, epoch)
        trainer.expect(episodes)
        loss = float(torch.stack([step(batch) for batch in episodes.batches(config.train.tasks)]).mean())
        val = measure(trainer, corpus, "val", selection_settings(trainer), trial.seed).metrics
        if not best["epochs"] or _nan_as_worst(val[watched]) > _nan_as_worst(best["val"][watched]):
            best = {"epochs": epoch, "val": val, "model": trainer.model.snapshot()}

        paused = _report(trial, epoch, {"train/loss": loss, **val})
        if not math.isfinite(loss):
            break
        if paused or time.monotonic() - last_saved >= CHECKPOINT_SECONDS:
            optimizer = trainer.optimizer.state_dict()
            trial.save({"epoch": epoch, "best": best, "model": trainer.model.snapshot(), "optimizer": optimizer})
            last_saved = time.monotonic()
        if paused:
            break
    return best


def _restore(trainer: Trainer, trial: Trial) -> tuple[int, State]:
    """Load the trial's checkpoint, if it has one. Return the epochs done so far, and the best of them."""
    saved = trial.restore()
    if not saved:
        return 0, {"epochs": 0}
    trainer.model.load(saved["model"])
    trainer.optimizer.load_state_dict(saved["optimizer"])
    return saved["epoch"], saved["best"]


def _report(trial: Trial, epoch: int, metrics: dict[str, float]) -> bool:
    """Report an epoch, and return whether the search pauses the trial here. It is then evaluated as it stands."""
    try:
        trial.report(epoch, metrics)
    except Stop:
        return True
    return False


def _nan_as_worst(score: float) -> float:
    """Return a score in a form that can be compared."""
    return -math.inf if math.isnan(score) else score
