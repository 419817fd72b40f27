"""A trial's running time is estimated from a few real steps."""

import secrets
import time
from collections.abc import Callable

from sweeper.fewshot import evaluation, stages
from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.data.corpus import Corpus
from sweeper.fewshot.episodes import Episodes, draw
from sweeper.fewshot.episodes.classify import FOLDS
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.cross_encoder import CrossEncoder
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Params, Trial

TIMED_SECONDS = 0.5
MOST_TIMED_BATCHES = 64
SLOW_SECONDS = 2.0
"""A first batch that takes this long is taken as it is, since warming up is a small part of it."""


def estimate(params: Params, trial: Trial) -> tuple[float, float]:
    """Return a trial's seconds at the fewest epochs that early stopping allows, and at the most that are permitted."""
    stages.build(params, trial)  # a warm worker has read and tokenised the data already
    started = time.perf_counter()
    trainer, corpus = stages.build(params, trial)
    building = 2 * (time.perf_counter() - started)  # each of the two stages builds the model
    config = trainer.config
    if isinstance(trainer.model, Baseline):
        stages.fit_baseline(trainer.model, corpus)

    if not trainer.kind.has_training_classes:
        one_split = _batch_seconds(lambda batch: trainer.scores(batch, config.eval), trainer, corpus, "val", FOLDS)
        return building + 2 * one_split, building + 2 * one_split

    scoring = _scoring_seconds(trainer, corpus, config.eval)
    fixed = building + scoring * _batches_scored_at_the_end(params, trainer)
    if not config.train.epochs:
        return fixed, fixed
    epoch = _epoch_seconds(trainer, corpus, scoring)
    return fixed + epoch * min(config.train.epochs, config.train.patience + 1), fixed + epoch * config.train.epochs


def _epoch_seconds(trainer: Trainer, corpus: Corpus, test_batch_seconds: float) -> float:
    """Return the seconds of one epoch with its validation. Shared tasks are timed once their encodings are kept."""
    config = trainer.config
    repeated = bool(config.train.shared_tasks)
    selection = stages.selection_settings(trainer)
    if repeated or selection.steps != config.eval.steps:
        scoring = _scoring_seconds(trainer, corpus, selection, repeated)
    else:
        scoring = test_batch_seconds
    tasks = config.train.tasks
    step = _batch_seconds(lambda batch: float(trainer.step(batch)), trainer, corpus, "train", tasks, repeated)
    return config.train.batches * step + config.select.batches * scoring


def _batches_scored_at_the_end(params: Params, trainer: Trainer) -> float:
    """Return the work of evaluation in batches: the test, validation again, and scoring each step of adaptation."""
    how = trainer.config.eval
    batches = float(how.batches)
    if rescoring := evaluation.rescoring(params, trainer):
        batches += rescoring.batches
    if "eval.steps" in params:
        inspected = min(how.batches, evaluation.inspected_episodes(trainer) / how.tasks)
        batches += inspected * how.steps / (1 + 3 * how.steps)
    return batches


def _scoring_seconds(trainer: Trainer, corpus: Corpus, how: AdaptConfig, repeated: bool = False) -> float:
    """Return the seconds that scoring one batch takes."""
    at_once = trainer.learner.at_once(how)
    seconds = _batch_seconds(lambda batch: trainer.scores(batch, how), trainer, corpus, "val", at_once, repeated)
    return seconds * how.tasks / at_once


def _batch_seconds(
    work: Callable[[Episodes], object], trainer: Trainer, corpus: Corpus, split: str, tasks: int, repeated: bool = False
) -> float:
    """Return the seconds that `work` takes on a batch of this many tasks: new ones, or `repeated` ones."""
    timed_tasks = tasks
    if isinstance(trainer.model, CrossEncoder):  # on a CPU, each of its tasks may take seconds
        timed_tasks = trainer.model.tasks_at_once(tasks, own_weights=trainer.learner.adapts)
    seed = secrets.randbits(32)  # no cache has seen these tasks
    episodes = draw(corpus, trainer.config.episode, split, MOST_TIMED_BATCHES * timed_tasks, seed)
    first, *others = episodes.batches(timed_tasks)
    seconds = _mean_seconds(work, [first])
    if repeated or not others:
        seconds = _mean_seconds(work, [first])
    elif seconds < SLOW_SECONDS:
        seconds = _mean_seconds(work, others)
    return seconds * tasks / timed_tasks


def _mean_seconds(work: Callable[[Episodes], object], batches: list[Episodes]) -> float:
    """Return the mean seconds of `work` over as many of the batches as fit in a short time."""
    started, done = time.perf_counter(), 0
    for batch in batches:
        work(batch)
        done += 1
        if time.perf_counter() - started > TIMED_SECONDS:
            break
    return (time.perf_counter() - started) / done
