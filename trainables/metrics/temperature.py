"""Temperature scaling."""

from collections.abc import Sequence

import numpy as np

from .scores import outcomes_of
from .zeros import has_infinite_nll

BOUNDS = (0.05, 20.0)


def fit_temperature(environments: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """The temperature, within BOUNDS, with the least mean NLL over environments.

    Each environment is a pair of logits (n, classes) and labels (n,).
    NLL is convex in the inverse temperature b. Its slope at b = 1 is the quantity that IRMv1 squares.
    Where the NLL is infinite at every temperature, the Brier score takes its place.
    """
    if has_infinite_nll(environments):
        return _with_least_brier(environments)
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


def _with_least_brier(environments: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    from scipy.optimize import minimize_scalar

    def brier(temperature: float) -> float:
        return sum(outcomes_of(logits / temperature, labels).brier.mean() for logits, labels in environments)

    found = minimize_scalar(lambda log: brier(np.exp(log)), bounds=np.log(BOUNDS), options={"xatol": 1e-8}).x
    # The search never tries its bounds, and ends anywhere if no temperature changes anything.
    return min([1.0, *BOUNDS, float(np.exp(found))], key=lambda temperature: round(brier(temperature), 12))
