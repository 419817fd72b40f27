"""What the training loop needs of a learner."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from torch import Tensor

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.episodes import Episodes

Details = dict[str, Any]


class Learner(ABC):
    def backward(self, episodes: Episodes) -> Tensor:
        """Add the gradient of a batch's mean loss to the model's, and return that loss."""
        raise NotImplementedError

    @abstractmethod
    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        """Scores `[E, Q, labels]` for a batch, leaving the model as it was."""

    def at_once(self, how: AdaptConfig) -> int:
        """How many episodes `predict` should be given."""
        return how.tasks

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        """The same scores, and arrays for the report with the episodes along their first axis."""
        return self.predict(episodes, how), {}


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()
