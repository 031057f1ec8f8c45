"""Metrics as means of a term for each example. A metric that is in EXAMPLE_TERMS gets intervals over examples.

AUROC, balanced accuracy and F1 are such means to first order, and an example's term is then the metric plus that
example's influence on it. For AUROC, this gives the variance of DeLong et al. 1988.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .auroc import log_odds
from .scores import PER_EXAMPLE, outcomes_of


def _own_terms(metric: str, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return PER_EXAMPLE[metric](outcomes_of(logits, labels), labels)


def _correct(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (logits.argmax(axis=1) == labels).astype(np.float64)


def _balanced_acc_terms(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return _ratio_terms(_correct(logits, labels), labels, [labels], logits.shape[1])


def _f1_terms(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return _ratio_terms(2 * _correct(logits, labels), labels, [labels, logits.argmax(axis=1)], logits.shape[1])


def _ratio_terms(credit: np.ndarray, labels: np.ndarray, counted: list[np.ndarray], classes: int) -> np.ndarray:
    """For a mean, over the classes in `labels`, of a class's credit divided by how often `counted` names it."""
    is_present = np.bincount(labels, minlength=classes) > 0
    counts = sum(np.bincount(each, minlength=classes) for each in counted)
    inverse = np.divide(1, counts, out=np.zeros(classes), where=is_present)
    ratios = np.bincount(labels, credit, classes) * inverse
    influence = credit * inverse[labels] - sum((ratios * inverse)[each] for each in counted)
    return (ratios.sum() + len(labels) * influence) / is_present.sum()


def _auroc_terms(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    odds, present, terms = log_odds(logits), np.unique(labels), np.zeros(len(labels))
    for label in present:
        is_member = labels == label
        members, others = odds[is_member, label], odds[~is_member, label]
        wins, losses = _share_below(members, others), 1 - _share_below(others, members)
        terms += (area := wins.mean())
        terms[is_member] += (wins - area) * len(labels) / len(members)
        terms[~is_member] += (losses - area) * len(labels) / len(others)
    return terms / len(present)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of the others that it exceeds. A tie counts half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(others))


EXAMPLE_TERMS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    **{name: partial(_own_terms, name) for name in PER_EXAMPLE},
    "overconfidence": lambda logits, labels: outcomes_of(logits, labels).confidence - _correct(logits, labels),
    "auroc": _auroc_terms,
    "balanced_acc": _balanced_acc_terms,
    "f1": _f1_terms,
}
"""From logits (n, classes) and labels (n,), the terms (n,) whose mean is the metric."""
