"""The similarities that Uçar et al. compare. All have finite gradients at equal points and at the ball's edge."""

import torch
from torch import Tensor
from torch.nn import functional as F

EDGE = 1 - 1e-5


def similarity(metric: str, query: Tensor, support: Tensor, normalize: bool) -> Tensor:
    """`[E, Q, d]` against `[E, S, d]` gives `[E, Q, S]`; a distance counts with a minus sign."""
    query, support = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (query, support))
    if metric == "cosine":  # dividing the products costs less than normalising the vectors
        return query @ support.mT / _length(query) / _length(support).mT
    if normalize:
        query, support = F.normalize(query, dim=-1), F.normalize(support, dim=-1)
    elif metric == "poincare":
        query, support = into_ball(query), into_ball(support)
    if metric == "poincare":
        return -poincare(query, support)
    return -minkowski(query, support, 2.0 if metric == "euclidean" else float(metric.removeprefix("minkowski")))


def minkowski(u: Tensor, v: Tensor, p: float) -> Tensor:
    if p <= 4:
        return torch.cdist(u, v, p, compute_mode="donot_use_mm_for_euclid_dist")
    gaps = (u[..., None, :] - v[..., None, :, :]).abs()
    largest = gaps.amax(-1).detach().clamp_min(1e-12)  # high powers overflow or vanish unless scaled
    distance: Tensor = torch.linalg.vector_norm(gaps / largest[..., None], p, dim=-1) * largest
    return distance


def poincare(u: Tensor, v: Tensor) -> Tensor:
    """`arcosh(1 + 2‖u−v‖² / ((1−‖u‖²)(1−‖v‖²)))`, written as `2 arsinh(…)`, which is smooth where u = v."""
    room_u, room_v = (1 - x.square().sum(-1).clamp_max(EDGE) for x in (u, v))
    return 2 * torch.asinh(minkowski(u, v, 2) * (room_u[..., None] * room_v[..., None, :]).rsqrt())


def into_ball(x: Tensor) -> Tensor:
    """The exponential map at the origin."""
    length = _length(x)
    return x * (torch.tanh(length) / length)


def _length(x: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return length.clamp_min(1e-12)
