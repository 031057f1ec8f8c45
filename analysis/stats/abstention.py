"""The error of a model that answers only where it is most confident."""

import numpy as np


def risk_curve(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """The error rate among the 1, 2, ..., n most confident examples (n,), as its mean over all orders of any ties."""
    _, level_of, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(level_of, ~correct) / sizes, sizes)
    return errors.cumsum() / np.arange(1, len(errors) + 1)


def risk_at(curve: np.ndarray, percent: int | np.ndarray) -> np.ndarray:
    """Where at least that share of the examples is answered."""
    return curve[-(-len(curve) * percent // 100) - 1]
