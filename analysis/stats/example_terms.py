"""Each built-in metric in the form that `Bootstrap` takes.

Most are means over examples. AUROC, balanced accuracy and F1 are so to first order, and an example's term is then the
metric plus that example's influence on it. For AUROC, this gives the variance of DeLong et al. 1988.
"""

import numpy as np

from ...trainables.metrics import ECE_BINS, equal_width_bins, top_label
from ...trainables.metrics.auroc import log_odds
from ...trainables.metrics.scores import outcomes_of
from .bootstrap import Bootstrap, Draws
from .calibration import equal_mass_bins

BINNED_ESTIMATORS = {"equal-width": equal_width_bins, "equal-mass": equal_mass_bins}
"""The ECE estimators that have an interval."""


def metric_draws(
    bootstrap: Bootstrap,
    metric: str,
    logits: np.ndarray,
    labels: np.ndarray,
    units: np.ndarray,
    estimator: str = "equal-width",
    bins: int = ECE_BINS,
) -> Draws:
    """From logits (n, classes), labels (n,) and the number of each example's unit (n,). As fractions."""
    if metric != "ece":
        return bootstrap.mean(example_terms(metric, logits, labels), units)
    confidence, correct = top_label(logits, labels)
    return bootstrap.binned_error(confidence, correct, BINNED_ESTIMATORS[estimator](confidence, bins), units)


def example_terms(metric: str, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Shape (n,). Their mean is the metric."""
    if metric == "auroc":
        return _auroc_terms(logits, labels)
    outcomes = outcomes_of(logits, labels)
    correct = (outcomes.predicted == labels).astype(np.float64)
    if metric == "balanced_acc":
        return _ratio_terms(correct, labels, [labels], logits.shape[1])
    if metric == "f1":
        return _ratio_terms(2 * correct, labels, [labels, outcomes.predicted], logits.shape[1])
    means = {"acc": correct, "nll": outcomes.nll, "brier": outcomes.brier}
    return (means | {"overconfidence": outcomes.confidence - correct})[metric]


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
