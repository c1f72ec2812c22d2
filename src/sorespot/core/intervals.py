"""Intervals for rates."""

import numpy as np
from numpy.typing import ArrayLike

Z = 1.959963984540054
"""The normal quantile of a two-sided 95% interval."""


def wilson(hits: ArrayLike, size: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% interval for `hits` of `size`, for many rates at once. Of nothing, it is 0 to 1."""
    hits, size = np.asarray(hits, float), np.asarray(size, float)
    centre, half = hits + Z**2 / 2, Z * np.sqrt(hits * (size - hits) / np.maximum(size, 1e-12) + Z**2 / 4)
    low, high = (centre - half) / (size + Z**2), (centre + half) / (size + Z**2)
    return np.where(hits == 0, 0, low), np.where(hits == size, 1, high)
