"""Calibrators, which turn a trained network's logits into better calibrated ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .groups import Pair
from .isotonic import fit_isotonic
from .temperature import fit_temperature
from .vector_scaling import fit_vector_scaling

TEMPERATURE = "temperature"
FOLDS = 5

Calibrator = Callable[[np.ndarray], np.ndarray]
"""From logits of shape (n, classes) to finite float64 logits of that shape."""


@dataclass(frozen=True)
class TemperatureScaling:
    temperature: float

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return np.divide(logits, self.temperature, dtype=np.float64)


CALIBRATORS: dict[str, Callable[[Sequence[Pair]], Calibrator]] = {
    TEMPERATURE: lambda environments: TemperatureScaling(fit_temperature(environments)),
    "vector": fit_vector_scaling,
    "isotonic": fit_isotonic,
    "robust-isotonic": partial(fit_isotonic, worst=True),
}
"""By the name that `--calibrate` takes. Each is fitted on the logits and labels of each validation environment.

Only a temperature is sure to leave the predicted class as it was.
"""


def fit_folds(name: str, environments: Sequence[Pair]) -> list[Calibrator]:
    """For each fold of the examples, a calibrator that was fitted on the others."""
    fitted: list[Calibrator] = []
    for held_out in _folds(environments):
        rest = [
            (logits[~rows], labels[~rows])
            for (logits, labels), rows in zip(environments, held_out, strict=True)
            if not rows.all()
        ]
        fitted.append(CALIBRATORS[name](rest) if rest else TemperatureScaling(1))
    return fitted


def out_of_fold(fitted: Sequence[Calibrator], environments: Sequence[Pair]) -> list[np.ndarray]:
    """Each environment's logits after `fit_folds`, where no example's come from a fit that saw it."""
    calibrated = [np.array(logits, np.float64) for logits, _ in environments]
    for calibrator, held_out in zip(fitted, _folds(environments), strict=True):
        for logits, rows in zip(calibrated, held_out, strict=True):
            logits[rows] = calibrator(logits[rows])
    return calibrated


def _folds(environments: Sequence[Pair]) -> list[list[np.ndarray]]:
    """For each fold, a mask for each environment. They ignore the labels, so a held-out example is like a new one."""
    sizes, random = [len(labels) for _, labels in environments], np.random.default_rng(0)
    fold_of = [(end + random.permutation(size)) % FOLDS for end, size in zip(np.cumsum(sizes), sizes, strict=True)]
    return [[each == fold for each in fold_of] for fold in range(FOLDS)]
