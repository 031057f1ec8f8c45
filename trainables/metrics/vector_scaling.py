"""Vector scaling: a scale and a bias for each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .groups import Pair
from .scores import log_softmax
from .temperature import fit_temperature
from .zeros import ZERO, has_infinite_nll, is_zero


@dataclass(frozen=True)
class VectorScaling:
    """It scales log-probabilities, since a number added to all of an example's logits must change nothing."""

    scales: np.ndarray
    biases: np.ndarray

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return np.where(is_zero(logits), ZERO, log_softmax(logits) * self.scales + self.biases)


def fit_vector_scaling(environments: Sequence[Pair]) -> VectorScaling:
    """The least mean NLL over environments, under a unit Gaussian prior around the fitted temperature.

    The prior keeps the fit finite for a class that has no examples, or no errors. No scale is negative.
    A probability of zero stays zero. Where that makes the NLL infinite, the Brier score takes its place.
    """
    from scipy.optimize import minimize

    temperature, by_brier = fit_temperature(environments), has_infinite_nll(environments)
    inputs = np.concatenate([log_softmax(logits) for logits, _ in environments]) / temperature
    (n, classes), zeros = inputs.shape, is_zero(inputs)
    true = np.arange(n), np.concatenate([labels for _, labels in environments])
    weights = np.concatenate([np.full(len(labels), n / len(environments) / len(labels)) for _, labels in environments])
    start = np.concatenate([np.ones(classes), np.zeros(classes)])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(np.where(zeros, ZERO, inputs * parameters[:classes] + parameters[classes:]))
        losses, slopes = (_brier if by_brier else _nll)(log_probabilities, true)
        moved = parameters - start
        gradient = np.concatenate([weights @ (slopes * inputs), weights @ slopes]) + moved
        return moved @ moved / 2 + weights @ losses, gradient

    bounds = [(0, None)] * classes + [(None, None)] * classes
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-12}).x
    return VectorScaling(fitted[:classes] / temperature, fitted[classes:])


def _nll(log_probabilities: np.ndarray, true: Pair) -> tuple[np.ndarray, np.ndarray]:
    """Each example's loss (n,), and its gradient in the logits (n, classes)."""
    residuals = np.exp(log_probabilities)
    residuals[true] -= 1
    return -log_probabilities[true], residuals


def _brier(log_probabilities: np.ndarray, true: Pair) -> tuple[np.ndarray, np.ndarray]:
    probabilities, (_, residuals) = np.exp(log_probabilities), _nll(log_probabilities, true)
    centred = residuals - (probabilities * residuals).sum(axis=1, keepdims=True)
    return np.square(residuals).sum(axis=1), 2 * probabilities * centred
