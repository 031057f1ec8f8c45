"""Isotonic regression of each class against the rest, for the mean environment or for the worst."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .groups import Pair
from .scores import log_softmax
from .zeros import EXCLUDED

GAP = 1e-6
"""The worst environment's squared error is brought this near to the least that is possible."""
MAX_STEPS = 500
LEAST_LOG_WEIGHT = -30.0
"""Of an environment. At a weight of zero, the fit would be undefined on its examples."""

Curve = tuple[np.ndarray, np.ndarray]
"""Rising probabilities, and what each becomes."""


@dataclass(frozen=True)
class Isotonic:
    curves: Sequence[Curve]
    """For each class."""
    examples: int
    """How many it was fitted on."""

    def regressed(self, probabilities: np.ndarray) -> np.ndarray:
        """Of shape (n, classes). A row need not sum to 1."""
        return np.column_stack([np.interp(p, *curve) for p, curve in zip(probabilities.T, self.curves, strict=True)])

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        probabilities = np.exp(log_softmax(logits))
        possible = logits > EXCLUDED / 10
        regressed = self.regressed(probabilities) * possible
        totals = regressed.sum(axis=1, keepdims=True)
        normalised = np.divide(regressed, totals, out=probabilities.copy(), where=totals > 0)
        # The regression gives zeros and ties. One further example's weight removes both: half of it goes evenly to
        # the classes, and half as the network would have it.
        further = (1 / possible.sum(axis=1, keepdims=True) + probabilities) / 2
        return np.where(possible, np.log((self.examples * normalised + further) / (self.examples + 1)), EXCLUDED)


class _ClassRegression:
    """One class's examples, in blocks that any isotonic fit gives one value: ties, and neighbours of one outcome."""

    def __init__(self, probabilities: np.ndarray, is_member: np.ndarray, environment: np.ndarray) -> None:
        from scipy.sparse import csr_array

        levels, level_of = np.unique(probabilities, return_inverse=True)
        shares = np.bincount(level_of, is_member) / np.bincount(level_of)
        starts = np.concatenate([[True], (np.diff(shares) != 0) | (shares[1:] % 1 != 0)])
        self.edges = np.column_stack([levels[starts], levels[np.roll(starts, -1)]]).ravel()
        # Of shape (blocks, environments): the share of each environment's examples.
        share, position = 1 / np.bincount(environment)[environment], ((starts.cumsum() - 1)[level_of], environment)
        self.examples, self.members = csr_array((share, position)), csr_array((share * is_member, position))

    def fit(self, weights: np.ndarray) -> np.ndarray:
        """Each block's value, from each environment's weight."""
        from scipy.optimize import isotonic_regression

        totals = self.examples @ weights
        return isotonic_regression(self.members @ weights / totals, weights=totals).x.clip(0, 1)

    def errors(self, weights: np.ndarray) -> np.ndarray:
        """Each environment's mean squared error under that fit."""
        values = self.fit(weights)
        return values**2 @ self.examples + (1 - 2 * values) @ self.members

    def curve(self, weights: np.ndarray) -> Curve:
        edges, first = np.unique(self.edges, return_index=True)
        return edges, self.fit(weights).repeat(2)[first]


def fit_isotonic(environments: Sequence[Pair], worst: bool = False) -> Isotonic:
    """The least squared error, summed over classes, in the mean over environments or else in the worst of them.

    A class that has no examples, or has them all, keeps its probabilities.
    """
    probabilities = np.concatenate([np.exp(log_softmax(logits)) for logits, _ in environments])
    labels = np.concatenate([labels for _, labels in environments])
    environment = np.repeat(np.arange(len(environments)), [len(each) for _, each in environments])
    regressions = {
        label: _ClassRegression(probabilities[:, label], labels == label, environment)
        for label, count in enumerate(np.bincount(labels).tolist())
        if 0 < count < len(labels)
    }
    weights = np.ones(len(environments))
    if worst and regressions:
        weights = _hardest_weights(list(regressions.values()), len(environments))
    unchanged = np.array([0.0, 1.0]), np.array([0.0, 1.0])
    classes = range(probabilities.shape[1])
    return Isotonic([regressions[k].curve(weights) if k in regressions else unchanged for k in classes], len(labels))


def _hardest_weights(regressions: Sequence[_ClassRegression], environments: int) -> np.ndarray:
    """The environments' weights under which the best fit is worst. By duality, that fit has the least worst error.

    The weighted error bounds that optimum from below, and the worst error from above. Exponentiated gradient ascent
    closes the gap.
    """

    def fitted(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.exp(log_weights) / np.exp(log_weights).sum()
        return weights, np.sum([regression.errors(weights) for regression in regressions], axis=0)

    log_weights, step = np.zeros(environments), 1.0
    weights, errors = fitted(log_weights)
    best, least_worst = weights, errors.max()
    for _ in range(MAX_STEPS):
        if least_worst - weights @ errors < GAP:
            break
        tried = log_weights + step * errors
        tried = np.maximum(tried - tried.max(), LEAST_LOG_WEIGHT)
        new_weights, new_errors = fitted(tried)
        if new_errors.max() < least_worst:
            best, least_worst = new_weights, new_errors.max()
        # A step has gone too far if the error no longer rises along it.
        if (tried - log_weights) @ (new_weights * (new_errors - new_weights @ new_errors)) >= 0:
            log_weights, weights, errors, step = tried, new_weights, new_errors, step * 1.5
        else:
            step /= 2
    return best
