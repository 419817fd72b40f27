"""The objective's two stages, and its estimate of how long they take."""

import functools
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sweeper.fewshot import ranks, scores
from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.fewshot.data import corpus as corpora
from sweeper.fewshot.data.corpus import Corpus
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import FOLDS, Episodes, draw
from sweeper.fewshot.learners.base import Details
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.cross_encoder import CrossEncoder
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Params, Stop, Trial

FEATURES = 600
CHECKPOINT_SECONDS = 60.0
TIMED_SECONDS = 0.5


@functools.lru_cache(maxsize=2)
def texts_of(corpus: Corpus) -> Texts:
    return Texts.of(corpus)


def configure(params: Mapping[str, Any]) -> Config:
    """From checked parameters, which leave out `train.epochs` where nothing can be trained."""
    return Config.of({"train.epochs": 0, **params})


def devices(trial: Trial) -> list[str]:
    return [f"cuda:{card}" for card in range(math.ceil(trial.gpus))] or ["cpu"]


def build(params: Mapping[str, Any], trial: Trial) -> tuple[Trainer, Corpus]:
    config = configure(params)
    corpus = corpora.load(config.data.name)
    torch.set_num_threads(trial.threads)
    trainer = Trainer(config, texts_of(corpus), trial.seed, devices(trial)[0])
    trainer.model.notify = trial.warn
    return trainer, corpus


def measure(
    trainer: Trainer, corpus: Corpus, split: str, how: AdaptConfig, seed: int, inspected: int = 0
) -> tuple[dict[str, float], Episodes, np.ndarray, Details]:
    """Accuracy and F1 on a split's episodes, with those episodes, which queries were right, and details."""
    episodes = draw(corpus, trainer.config.episode, split, how.tasks * how.batches, seed)
    found, details = trainer.scores(episodes, how, inspected)
    predicted = found.argmax(-1)
    right = predicted == episodes.query_labels
    values = {"acc": float(right.mean()), "f1": scores.batch_f1(episodes.query_labels, predicted, how.tasks)}
    finite = not np.isnan(found).any() and np.isfinite(found.max(-1)).all()  # a diverged model must not pass as chance
    return (
        {f"{split}/{name}": value if finite else math.nan for name, value in values.items()},
        episodes,
        right,
        details,
    )


def fit(params: Params, trial: Trial) -> dict[str, Any]:
    """Train until validation stops improving, and return the best epoch."""
    config = configure(params)
    if not config.train.epochs and config.model.family not in ("frozen", "tfidf"):
        return {"model": {"weights": {}}, "epochs": 0}  # the seed makes it again
    trainer, corpus = build(params, trial)
    model = trainer.model
    if isinstance(model, Baseline):
        model.fit([corpus.texts[text] for text in corpus.texts_in("train")])
        return {"model": model.snapshot(), "epochs": 0}
    with ranks.stepping(trainer, texts_of(corpus), trial.seed, devices(trial)[: config.train.tasks]) as step:
        return _train(trainer, corpus, trial, step)


def _train(trainer: Trainer, corpus: Corpus, trial: Trial, step: Callable[[Episodes], torch.Tensor]) -> dict[str, Any]:
    config, model = trainer.config, trainer.model
    watched = "val/f1" if config.episode.kind == "one_class" else "val/acc"
    epoch = 0
    best: dict[str, Any] = {"epochs": 0}
    if saved := trial.restore():
        epoch, best = saved["epoch"], saved["best"]
        model.load(saved["model"])
        trainer.optimizer.load_state_dict(saved["optimizer"])
        del saved
    last_saved = time.monotonic()
    while epoch < config.train.epochs and epoch - best["epochs"] < config.train.patience:
        epoch += 1
        # Seeded by the epoch, so that resuming is exact.
        torch.manual_seed(int(np.random.SeedSequence([trial.seed, epoch]).generate_state(1)[0]))
        episodes = draw(corpus, config.episode, "train", config.train.tasks * config.train.batches, trial.seed, epoch)
        model.expect(episodes.texts(config.episode.kind == "one_class"))
        loss = float(torch.stack([step(batch) for batch in episodes.batches(config.train.tasks)]).mean())
        val = measure(trainer, corpus, "val", _selecting(trainer), trial.seed)[0]
        if not best["epochs"] or _rank(val[watched]) > _rank(best["val"][watched]):
            best = {"epochs": epoch, "val": val, "model": model.snapshot()}
        paused = _reports(trial, epoch, {"train/loss": loss, **val})
        if not math.isfinite(loss):
            break
        if paused or time.monotonic() - last_saved >= CHECKPOINT_SECONDS:
            trial.save(
                {"epoch": epoch, "best": best, "model": model.snapshot(), "optimizer": trainer.optimizer.state_dict()}
            )
            last_saved = time.monotonic()
        if paused:
            break
    return best


def _reports(trial: Trial, epoch: int, metrics: dict[str, float]) -> bool:
    """Whether the search pauses the trial here. It is then evaluated as it stands, adaptation included."""
    try:
        trial.report(epoch, metrics)
    except Stop as stop:
        if not stop.paused:
            raise
        return True
    return False


def _rank(score: float) -> float:
    return -math.inf if math.isnan(score) else score


def _selecting(trainer: Trainer) -> AdaptConfig:
    config = trainer.config
    return config.select if trainer.learner.selects_adapted(config) else replace(config.select, steps=0)


def evaluate(params: Params, state: dict[str, Any], trial: Trial) -> dict[str, float]:
    trainer, corpus = build(params, trial)
    config = trainer.config
    trainer.model.load(state["model"])
    rescoring = _rescoring(params, trainer)
    metrics = measure(trainer, corpus, "val", rescoring, trial.seed)[0] if rescoring else dict(state["val"])
    if trial.role == "search":
        return metrics
    inspected = -(-FEATURES // config.episode.query) if config.episode.kind == "one_class" else 0
    inspected = inspected or int(config.model.family == "matching")
    test, episodes, right, details = measure(trainer, corpus, "test", config.eval, trial.seed, inspected)
    metrics |= test | {"parameters": trainer.model.size(), "epochs": state["epochs"]}
    _attach_scores(trial, corpus, episodes, right, config)
    if params.get("episode.draw") == "paper":
        metrics["test/floor"] = scores.minority_floor(episodes.support_labels, episodes.query_labels)
    if "features" in details:
        metrics |= _attach_features(trial, episodes, details)
    if "attention" in details:
        first = {name: value[0] for name, value in details.items()}
        for part in ("support", "query"):
            first[f"{part}_texts"] = [corpus.texts[text] for text in getattr(episodes, part)[0]]
            first[f"{part}_labels"] = getattr(episodes, f"{part}_labels")[0]
        trial.attach("episode", first | {"classes": [corpus.classes[c] for c in episodes.classes[0]]})
    return metrics


def _rescoring(params: Params, trainer: Trainer) -> AdaptConfig | None:
    """How to score validation again, where choosing the epoch did not score it the way the test will be."""
    config, learner = trainer.config, trainer.learner
    if "select.batches" not in params:
        return config.eval
    how = replace(config.eval, batches=config.select.batches)
    same = config.train.epochs and how == config.select and learner.adapts == learner.selects_adapted(config)
    return None if same else how


def _attach_scores(trial: Trial, corpus: Corpus, episodes: Episodes, right: np.ndarray, config: Config) -> None:
    trial.attach("episode_accuracy", right.mean(1, dtype=np.float32))
    asked = np.ones_like(episodes.query_labels) if config.episode.kind == "one_class" else episodes.query_labels
    classes = np.take_along_axis(episodes.classes, asked, 1).ravel()
    counts, hits = np.bincount(classes), np.bincount(classes, right.ravel())
    by_class = {corpus.classes[c]: (hits[c] / counts[c], counts[c]) for c in np.flatnonzero(counts)}
    trial.attach("classes", {"test/acc": by_class})


def _attach_features(trial: Trial, episodes: Episodes, details: Details) -> dict[str, float]:
    trial.attach("adaptation", {name: details.pop(name).mean(0) for name in ("loss", "accuracy")})
    kept = {name: value.reshape(-1, value.shape[-1])[:FEATURES] for name, value in details.items()}
    trial.attach("features", kept | {"labels": episodes.query_labels.ravel()[: len(kept["features"])]})
    if len(kept["features"]) < 2:
        return {}
    metrics = {}
    for suffix in ("", "_init"):
        metrics[f"test/cov_score{suffix}"] = scores.cov_score(kept[f"features{suffix}"])
        metrics[f"test/correlation{suffix}"] = scores.correlation(kept[f"features{suffix}"])
    return metrics


def estimate(params: Params, trial: Trial) -> tuple[float, float]:
    """From the fewest epochs that early stopping allows to the most that are permitted."""
    build(params, trial)  # a warm worker has read and tokenised the data already
    started = time.perf_counter()
    trainer, corpus = build(params, trial)
    config, model = trainer.config, trainer.model
    if isinstance(model, CrossEncoder):  # time the work, not the cache
        model.as_pretrained = False
    fixed = 2 * (time.perf_counter() - started)

    def seconds(work: Any, split: str, tasks: int) -> float:
        batches = draw(corpus, config.episode, split, 64 * tasks, trial.seed).batches(tasks)
        work(first := next(batches))
        count, start = 0, time.perf_counter()
        for count, batch in enumerate(list(batches) or [first], 1):  # noqa: B007
            work(batch)
            if time.perf_counter() - start > TIMED_SECONDS:
                break
        return (time.perf_counter() - start) / count

    if isinstance(model, Baseline):
        model.fit([corpus.texts[text] for text in corpus.texts_in("train")])
    if config.episode.kind == "classify":
        return (fixed + 2 * seconds(lambda batch: trainer.scores(batch, config.eval), "val", FOLDS),) * 2
    at_once = trainer.learner.at_once(config.eval)
    scoring = seconds(lambda batch: trainer.scores(batch, config.eval), "val", at_once) * config.eval.tasks / at_once
    train, adapts, rescoring = config.train, "eval.steps" in params, _rescoring(params, trainer)
    inspected = min(config.eval.batches, FEATURES / config.episode.query / config.eval.tasks) if adapts else 0
    rescored = rescoring.batches if rescoring else 0
    fixed += scoring * (config.eval.batches + rescored + inspected * config.eval.steps / (1 + 3 * config.eval.steps))
    if not train.epochs:
        return fixed, fixed
    if adapts and not trainer.learner.selects_adapted(config):
        scoring = seconds(lambda batch: trainer.scores(batch, _selecting(trainer)), "val", config.select.tasks)
    epoch = train.batches * seconds(lambda batch: float(trainer.step(batch)), "train", train.tasks)
    epoch += config.select.batches * scoring
    return fixed + epoch * min(train.epochs, train.patience + 1), fixed + epoch * train.epochs
