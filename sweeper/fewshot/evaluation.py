"""The objective's second stage scores a trained model, and attaches what the report's figures need."""

import math
from dataclasses import replace

import numpy as np

from sweeper import storage
from sweeper.fewshot import scores, stages
from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.data.corpus import Corpus
from sweeper.fewshot.models.matching import MatchingNetwork
from sweeper.fewshot.stages import Measured, State
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Params, Trial

COV_SCORE_QUERIES = 600
ID_DIGITS = 12
ID_CHARACTERS = 60


def evaluate(params: Params, state: State, trial: Trial) -> dict[str, float]:
    """Return the validation scores and, in a final trial, the test scores."""
    trainer, corpus = stages.build(params, trial)
    trainer.model.load(state["model"])
    if how := rescoring(params, trainer):
        metrics = stages.measure(trainer, corpus, "val", how, trial.seed).metrics
    else:
        metrics = dict(state["val"])
    if trial.role == "search":
        return metrics

    test = stages.measure(trainer, corpus, "test", trainer.config.eval, trial.seed, inspected_episodes(trainer))
    metrics |= test.metrics | {"parameters": trainer.model.size(), "epochs": state["epochs"]}
    _attach_accuracies(trial, trainer, corpus, test)
    trial.items("test/acc", _accuracy_by_text(trainer, corpus, test))
    if params.get("episode.draw") == "paper":
        metrics["test/floor"] = scores.minority_floor(test.episodes.support_labels, test.episodes.query_labels)
    if "features" in test.details:
        metrics |= _score_and_attach_features(trial, test)
    if "attention" in test.details:
        _attach_first_episode(trial, corpus, test)
    return metrics


def rescoring(params: Params, trainer: Trainer) -> AdaptConfig | None:
    """Return how to score validation again, or None if choosing the epoch scored it the way the test will be."""
    config, learner = trainer.config, trainer.learner
    if "select.batches" not in params:
        return config.eval
    how = replace(config.eval, batches=config.select.batches)
    if config.train.epochs and how == config.select and learner.adapts == learner.selects_adapted(config):
        return None
    return how


def inspected_episodes(trainer: Trainer) -> int:
    """Return how many test episodes are looked into: enough for Cov_Score, or one for a picture of attention."""
    if trainer.kind.has_reference:
        return math.ceil(COV_SCORE_QUERIES / trainer.config.episode.query)
    return 1 if isinstance(trainer.model, MatchingNetwork) else 0


def _attach_accuracies(trial: Trial, trainer: Trainer, corpus: Corpus, test: Measured) -> None:
    """Attach the accuracy of each episode and of each class."""
    trial.attach("episode_accuracy", test.right.mean(1, dtype=np.float32))
    classes = np.take_along_axis(test.episodes.classes, trainer.kind.asked_labels(test.episodes), 1).ravel()
    counts = np.bincount(classes)
    hits = np.bincount(classes, test.right.ravel())
    by_class = {corpus.classes[c]: (hits[c] / counts[c], counts[c]) for c in np.flatnonzero(counts)}
    trial.attach("classes", {"test/acc": by_class})


def _accuracy_by_text(trainer: Trainer, corpus: Corpus, test: Measured) -> dict[str, float]:
    """Return how often each test text was answered correctly, under an id that depends on the text alone.

    A classifier's errors are worth reading, so there the id starts with the text. Episodes have too many for that.
    """
    queries = test.episodes.query.ravel()
    counts, hits = np.bincount(queries), np.bincount(queries, test.right.ravel())
    accuracies = {}
    for index in np.flatnonzero(counts):
        text = corpus.texts[index]
        item = storage.bytes_digest(text.encode())[:ID_DIGITS]
        if not trainer.kind.has_training_classes:
            item = text if len(text) <= ID_CHARACTERS else f"{text[:ID_CHARACTERS]}… {item}"
        accuracies[item] = float(hits[index] / counts[index])
    return accuracies


def _score_and_attach_features(trial: Trial, test: Measured) -> dict[str, float]:
    """Attach the course of adaptation and the queries' features, and return their Cov_Score and correlation."""
    details = dict(test.details)
    trial.attach("adaptation", {name: details.pop(name).mean(0) for name in ("loss", "accuracy")})
    kept = {name: value.reshape(-1, value.shape[-1])[:COV_SCORE_QUERIES] for name, value in details.items()}
    queries = len(kept["features"])
    trial.attach("features", kept | {"labels": test.episodes.query_labels.ravel()[:queries]})
    if queries < 2:
        return {}
    metrics = {}
    for suffix in ("", "_init"):
        metrics[f"test/cov_score{suffix}"] = scores.cov_score(kept[f"features{suffix}"])
        metrics[f"test/correlation{suffix}"] = scores.correlation(kept[f"features{suffix}"])
    return metrics


def _attach_first_episode(trial: Trial, corpus: Corpus, test: Measured) -> None:
    """Attach the first test episode's texts, with a matching network's attention and vectors."""
    episodes = test.episodes
    first = {name: value[0] for name, value in test.details.items()}
    first["support_texts"] = [corpus.texts[text] for text in episodes.support[0]]
    first["support_labels"] = episodes.support_labels[0]
    first["query_texts"] = [corpus.texts[text] for text in episodes.query[0]]
    first["query_labels"] = episodes.query_labels[0]
    first["classes"] = [corpus.classes[c] for c in episodes.classes[0]]
    trial.attach("episode", first)
