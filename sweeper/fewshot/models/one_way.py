"""One-way prototypical networks (OWP) of Hu et al., after Kruspe."""

import torch
from torch import Tensor

from sweeper.fewshot.models.word_model import Pooled


class OneWayPrototypes(Pooled):
    """The negative prototype is the origin; logits are minus the squared distances to it and to the reference."""

    def compare(self, reference: Tensor, candidate: Tensor) -> Tensor:
        return -torch.stack([candidate.square().sum(-1), (candidate - reference).square().sum(-1)], -1)
