"""Acting on a confidence: split conformal prediction, and abstaining.

A conformal set holds every class whose probability reaches a threshold.
"""

import math
from fractions import Fraction

import numpy as np


def _misses_allowed(n: int, level: float) -> int:
    # In floating point, 0.7 × 10 is above 7.
    return n - math.ceil((n + 1) * Fraction(str(level)))


def examples_needed(level: float) -> int:
    """With fewer, only the set of all classes keeps the promise."""
    exact = Fraction(str(level))
    return math.ceil(exact / (1 - exact))


def threshold(scores: np.ndarray, level: float) -> float:
    """From the true class's log-probability (n,) in held-out examples.

    A new example that is exchangeable with those reaches it with a probability of at least `level`.
    """
    misses = _misses_allowed(len(scores), level)
    return float(np.partition(scores, misses)[misses]) if misses >= 0 else -math.inf


def weighted_thresholds(scores: np.ndarray, weights: np.ndarray, new: np.ndarray, level: float) -> np.ndarray:
    """Tibshirani et al. 2019: one for each new example (m,), from its importance weight and those of `scores` (n,).

    An example that outweighs the held-out ones gets every class.
    """
    order = np.argsort(-scores)
    # Without the margin, rounding would give equal weights another rank than `threshold` does.
    places = np.searchsorted(weights[order].cumsum(), level * (weights.sum() + new) * (1 - 1e-12))
    return np.append(scores[order], -math.inf)[places]


def leave_one_out_thresholds(scores: np.ndarray, level: float, units: np.ndarray | None = None) -> np.ndarray:
    """For each of those examples (n,), the threshold that the others give, or with `units` (n,) the other units."""
    n, ordered = len(scores), scores.argsort()
    _, unit, sizes = np.unique(np.arange(n) if units is None else units, return_inverse=True, return_counts=True)
    allowed = {size: _misses_allowed(n - size, level) for size in set(sizes.tolist())}
    misses = np.array([allowed[size] for size in sizes.tolist()])
    # The others' score of that rank lies one place further on for each of the unit's own scores below it.
    ranks = unit[ordered].argsort(kind="stable")
    owner = unit[ordered][ranks]
    others_below = ranks - (np.arange(n) - (sizes.cumsum() - sizes)[owner])
    places = misses + np.bincount(owner, others_below <= misses[owner]).astype(int)
    return np.where(misses >= 0, scores[ordered][places], -math.inf)[unit]


def p_values(scores: np.ndarray, log_probabilities: np.ndarray) -> np.ndarray:
    """For each example and class (n, classes), its rank among the held-out `scores`, as a share."""
    return (1 + np.sort(scores).searchsorted(log_probabilities, side="right")) / (len(scores) + 1)


def least_p_value(level: float) -> float:
    """That of a class in a set. One network's p-values then give the sets that `threshold` gives.

    The mean p-value of networks that each have their own held-out examples gives cross-conformal sets. Those miss at
    most twice as often as was promised, and in practice no more often.
    """
    return 1 - level + 1e-12


def covered_and_sizes(
    values: np.ndarray, labels: np.ndarray, thresholds: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each example's set has its label (n,), and how many classes it has (n,). A set may be empty.

    `values` (n, classes) are log-probabilities or p-values.
    """
    sets = values >= np.reshape(thresholds, (-1, 1))
    return sets[np.arange(len(labels)), labels], sets.sum(axis=1)


def risk_curve(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """The error rate among the 1, 2, ..., n most confident examples (n,), as its mean over all orders of any ties."""
    _, level_of, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(level_of, ~correct) / sizes, sizes)
    return errors.cumsum() / np.arange(1, len(errors) + 1)


def risk_at(curve: np.ndarray, percent: int | np.ndarray) -> np.ndarray:
    """Where at least that share of the examples is answered."""
    return curve[-(-len(curve) * percent // 100) - 1]
