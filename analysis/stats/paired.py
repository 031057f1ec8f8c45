"""Comparisons over seeds, paired wherever the seeds are.

They use scipy.special, imported late, because importing scipy.stats takes longer than printing a table.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev

import numpy as np

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 1000


@dataclass(frozen=True)
class Difference:
    n: int
    mean: float
    sd: float | None
    """None for one seed, as are `interval` and `p`."""
    interval: tuple[float, float] | None
    """95%, for this comparison alone."""
    p: float | None
    """Two-sided, before any correction."""


@cache
def t_quantile(degrees: float, probability: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, probability))


def paired_difference(differences: Sequence[float]) -> Difference:
    """Student's t on the differences (seeds,)."""
    n, mean = len(differences), fmean(differences)
    if n < 2:
        return Difference(n, mean, None, None, None)
    sd = stdev(differences)
    if sd <= 1e-9:
        # Accuracies are counts, so a few seeds can tie by chance, and t would be infinite. Use the sign test.
        return Difference(n, mean, 0.0, None, 1.0 if abs(mean) <= 1e-9 else 2.0 ** (1 - n))
    return Difference(n, mean, sd, *_interval_and_p(mean, sd / math.sqrt(n), n - 1))


def unpaired_difference(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
    """Welch's t on two samples (seeds,). `n` is the smaller one's size, and `sd` that of one seed less another."""
    n, mean = min(len(ours), len(theirs)), fmean(ours) - fmean(theirs)
    if n < 2:
        return Difference(n, mean, None, None, None)
    if (sd := math.hypot(stdev(ours), stdev(theirs))) <= 1e-9:
        return Difference(n, mean, 0.0, None, None)
    squared_errors = [(stdev(side) ** 2 / len(side), len(side)) for side in (ours, theirs)]
    total = sum(squared for squared, _ in squared_errors)
    degrees = total**2 / sum(squared**2 / (size - 1) for squared, size in squared_errors)
    return Difference(n, mean, sd, *_interval_and_p(mean, math.sqrt(total), degrees))


def _interval_and_p(mean: float, error: float, degrees: float) -> tuple[tuple[float, float], float]:
    from scipy.special import stdtr

    half_width = t_quantile(degrees, 1 - ALPHA / 2) * error
    return (mean - half_width, mean + half_width), float(2 * stdtr(degrees, -abs(mean) / error))


def pooled_p(differences: Sequence[Sequence[float]]) -> list[float]:
    """Two-sided p (columns,) for differences (columns, seeds) from one baseline, with their variances pooled.

    This is the contrast of a repeated-measures ANOVA, with Greenhouse and Geisser's degrees of freedom. No column's
    variance is taken as less than its own, or one noisy column among steady ones would often be marked.
    """
    from scipy.special import stdtr

    values = np.array(differences, dtype=float)
    columns, n = values.shape
    residuals = np.vstack([np.zeros(n), values - values.mean(axis=1, keepdims=True)])
    residuals -= residuals.mean(axis=0)
    products = residuals.T @ residuals
    if (squares := np.trace(products)) <= 1e-18:
        return [1.0] * columns
    degrees = (n - 1) * squares**2 / np.square(products).sum()
    variances = np.maximum(values.var(axis=1, ddof=1), 2 * squares / (columns * (n - 1)))
    return (2 * stdtr(degrees, -np.abs(values.mean(axis=1)) / np.sqrt(variances / n))).tolist()


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment of p-values (tests,). It bounds the chance of any false claim, however they depend."""
    adjusted, largest = [0.0] * len(p_values), 0.0
    for rank, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = adjusted[position] = max(largest, min(1.0, (len(p_values) - rank) * p_values[position]))
    return adjusted


def adjusted_p(paired: Sequence[float], pooled: Sequence[float | None]) -> list[float]:
    """Corrected p (tests,) for one family, from each test's paired p (tests,) and its pooled p, if it has one."""
    # With two tests, each gets half of the level. The pooled one is conservative enough to need no doubling.
    combined = [p if other is None else min(2 * p, other) for p, other in zip(paired, pooled, strict=True)]
    # Never below the paired p, so that no difference is significant whose own interval includes zero.
    return [max(p, adjusted) for p, adjusted in zip(paired, holm(combined), strict=True)]


def seeds_needed(mean: float, sd: float, comparisons: int) -> int | None:
    """Seeds that would detect a true difference of this size four times in five. None past MAX_SEEDS."""
    level = 1 - ALPHA / comparisons / 2

    def enough(n: int) -> bool:
        return math.sqrt(n) * abs(mean) >= sd * (t_quantile(n - 1, level) + t_quantile(n - 1, POWER))

    return next((n for n in range(2, MAX_SEEDS + 1) if enough(n)), None)
