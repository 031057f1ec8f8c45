"""Which predictions are wrong, how confidently, and in which classes."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ...trainables.metrics.blocks import row_blocks


def top_log_odds(logits: np.ndarray) -> np.ndarray:
    """Of each row's top class against all others. It orders rows as confidence does, also where that rounds to 1.

    >>> top_log_odds(np.array([[0.0, 50.0], [60.0, 0.0]])).tolist()
    [50.0, 60.0]
    """
    odds = np.empty(len(logits))
    for rows in row_blocks(logits):
        ordered = np.sort(logits[rows].astype(np.float64), axis=1)
        odds[rows] = ordered[:, -1] - logsumexp(ordered[:, :-1], axis=1)
    return odds


class ClassResult(NamedTuple):
    examples: int
    right: int
    taken_for: dict[int, int]
    """How many of its examples went to each other class."""


def by_class(predicted: np.ndarray, labels: np.ndarray) -> dict[int, ClassResult]:
    """For each class among the labels. Both arrays have shape (n,).

    >>> by_class(np.array([0, 2, 2]), np.array([0, 0, 0]))
    {0: ClassResult(examples=3, right=1, taken_for={2: 2})}
    """
    pairs, counts = np.unique(np.column_stack([labels, predicted]), axis=0, return_counts=True)
    rows: dict[int, dict[int, int]] = {}
    for (label, prediction), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        rows.setdefault(label, {})[prediction] = count
    return {label: ClassResult(sum(row.values()), row.pop(label, 0), row) for label, row in rows.items()}
