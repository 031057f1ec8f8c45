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


def out_of_fold(name: str, environments: Sequence[Pair], units: np.ndarray | None = None) -> list[np.ndarray]:
    """Each environment's logits, from fits that saw neither the example nor any other of its unit.

    `units` has one value for each example, environment after environment.
    """
    calibrated = [np.array(logits, np.float64) for logits, _ in environments]
    fold_of = np.split(_folds(environments, units), np.cumsum(list(map(len, calibrated)))[:-1])
    for fold in range(FOLDS):
        held_out = [each == fold for each in fold_of]
        rest = [
            (logits[~rows], labels[~rows])
            for (logits, labels), rows in zip(environments, held_out, strict=True)
            if not rows.all()
        ]
        calibrator = CALIBRATORS[name](rest) if rest else TemperatureScaling(1)
        for logits, rows in zip(calibrated, held_out, strict=True):
            logits[rows] = calibrator(logits[rows])
    return calibrated


def _folds(environments: Sequence[Pair], units: np.ndarray | None) -> np.ndarray:
    """Each example's fold. Units are dealt at random, from an order that their content fixes and not their rows."""
    logits, labels = (np.concatenate(side) for side in zip(*environments, strict=True))
    environment = np.repeat(np.arange(len(environments)), [len(labels) for _, labels in environments])
    unit = np.arange(len(labels)) if units is None else np.unique(units, return_inverse=True)[1]
    content = np.ascontiguousarray(logits).view(f"V{logits[0].nbytes}").ravel()
    order = np.lexsort((unit, labels, np.unique(content, return_inverse=True)[1], environment))
    first_rows = order[np.sort(np.unique(unit[order], return_index=True)[1])]
    shuffled = np.random.default_rng(0).permutation(first_rows)
    # One environment after the other, so that each is spread over the folds.
    dealt = shuffled[environment[shuffled].argsort(kind="stable")]
    return unit[dealt].argsort()[unit] % FOLDS
