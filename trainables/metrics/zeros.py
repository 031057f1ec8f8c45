"""A probability of zero among logits, which must be finite. Imported predictions and `test_classes` give some."""

import math
from collections.abc import Sequence

import numpy as np

from .groups import Pair

ZERO = -1e30
"""It acts as minus infinity: its probability is exactly 0 under any temperature, and adding a logit leaves it as is."""
EXCLUDED = -1e35
"""A zero for a class that cannot be the answer, which no calibrator may raise."""


def is_zero(logits: np.ndarray) -> np.ndarray:
    """Also after a temperature."""
    return logits < ZERO / 1e3


def true_nll(mean: float) -> float:
    """Infinite if any example in that mean has the probability zero."""
    return math.inf if mean > -ZERO / 1e12 else mean


def has_infinite_nll(environments: Sequence[Pair]) -> bool:
    """Some example's own class has the probability zero, which no scale can raise."""
    return any(is_zero(logits[np.arange(len(labels)), labels]).any() for logits, labels in environments)
