"""Vector scaling: a scale and a bias for each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .groups import Pair
from .scores import log_softmax
from .temperature import fit_temperature


@dataclass(frozen=True)
class VectorScaling:
    """It scales log-probabilities, since a number added to all of an example's logits must change nothing."""

    scales: np.ndarray
    biases: np.ndarray

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return log_softmax(logits) * self.scales + self.biases


def fit_vector_scaling(environments: Sequence[Pair]) -> VectorScaling:
    """The least mean NLL over environments, under a unit Gaussian prior around the fitted temperature.

    The prior keeps the fit finite for a class that has no examples, or no errors. No scale is negative.
    """
    from scipy.optimize import minimize

    temperature = fit_temperature(environments)
    inputs = np.concatenate([log_softmax(logits) for logits, _ in environments]) / temperature
    n, classes = inputs.shape
    true = np.arange(n), np.concatenate([labels for _, labels in environments])
    weights = np.concatenate([np.full(len(labels), n / len(environments) / len(labels)) for _, labels in environments])
    start = np.concatenate([np.ones(classes), np.zeros(classes)])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(inputs * parameters[:classes] + parameters[classes:])
        residuals = np.exp(log_probabilities)
        residuals[true] -= 1
        moved = parameters - start
        gradient = np.concatenate([weights @ (residuals * inputs), weights @ residuals]) + moved
        return moved @ moved / 2 - weights @ log_probabilities[true], gradient

    bounds = [(0, None)] * classes + [(None, None)] * classes
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-12}).x
    return VectorScaling(fitted[:classes] / temperature, fitted[classes:])
