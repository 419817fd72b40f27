"""Episodes are drawn many at a time, as arrays of text indices. Each kind of episode is one class in one file."""

from sweeper.fewshot.config import EpisodeConfig
from sweeper.fewshot.data.corpus import Corpus
from sweeper.fewshot.episodes.base import EpisodeKind, Episodes
from sweeper.fewshot.episodes.classify import Classify
from sweeper.fewshot.episodes.nway import NWay
from sweeper.fewshot.episodes.one_class import OneClass

__all__ = ["KINDS", "EpisodeKind", "Episodes", "draw", "kind_of"]

KINDS: dict[str, type[EpisodeKind]] = {"one_class": OneClass, "nway": NWay, "classify": Classify}


def kind_of(config: EpisodeConfig) -> EpisodeKind:
    """Return the object that answers for `episode.kind` with these settings."""
    return KINDS[config.kind](config)


def draw(corpus: Corpus, config: EpisodeConfig, split: str, count: int, seed: int, epoch: int = 0) -> Episodes:
    """Draw `count` episodes from the classes of one split. The same arguments give the same episodes."""
    return kind_of(config).draw(corpus, split, count, seed, epoch)
