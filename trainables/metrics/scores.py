"""Accuracy and calibration of logits, in float64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .auroc import auroc, keeping_ties
from .blocks import row_blocks
from .definitions import Values

ECE_BINS = 10


class Outcomes(NamedTuple):
    """Each has shape (n,), unless it says otherwise."""

    predicted: np.ndarray
    confidence: np.ndarray
    nll: np.ndarray
    brier: np.ndarray
    entropy: np.ndarray
    mean_probabilities: np.ndarray
    """Shape (classes,)."""


PER_EXAMPLE: dict[str, Callable[[Outcomes, np.ndarray], np.ndarray]] = {
    "acc": lambda outcomes, labels: (outcomes.predicted == labels).astype(np.float64),
    "nll": lambda outcomes, labels: outcomes.nll,
    "brier": lambda outcomes, labels: outcomes.brier,
}
"""The metrics that are `within_class`, as each example's term (n,). That gives their means, groups and intervals."""


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Of shape (n, classes). Values that look like probabilities are still taken as logits."""
    logits = np.asarray(logits, dtype=np.float64)
    if not np.isfinite(logits).all():
        raise ValueError("a logit is not finite")
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def outcomes_of(logits: np.ndarray, labels: np.ndarray) -> Outcomes:
    confidence, nll, brier, entropy = np.empty((4, len(labels)))
    outcomes = Outcomes(np.empty(len(labels), np.int64), confidence, nll, brier, entropy, np.zeros(logits.shape[1]))
    for rows in row_blocks(logits):
        log_probabilities = log_softmax(logits[rows])
        probabilities = np.exp(log_probabilities)
        true = np.arange(len(probabilities)), labels[rows]
        outcomes.predicted[rows] = logits[rows].argmax(axis=1)
        outcomes.confidence[rows] = keeping_ties(probabilities.max(axis=1), logits, decimals=14)
        outcomes.nll[rows] = -log_probabilities[true]
        outcomes.entropy[rows] = -np.einsum("ij,ij->i", probabilities, log_probabilities)
        outcomes.mean_probabilities[:] += probabilities.sum(axis=0) / len(labels)
        probabilities[true] -= 1
        outcomes.brier[rows] = np.square(probabilities).sum(axis=1)
    return outcomes


def top_label(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each example's top confidence, and whether that prediction is right."""
    outcomes = outcomes_of(logits, labels)
    return outcomes.confidence, outcomes.predicted == labels


def equal_width_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Each example's bin. A bin is (low, high]."""
    return np.searchsorted(np.arange(1, bins) / bins, confidence, side="left")


def binned_error(confidence: np.ndarray, correct: np.ndarray, bin_of: np.ndarray) -> float:
    """The mean gap between accuracy and confidence over bins, weighted by their sizes. All shapes are (n,)."""
    return float(np.abs(np.bincount(bin_of, weights=correct - confidence)).sum() / len(confidence))


def ece(confidence: np.ndarray, correct: np.ndarray, bins: int = ECE_BINS) -> float:
    """Top-label L1 expected calibration error over equal-width bins."""
    return binned_error(confidence, correct, equal_width_bins(confidence, bins))


def _information(outcomes: Outcomes) -> float:
    """The entropy of the mean prediction, less the mean entropy. It is high for confident and diverse predictions."""
    mean = outcomes.mean_probabilities[outcomes.mean_probabilities > 0]
    # Not `@`, whose last digit depends on the kernel that BLAS picks.
    return max(0.0, float(-(mean * np.log(mean)).sum() - outcomes.entropy.mean()))


def score(logits: np.ndarray, labels: np.ndarray, with_auroc: bool = True) -> Values:
    """Every metric in METRICS that is defined, from logits of shape (n, classes) and class numbers of shape (n,)."""
    outcomes = outcomes_of(logits, labels)
    confidence, correct = outcomes.confidence, outcomes.predicted == labels
    # Means over classes take those among the labels, as WILDS does. Predicting any other class is only a miss.
    members = np.bincount(labels, minlength=logits.shape[1])
    present = np.flatnonzero(members)
    right = np.bincount(labels, weights=correct)[present]
    predicted = np.bincount(outcomes.predicted, minlength=logits.shape[1])[present]
    values: Values = {
        "n": len(labels),
        "classes": len(present),
        **{name: float(terms(outcomes, labels).mean()) for name, terms in PER_EXAMPLE.items()},
        "ece": ece(confidence, correct),
        "overconfidence": float(confidence.mean() - correct.mean()),
        "balanced_acc": float((right / members[present]).mean()),
        "f1": float((2 * right / (members[present] + predicted)).mean()),
        "infomax": _information(outcomes),
    }
    return values | {"auroc": auroc(logits, labels)} if with_auroc and len(present) > 1 else values
