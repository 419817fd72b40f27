"""A standard error with its degrees of freedom, and how the errors from independent sources add up."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class StandardError:
    """The standard error of an estimate. With the size 0, a source adds nothing."""

    size: float = 0.0
    df: float = 1.0

    @classmethod
    def of_mean(cls, values: np.ndarray, sd_floor: float = 0.0) -> "StandardError":
        """Return the standard error of the mean of independent `values`, which is 0 for a single one."""
        n = len(values)
        if n < 2:
            return cls()
        # `hypot` is the root of the sum of squares, and does not overflow on the huge scores of a diverged cell.
        sd = math.hypot(*(values - values.mean())) / (n - 1) ** 0.5
        return cls(max(sd, sd_floor) / n**0.5, n - 1)

    def __add__(self, other: "StandardError") -> "StandardError":
        """Return the error of a sum of two independent estimates, with Satterthwaite's degrees of freedom."""
        size = math.hypot(self.size, other.size)
        if size == 0:
            return StandardError()
        return StandardError(size, 1 / ((self.size / size) ** 4 / self.df + (other.size / size) ** 4 / other.df))
