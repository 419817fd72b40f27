"""The Siamese network (SN) of Hu et al., after Koch et al."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot.models.word_model import Pooled


class Siamese(Pooled):
    """`relu(cosine)` to the reference, trained by squared error. The first logit is the threshold, 0.5."""

    def compare(self, reference: Tensor, candidate: Tensor) -> Tensor:
        similarity = F.relu(F.cosine_similarity(reference, candidate, dim=-1))
        return torch.stack([torch.full_like(similarity, 0.5), similarity], -1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (logits[..., 1].to(self.anchor.dtype) - labels).square()
