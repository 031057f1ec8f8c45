"""Importance weights: how much likelier an example is in the target than in the source.

They are fitted on a model's logits (n, classes) and not on its features, so they need nothing but saved predictions.
A shift that leaves no trace in the logits goes unseen.
"""

import numpy as np

from ...trainables.metrics import log_softmax

FOLDS = 5
LIMIT = 30
"""On log-probabilities and log-weights. A class that is ruled out has none that is finite."""


def importance_weights(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each example of either side, from a logistic regression that tells the sides apart.

    Each weight comes from a fit that left its example out, since a fit tells its own examples apart too well.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    if min(len(source), len(target)) < FOLDS:
        return np.ones(len(source)), np.ones(len(target))
    sides = _summaries(source), _summaries(target)
    # By the rank of the entropy, so that the order of the rows changes nothing.
    folds = np.concatenate([side[:, -1].argsort().argsort() % FOLDS for side in sides])
    both, is_target = np.concatenate(sides), np.repeat([0, 1], [len(source), len(target)])
    both = (both - both.mean(axis=0)) / np.maximum(both.std(axis=0), 1e-6)
    classifier = LogisticRegression(max_iter=1000)
    log_odds = cross_val_predict(classifier, both, is_target, cv=PredefinedSplit(folds), method="decision_function")
    weights = np.exp(log_odds.clip(-LIMIT, LIMIT)) * len(source) / len(target)
    return weights[: len(source)], weights[len(source) :]


def _summaries(logits: np.ndarray) -> np.ndarray:
    """The centred logits, the lead of the top class, and the entropy. The last two show a fall in confidence."""
    log_p = np.maximum(log_softmax(logits), -LIMIT)
    second, first = np.partition(log_p, -2, axis=1)[:, -2:].T
    entropy = -(np.exp(log_p) * log_p).sum(axis=1)
    return np.column_stack([log_p - log_p.mean(axis=1, keepdims=True), first - second, entropy])


def effective_size(weights: np.ndarray) -> float:
    """So many equally weighted examples would give a mean of the same variance."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def weighted_accuracy(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> float:
    """Importance-weighted validation (Sugiyama et al. 2007), with weights that are scaled to sum to one."""
    return float(np.average(source.argmax(axis=1) == labels, weights=importance_weights(source, target)[0]))
