"""Random sampling that one-class and N-way episodes share.

Each part of an episode has a random stream of its own, and a longer draw extends a shorter one. So one seed gives the
same classes and queries at every support size, and comparisons across sizes are paired.
"""

from abc import abstractmethod
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from sweeper.errors import Refusal
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Ints
from sweeper.fewshot.episodes.base import EpisodeKind, Episodes

MOST_ATTEMPTS = 200
STREAMS = 5


class Sample(NamedTuple):
    """One attempt gives these episodes, of which only those marked `valid` may be used."""

    episodes: Episodes
    valid: np.ndarray


class SampledKind(EpisodeKind):
    """This kind samples classes and texts for each episode, and draws again where overlapping classes spoil one."""

    @abstractmethod
    def sample(self, corpus: Corpus, classes: Ints, count: int, streams: list[np.random.Generator]) -> Sample:
        """Make one attempt at `count` episodes from these classes."""

    def draw(self, corpus: Corpus, split: str, count: int, seed: int, epoch: int) -> Episodes:
        """Draw `count` episodes, replacing the invalid ones by the valid ones of later attempts."""
        episodes, valid = self._attempt(corpus, split, count, seed, epoch, attempt=0)
        missing = np.flatnonzero(~valid)
        for attempt in range(1, MOST_ATTEMPTS):
            if not len(missing):
                break
            spare, valid = self._attempt(corpus, split, count, seed, epoch, attempt)
            taken = np.flatnonzero(valid)[: len(missing)]
            for field in fields(episodes):
                getattr(episodes, field.name)[missing[: len(taken)]] = getattr(spare, field.name)[taken]
            missing = missing[len(taken) :]
        if len(missing):
            raise Refusal(
                f"The {split} classes share too many texts to fill an episode. Use smaller episodes or more data."
            )
        return episodes

    def _attempt(self, corpus: Corpus, split: str, count: int, seed: int, epoch: int, attempt: int) -> Sample:
        """Sample once. An episode that holds two texts from one source sentence is invalid."""
        seeds = np.random.SeedSequence([seed, SPLITS.index(split), epoch, attempt]).spawn(STREAMS)
        streams = [np.random.default_rng(child) for child in seeds]
        episodes, valid = self.sample(corpus, corpus.splits[split], count, streams)
        texts = [episodes.support, episodes.query]
        if self.has_reference:
            texts.append(episodes.reference[:, None])
        sources = np.sort(corpus.sources[np.hstack(texts)])
        all_differ = (np.diff(sources, axis=1) != 0).all(1)
        return Sample(episodes, valid & all_differ)


def distinct(rng: np.random.Generator, sizes: Ints, count: int) -> Ints:
    """Return `count` different numbers below each size, `[*sizes.shape, count]`, by decoding a random Lehmer code."""
    ranks = np.arange(count).reshape(-1, *[1] * sizes.ndim)
    picks = (rng.random((count, *sizes.shape)) * np.maximum(sizes - ranks, 1)).astype(np.int64)
    for rank in range(count - 2, -1, -1):
        picks[rank + 1 :] += picks[rank + 1 :] >= picks[rank]
    return np.asarray(np.moveaxis(np.minimum(picks, np.maximum(sizes - 1, 0)), 0, -1))
