"""Temperature scaling."""

from collections.abc import Sequence

import numpy as np

BOUNDS = (0.05, 20.0)


def fit_temperature(environments: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """The temperature, within BOUNDS, with the least mean NLL over environments.

    Each environment is a pair of logits (n, classes) and labels (n,).
    NLL is convex in the inverse temperature b. Its slope at b = 1 is the quantity that IRMv1 squares.
    """
    # With the true class's logit subtracted, the slope is the mean of the logits under the softmax.
    relative = [
        logits.astype(np.float64) - np.take_along_axis(logits, labels[:, None], axis=1)
        for logits, labels in environments
    ]
    shifted = [logits - logits.max(axis=1, keepdims=True) for logits in relative]

    def slope(inverse: float) -> float:
        weights = (np.exp(inverse * logits) for logits in shifted)
        return sum(
            ((w * logits).sum(axis=1) / w.sum(axis=1)).mean() for w, logits in zip(weights, relative, strict=True)
        )

    lowest, highest = BOUNDS
    if slope(1) == 0 and slope(1 / highest) == 0:
        return 1.0
    if slope(1 / lowest) <= 0:
        return lowest
    if slope(1 / highest) >= 0:
        return highest
    from scipy.optimize import brentq

    return 1 / brentq(slope, 1 / highest, 1 / lowest, xtol=1e-10)
