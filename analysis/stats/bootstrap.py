"""Intervals over examples, with the models held fixed.

This is Rubin's Bayesian bootstrap: in each draw, every unit gets an exponential weight. A unit is an example, or all
the examples of one patient. It has the same weight wherever it occurs, so differences are paired, and a mean over
seeds or environments that share examples is not taken for a mean over more examples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...trainables.metrics import ECE_BINS, equal_width_bins, top_label
from ...trainables.metrics.example_terms import EXAMPLE_TERMS
from .calibration import equal_mass_bins
from .paired import ALPHA, t_quantile

DRAWS = 2000
MIN_UNITS = 10
BLOCK_UNITS = 1024
CACHED_BLOCKS = 16
CLEAR_SIGN = 2.0
"""A bin's gap has a known sign if it is this many standard errors from zero."""
BINNED_ESTIMATORS = {"equal-width": equal_width_bins, "equal-mass": equal_mass_bins}
"""The ECE estimators that have an interval."""


@dataclass(frozen=True)
class Draws:
    """A statistic, and what it may be on other examples."""

    value: float
    low: np.ndarray
    """Shape (draws,). It gives the interval's lower end."""
    high: np.ndarray
    """It differs from `low` where the statistic has a kink, as an absolute value or a minimum has."""
    units: int
    """The fewest that any of its parts rests on."""

    def __neg__(self) -> "Draws":
        return Draws(-self.value, -self.high, -self.low, self.units)

    def __sub__(self, other: "Draws") -> "Draws":
        units = min(self.units, other.units)
        return Draws(self.value - other.value, self.low - other.high, self.high - other.low, units)

    def interval(self) -> tuple[float, float] | None:
        """95%. None with too few units, or if nothing varied, as when every prediction is right."""
        if (n := self.units) < MIN_UNITS or max(np.ptp(self.low), np.ptp(self.high)) < 1e-9:
            return None
        # Hesterberg's expansion. Plain percentiles are too narrow with few units, as z is beside Student's t.
        z = t_quantile(n - 1, 1 - ALPHA / 2) * math.sqrt((n + 1) / (n - 1))
        tail = math.erfc(z / math.sqrt(2)) / 2
        return float(np.quantile(self.low, tail)), float(np.quantile(self.high, 1 - tail))


def mean_of(parts: Sequence[Draws], weights: Sequence[float] | None = None) -> Draws:
    value, low, high = (
        np.average([getattr(part, name) for part in parts], axis=0, weights=weights)
        for name in ("value", "low", "high")
    )
    return Draws(float(value), low, high, min(part.units for part in parts))


def least(parts: Sequence[Draws]) -> Draws:
    """The part that came out least may have had bad luck, so the upper end allows for any part that could be least."""
    first = min(parts, key=lambda part: part.value)
    near = [part for part in parts if np.quantile((part - first).low, ALPHA / 2) <= 0]
    high = first.value + np.max([part.high - part.value for part in near], axis=0)
    return Draws(first.value, np.min([part.low for part in parts], axis=0), high, min(part.units for part in near))


def greatest(parts: Sequence[Draws]) -> Draws:
    return -least([-part for part in parts])


class Bootstrap:
    """In its methods, `units` (n,) numbers each example's unit, from 0."""

    def __init__(self, draws: int = DRAWS, seed: int = 0) -> None:
        self.draws, self.seed = draws, seed
        self._blocks: dict[int, np.ndarray] = {}

    def mean(self, values: np.ndarray, units: np.ndarray) -> Draws:
        """Of values (n,)."""
        value = float(values.mean())
        means = value + self._weighted_sums(values - value, np.zeros(len(values), int), units)[0]
        return Draws(value, means, means, len(np.unique(units)))

    def binned_error(self, confidence: np.ndarray, correct: np.ndarray, bin_of: np.ndarray, units: np.ndarray) -> Draws:
        """The ECE over these bins. All shapes are (n,).

        It sums the bins' absolute gaps, which noise raises wherever a gap is near zero. Recomputing it in each draw
        would add that bias again, and miss the ECE of a well calibrated model. So the lower end takes off all that
        noise could have added in such bins (after Fang and Santos 2019), and the upper end keeps each gap's sign.
        """
        residuals, bin_of = correct - confidence, np.unique(bin_of, return_inverse=True)[1]
        gaps = np.bincount(bin_of, residuals)[:, None] / len(residuals)
        noise = self._weighted_sums(residuals, bin_of, units) - gaps
        signed, value = np.where(gaps < 0, -noise, noise), float(np.abs(gaps).sum())
        is_clear = np.abs(gaps) > CLEAR_SIGN * noise.std(axis=1, keepdims=True)
        low = np.where(is_clear, signed, -np.abs(noise)).sum(axis=0)
        return Draws(value, value + low, value + signed.sum(axis=0), len(np.unique(units)))

    def _weighted_sums(self, values: np.ndarray, bin_of: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Shape (bins, draws): the sum of each bin's values, under weights that sum to 1 over all examples."""
        from scipy.sparse import csc_array

        bins, blocks = bin_of.max() + 1, np.unique(units // BLOCK_UNITS).tolist()
        # A last row counts each unit's examples.
        places = np.concatenate([bin_of, np.full(len(units), bins)]), np.tile(units, 2)
        shape = bins + 1, (blocks[-1] + 1) * BLOCK_UNITS
        by_unit = csc_array((np.concatenate([values, np.ones(len(units))]), places), shape)
        sums = np.zeros((bins + 1, self.draws))
        for block in blocks:
            sums += by_unit[:, block * BLOCK_UNITS : (block + 1) * BLOCK_UNITS] @ self._weights(block)
        return sums[:-1] / sums[-1]

    def _weights(self, block: int) -> np.ndarray:
        if block in self._blocks:
            return self._blocks[block]
        weights = np.random.default_rng([self.seed, block]).standard_exponential((BLOCK_UNITS, self.draws))
        if len(self._blocks) < CACHED_BLOCKS:
            self._blocks[block] = weights
        return weights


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
        return bootstrap.mean(EXAMPLE_TERMS[metric](logits, labels), units)
    confidence, correct = top_label(logits, labels)
    return bootstrap.binned_error(confidence, correct, BINNED_ESTIMATORS[estimator](confidence, bins), units)
