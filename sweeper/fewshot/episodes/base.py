"""A batch of episodes, and the questions that every kind of episode answers about itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from sweeper.fewshot.config import EpisodeConfig
from sweeper.fewshot.data.corpus import Corpus, Ints


@dataclass(frozen=True)
class Episodes:
    """A batch holds E episodes. One-class labels are 1 for the reference's class; N-way labels index `classes`."""

    classes: Ints  # [E, N]; one-class: the negative class, then the positive
    reference: Ints  # [E]; unused in N-way episodes
    support: Ints  # [E, S]
    support_labels: Ints  # [E, S]
    query: Ints  # [E, Q]
    query_labels: Ints  # [E, Q]

    def __len__(self) -> int:
        return len(self.query)

    def __getitem__(self, index: slice | Ints) -> "Episodes":
        return Episodes(*(getattr(self, field.name)[index] for field in fields(self)))

    def texts(self, with_reference: bool) -> Ints:
        """Return the distinct texts of these episodes."""
        parts = [self.support.ravel(), self.query.ravel()]
        if with_reference:
            parts.append(self.reference)
        return np.unique(np.concatenate(parts))

    def support_with_reference(self) -> tuple[Ints, Ints]:
        """Return a one-class support set and its labels, with the reference as one more positive."""
        positive = np.ones_like(self.reference)
        return np.column_stack([self.support, self.reference]), np.column_stack([self.support_labels, positive])

    def batches(self, size: int) -> Iterator["Episodes"]:
        """Yield the episodes in order, `size` at a time."""
        return (self[start : start + size] for start in range(0, len(self), size))


class EpisodeKind(ABC):
    """A kind of episode draws its episodes, and states what follows from their shape."""

    has_reference: ClassVar[bool] = False
    """Each text is judged against a reference text, so a model can answer before it has seen the support set."""
    has_training_classes: ClassVar[bool] = True
    """Training and testing have different classes, so there is something to train on before the test's examples."""
    needs_single_labels: ClassVar[bool] = False
    """Episodes leave out the texts that belong to several classes."""
    support_key: ClassVar[str] = "episode.shots"
    """This setting sizes the support set."""
    selects_epoch_on: ClassVar[str] = "val/acc"
    """Training keeps the epoch that is best on this score."""
    default_model: ClassVar[str] = "encoder"
    """This model runs where the kind is named and no model is."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """These defaults hold unless the model's family has its own."""
    defaults_over_family: ClassVar[Mapping[str, Any]] = {}
    """These defaults hold whatever the model's family says."""

    def __init__(self, config: EpisodeConfig) -> None:
        self.config = config

    @property
    @abstractmethod
    def per_class(self) -> int:
        """Return how many examples one episode can ask of one class."""

    @property
    def classes(self) -> int:
        """Return how many classes a split needs for one episode."""
        return 2

    @property
    def texts(self) -> int:
        """Return how many texts an episode's support set and queries hold together."""
        return self.config.ways * self.config.shots + self.config.query

    @property
    def default_query(self) -> int:
        """Return the default of `episode.query`."""
        return EpisodeConfig.query

    def default_task(self, data: str, tasks: list[str]) -> str:
        """Return the default of `data.task`, given the data's name and the tasks that it offers, best first."""
        return tasks[0]

    def asked_labels(self, episodes: Episodes) -> Ints:
        """Return, for each query, the label of the class that it is counted under in the scores by class."""
        return episodes.query_labels

    def unused(self, model: str) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yield the settings that have no effect on this kind, with the reason. `train.` stands for `train.*`."""
        yield ("episode.support", "episode.draw"), f"model={model} runs N-way episodes; see episode.shots"
        yield ("data.reference",), "N-way episodes have no reference"

    @abstractmethod
    def draw(self, corpus: Corpus, split: str, count: int, seed: int, epoch: int) -> Episodes:
        """Draw `count` episodes from the classes of one split."""
