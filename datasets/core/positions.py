"""Dividing an array's positions by their values."""

import numpy as np


def positions_of_each(numbers: np.ndarray) -> list[np.ndarray]:
    """For 0, 1 and so on up to the largest of `numbers` (n,), where it occurs, in order.

    >>> [positions.tolist() for positions in positions_of_each(np.array([2, 0, 2]))]
    [[1], [], [0, 2]]
    """
    return np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
