"""Reducing the vectors of a text's tokens to one vector, in the ways that sentence-transformers offers."""

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot.data.corpus import Ints


def tokens_to_pool(ids: Ints, mask: np.ndarray, mask_token_id: int | None) -> np.ndarray:
    """Return which tokens `[B, L]` make each text's vector: its `[MASK]` tokens if it has any, and otherwise all."""
    blanks = (ids == mask_token_id) & mask
    return np.where(blanks.any(1, keepdims=True), blanks, mask)


def pool(hidden: Tensor, mask: Tensor, modes: str) -> Tensor:
    """Reduce `[B, L, width]` to `[B, width]` for each of the modes, as in "cls+mean", and join the results.

    `mask` is 1 on the tokens that count, and 0 on the others.
    """
    parts = []
    for mode in modes.split("+"):
        if mode == "max":
            parts.append(hidden.masked_fill(mask[..., None] == 0, -torch.inf).amax(1))
        else:
            parts.append((hidden * _token_weights(mask, mode)[..., None]).sum(1))
    return torch.cat(parts, -1)


def _token_weights(mask: Tensor, mode: str) -> Tensor:
    """Return each token's weight `[B, L]`, for a mode that is a weighted sum."""
    count = mask.sum(1, keepdim=True)
    position = mask.cumsum(1) * mask  # 1 for the first token that counts, and 0 for those that do not
    weights = {
        "sum": mask,
        "mean": mask / count,
        "sqrt": mask / count.sqrt(),
        "weighted": position / position.sum(1, keepdim=True),
        "cls": position == 1,
        "last": position == count,
    }
    return weights[mode]
