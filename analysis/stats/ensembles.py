"""The mean of several networks' probabilities, and how much its score depends on which networks they are."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

MIN_JACKKNIFE = 3
"""Of two members, each one left alone is no ensemble, so nothing shows how an ensemble varies."""


def mean_prediction(members: Sequence[np.ndarray]) -> np.ndarray:
    """From each member's log-probabilities (n, classes), the log of their mean probability."""
    highest = np.max(members, axis=0)
    return highest + np.log(sum(np.exp(member - highest) for member in members) / len(members))


def pseudo_values(whole: Sequence[float], without: Sequence[float]) -> list[float]:
    """Jackknife pseudo-values (members,), from the ensemble's score with and without each member.

    Both scores are on that member's test examples, which are often the same for all. The values are centred on the mean
    of `whole`. Their SD over √members is the jackknife's estimate of how that mean varies between sets of seeds, so a
    t-test on all of them is the jackknife's test. Fewer than all of them mean nothing.
    """
    gains = [score - rest for score, rest in zip(whole, without, strict=True)]
    return [score + (len(whole) - 1) * (gain - fmean(gains)) for score, gain in zip(whole, gains, strict=True)]


def agreement(first: np.ndarray, second: np.ndarray, labels: np.ndarray) -> float:
    """Whether two networks find the same examples hard, from their log-probabilities (n, classes).

    It is a rank correlation within classes. If the rows are unrelated examples, it is 0 with an SD of about 1/√n.
    """
    sizes, starts = np.bincount(labels)[labels], np.searchsorted(np.sort(labels), labels)
    own = np.arange(len(labels)), labels

    def centred_ranks(log_probabilities: np.ndarray) -> np.ndarray:
        # Ties fall in the order of the rows, so networks that are sure of everything agree.
        return (np.lexsort((log_probabilities[own], labels)).argsort() - starts + 0.5) / sizes - 0.5

    ours, theirs = centred_ranks(first), centred_ranks(second)
    return float(ours @ theirs / (ours @ ours)) if ours.any() else 1.0
