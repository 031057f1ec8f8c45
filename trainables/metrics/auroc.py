"""The area under the ROC curve, exactly, in memory that does not grow with examples × classes."""

from statistics import fmean

import numpy as np

from .blocks import row_blocks


def auroc(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean, over the classes in `labels`, of one class against the rest. There must be at least two.

    For each class, that is the share of pairs of a member and a non-member that are ranked rightly. A tie counts half.
    """
    blocks, counts = row_blocks(logits), np.bincount(labels)
    own = np.empty(len(labels))
    for rows in reversed(blocks):
        odds = log_odds(logits[rows])
        own[rows] = odds[np.arange(len(odds)), labels[rows]]
    ordered, ends = own[np.lexsort((own, labels))], counts.cumsum().tolist()
    members = {label: ordered[ends[label] - n : ends[label]] for label, n in enumerate(counts.tolist()) if n}

    half_wins = dict.fromkeys(members, 0)
    for rows in blocks:
        # The first pass ended on the first block, which in a small split is the only one.
        by_class = np.ascontiguousarray((log_odds(logits[rows]) if rows.start else odds).T)
        by_class.sort()
        for label, values in members.items():
            half_wins[label] += _half_wins(values, by_class[label])
    # Members also met one another, which gave them exactly half of those pairs.
    sizes = {label: len(values) for label, values in members.items()}
    return fmean((half_wins[label] - n * n) / (2 * n * (len(labels) - n)) for label, n in sizes.items())


def log_odds(logits: np.ndarray) -> np.ndarray:
    """log(p / (1 − p)) of the softmax. It ranks as p does, but where p rounds to 0 or 1 it still tells rows apart."""
    top = np.arange(len(logits)), logits.argmax(axis=1)
    odds = logits - logits[top].astype(np.float64)[:, None]
    odds[top] = -np.inf
    second = odds.max(axis=1, keepdims=True)
    others = np.exp(odds - second)
    total = others.sum(axis=1, keepdims=True)
    odds -= np.log1p(np.exp(second) * (total - others))
    odds[top] = -(second + np.log(total))[:, 0]
    return keeping_ties(odds, logits, decimals=10)


def keeping_ties(values: np.ndarray, logits: np.ndarray, decimals: int) -> np.ndarray:
    """Values that were computed from these logits, without the noise in their last bits.

    Logits in float64 may be the logarithms of probabilities such as a forest's 0.7, which many examples share and
    which lies on a bin's edge. That noise must not rank such examples, or move them to the next bin.
    """
    return values.round(decimals) if logits.dtype == np.float64 else values


def _half_wins(first: np.ndarray, second: np.ndarray) -> int:
    """Over all pairs from two sorted arrays: 2 where the first's value is greater, and 1 for a tie."""
    if len(first) > len(second):
        return 2 * len(first) * len(second) - _half_wins(second, first)
    return int((second.searchsorted(first, "left") + second.searchsorted(first, "right")).sum())
