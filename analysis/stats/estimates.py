"""Estimating a model's accuracy on inputs that have no labels. `source` and `target` are logits (n, classes).

None of them can notice that the labels follow another rule than in training.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ...trainables.metrics import log_softmax
from ...trainables.metrics.groups import Pair
from .importance import weighted_accuracy

TITLES = {"confidence": "Confidence", "doc": "DoC", "atc": "ATC", "iwv": "IWV", "agreement": "Agreement"}


def mean_confidence(target: np.ndarray) -> float:
    return float(np.exp(log_softmax(target).max(axis=1)).mean())


def difference_of_confidences(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> float:
    """Guillory et al. 2021: the accuracy on held-out source examples, less the fall in mean confidence."""
    accuracy = (source.argmax(axis=1) == labels).mean()
    return float(np.clip(accuracy + mean_confidence(target) - mean_confidence(source), 0, 1))


def thresholded_confidence(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> float:
    """Garg et al. 2022: the share of the target that reaches a threshold. On the source, that share is the accuracy.

    Where several source examples lie on the threshold, only some may pass, and the same share of the target's does.
    """
    if not (right := int((source.argmax(axis=1) == labels).sum())):
        return 0.0
    known, new = _log_odds(source), _log_odds(target)
    threshold = np.sort(known)[-right]
    share_of_ties = (right - (known > threshold).sum()) / (known == threshold).sum()
    return float((new > threshold).mean() + share_of_ties * (new == threshold).mean())


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of the top class (n,). They order examples as its probability does, which would round to 1 and tie."""
    ordered = np.sort(np.asarray(logits, np.float64), axis=1)
    return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)


def seed_agreement(target: np.ndarray, others: Sequence[np.ndarray]) -> float:
    """Jiang et al. 2022: how often another seed predicts the same class. `others` has each one's classes (n,)."""
    return fmean((other == target.argmax(axis=1)).mean() for other in others)


def estimate_accuracy(
    target: np.ndarray, validation: Sequence[Pair] = (), other_seeds: Sequence[np.ndarray] = ()
) -> dict[str, float]:
    """Each of TITLES that these allow, as a fraction. The logits and labels of `validation` are pooled."""
    found = {"confidence": mean_confidence(target)}
    if validation:
        source, labels = (np.concatenate(side) for side in zip(*validation, strict=True))
        found["doc"] = difference_of_confidences(source, labels, target)
        found["atc"] = thresholded_confidence(source, labels, target)
        found["iwv"] = weighted_accuracy(source, labels, target)
    if other_seeds:
        found["agreement"] = seed_agreement(target, other_seeds)
    return found
