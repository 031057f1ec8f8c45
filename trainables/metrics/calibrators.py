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


def out_of_fold(name: str, environments: Sequence[Pair]) -> list[np.ndarray]:
    """Each environment's calibrated logits, where no example's come from a fit that saw it.

    The folds ignore the labels, so that a held-out example is to its fit what a new one would be.
    """
    sizes = [len(labels) for _, labels in environments]
    random = np.random.default_rng(0)
    folds = [(start + random.permutation(size)) % FOLDS for start, size in zip(np.cumsum(sizes), sizes, strict=True)]
    calibrated = [np.array(logits, np.float64) for logits, _ in environments]
    for fold in range(FOLDS):
        held = [each == fold for each in folds]
        rest = [
            (logits[~rows], labels[~rows])
            for (logits, labels), rows in zip(environments, held, strict=True)
            if not rows.all()
        ]
        if rest:
            calibrator = CALIBRATORS[name](rest)
            for logits, rows in zip(calibrated, held, strict=True):
                logits[rows] = calibrator(logits[rows])
    return calibrated
