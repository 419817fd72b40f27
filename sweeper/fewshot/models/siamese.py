"""The Siamese network (SN) of Hu et al., after Koch et al."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot.models.gated import Pooled


class Siamese(Pooled):
    """Scores a candidate by `relu(cosine)` to the reference, and is trained by squared error."""

    def compare(self, reference: Tensor, candidate: Tensor) -> Tensor:
        """Return the threshold 0.5 as the logit of another class, and the similarity as that of the same class."""
        similarity = F.relu(F.cosine_similarity(reference, candidate, dim=-1))
        return torch.stack([torch.full_like(similarity, 0.5), similarity], -1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the squared difference between each candidate's similarity and its label, 0 or 1."""
        similarity = logits[..., 1].to(self.anchor.dtype)
        return (similarity - labels).square()
