"""The similarities that Uçar et al. compare. All have finite gradients at equal points and at the ball's edge."""

import torch
from torch import Tensor
from torch.nn import functional as F

EDGE = 1 - 1e-5
"""The largest squared length that a point in the Poincaré ball counts as having."""


def similarity(metric: str, query: Tensor, support: Tensor, normalize: bool) -> Tensor:
    """Return `[E, Q, S]` for queries `[E, Q, d]` and support `[E, S, d]`. A distance counts with a minus sign."""
    query = _at_least_float32(query)
    support = _at_least_float32(support)
    if metric == "cosine":  # dividing the products costs less than normalising the vectors
        return query @ support.mT / _length(query) / _length(support).mT
    if normalize:
        query = F.normalize(query, dim=-1)
        support = F.normalize(support, dim=-1)
    elif metric == "poincare":
        query = into_ball(query)
        support = into_ball(support)
    if metric == "poincare":
        return -poincare(query, support)
    p = 2.0 if metric == "euclidean" else float(metric.removeprefix("minkowski"))
    return -minkowski(query, support, p)


def minkowski(u: Tensor, v: Tensor, p: float) -> Tensor:
    """Return the p-norm of the difference between each row of u and each row of v."""
    if p <= 4:
        return torch.cdist(u, v, p, compute_mode="donot_use_mm_for_euclid_dist")
    gaps = (u[..., None, :] - v[..., None, :, :]).abs()
    largest = gaps.amax(-1).detach().clamp_min(1e-12)  # high powers overflow or vanish unless scaled
    distance: Tensor = torch.linalg.vector_norm(gaps / largest[..., None], p, dim=-1) * largest
    return distance


def poincare(u: Tensor, v: Tensor) -> Tensor:
    """Return the distance in the Poincaré ball, `arcosh(1 + 2‖u−v‖² / ((1−‖u‖²)(1−‖v‖²)))`, for each pair of rows.

    It is computed as the equal `2 arsinh(‖u−v‖ / √((1−‖u‖²)(1−‖v‖²)))`, which is smooth where u = v.
    """
    room_u = 1 - u.square().sum(-1).clamp_max(EDGE)
    room_v = 1 - v.square().sum(-1).clamp_max(EDGE)
    return 2 * torch.asinh(minkowski(u, v, 2) * (room_u[..., None] * room_v[..., None, :]).rsqrt())


def into_ball(x: Tensor) -> Tensor:
    """Map vectors into the Poincaré ball, by the exponential map at the origin."""
    length = _length(x)
    return x * (torch.tanh(length) / length)


def _length(x: Tensor) -> Tensor:
    """Return the length of each vector as `[..., 1]`, kept above zero so that one can divide by it."""
    length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return length.clamp_min(1e-12)


def _at_least_float32(x: Tensor) -> Tensor:
    """Return x in float32 if it has less precision, in which close distances would come out equal."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
