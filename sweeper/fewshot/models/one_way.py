"""One-way prototypical networks (OWP) of Hu et al., after Kruspe."""

import torch
from torch import Tensor

from sweeper.fewshot.models.gated import Pooled


class OneWayPrototypes(Pooled):
    """Takes the reference as the prototype of its class, and the origin as the prototype of all others."""

    def compare(self, reference: Tensor, candidate: Tensor) -> Tensor:
        """Return minus the candidate's squared distances to the two prototypes."""
        to_origin = candidate.square().sum(-1)
        to_reference = (candidate - reference).square().sum(-1)
        return -torch.stack([to_origin, to_reference], -1)
