"""N-way, k-shot episodes: to which of N classes, each shown by k examples, does a query belong?"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sweeper.fewshot.data.corpus import NO_NAME, Corpus, Ints
from sweeper.fewshot.episodes.base import Episodes
from sweeper.fewshot.episodes.sampling import Sample, SampledKind, distinct


class NWay(SampledKind):
    """An episode has `ways` classes with `shots` examples each, in random order. The defaults are Uçar et al.'s."""

    needs_single_labels = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "train.tasks": 20,
        "train.batches": 80,
        "train.patience": 10,
        "train.epochs": 300,
        "eval.tasks": 20,
        "eval.batches": 60,
    }

    @property
    def per_class(self) -> int:
        return self.config.shots + math.ceil(self.config.query / self.config.ways)

    @property
    def classes(self) -> int:
        return self.config.ways

    @property
    def default_query(self) -> int:
        """Ask one query a class."""
        return self.config.ways

    def default_task(self, data: str, tasks: list[str]) -> str:
        """Use missing words on the built-in docstrings, which offer both tasks."""
        return "missing_word" if data == "docstrings" else tasks[0]

    def unused(self, model: str) -> Iterator[tuple[tuple[str, ...], str]]:
        yield from super().unused(model)
        yield ("data.test", "episode.folds"), "it needs episode.kind=classify"

    def draw(self, corpus: Corpus, split: str, count: int, seed: int, epoch: int) -> Episodes:
        """Draw the episodes, and add the classes' names to their support sets if the corpus has any."""
        episodes = super().draw(corpus, split, count, seed, epoch)
        if corpus.names is None:
            return episodes
        names = corpus.names[episodes.classes]
        for episode, label in np.argwhere(names == NO_NAME):  # support sets are equally large, so an example repeats
            names[episode, label] = episodes.support[episode][episodes.support_labels[episode] == label][0]
        labels = np.broadcast_to(np.arange(self.config.ways), names.shape)
        return replace(
            episodes,
            support=np.hstack([episodes.support, names]),
            support_labels=np.hstack([episodes.support_labels, labels]),
        )

    def sample(self, corpus: Corpus, classes: Ints, count: int, streams: list[np.random.Generator]) -> Sample:
        class_rng, text_rng, query_rng, support_rng, _ = streams
        ways, shots, members = self.config.ways, self.config.shots, corpus.unambiguous
        chosen = classes[distinct(class_rng, np.full(count, len(classes)), ways)]
        picks = distinct(text_rng, members.sizes[chosen], self.per_class)
        texts = members.items[members.starts[chosen, None] + picks]  # [count, ways, per_class]

        # The first query's label is random, so that a tie broken towards label 0 earns nothing.
        places = np.arange(self.config.query)
        query_labels = (places + query_rng.integers(ways, size=(count, 1))) % ways
        query = texts[np.arange(count)[:, None], query_labels, places // ways]

        order = support_rng.permuted(np.tile(np.arange(ways * shots), (count, 1)), axis=1)
        support = np.take_along_axis(texts[:, :, self.per_class - shots :].reshape(count, -1), order, 1)
        episodes = Episodes(
            classes=chosen,
            reference=np.zeros(count, np.int64),
            support=support,
            support_labels=order // max(shots, 1),
            query=query,
            query_labels=query_labels,
        )
        return Sample(episodes, np.ones(count, bool))
