"""Estimators of expected calibration error (ECE), and the numbers in a reliability diagram.

Each estimator takes `confidence` (n,), the top class's probability, and `correct` (n,), whether that class is the
label. Each returns a fraction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...trainables.metrics import ECE_BINS, binned_error, ece, equal_width_bins

SMOOTH_GRID = 2048
FLOOR_DRAWS = 100
FLOOR_BLOCK = 2**16
"""The random numbers that are drawn at once."""
MAX_BINS = 10**6


def equal_mass_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Each example's bin (n,). Rank r goes to bin ⌊rB/n⌋. Ties share their lowest rank, so order cannot matter."""
    return np.searchsorted(np.sort(confidence), confidence, side="left") * bins // len(confidence)


def equal_mass_ece(confidence: np.ndarray, correct: np.ndarray, bins: int) -> float:
    return binned_error(confidence, correct, equal_mass_bins(confidence, bins))


def debiased_ece(confidence: np.ndarray, correct: np.ndarray, bins: int) -> float:
    """The L2 error of Kumar et al. 2019 over equal-mass bins, less what sampling noise adds to it."""
    bin_of = equal_mass_bins(confidence, bins)
    counts = np.bincount(bin_of)
    filled = counts > 1
    accuracy, mean = (np.bincount(bin_of, values)[filled] / counts[filled] for values in (correct, confidence))
    terms = (accuracy - mean) ** 2 - accuracy * (1 - accuracy) / (counts[filled] - 1)
    return max(0.0, float(counts[filled] @ terms) / len(confidence)) ** 0.5


def sweep_ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Roelofs et al. 2022: equal-mass ECE with the most bins up to which accuracy never falls from bin to bin."""
    order, n = np.argsort(confidence), len(confidence)
    ordered, cumulative_correct = confidence[order], np.concatenate([[0], np.cumsum(correct[order])])
    lowest_rank = np.searchsorted(ordered, ordered, side="left")

    def monotonic(bins: int) -> bool:
        edges = np.unique(np.searchsorted(lowest_rank, -(-np.arange(bins + 1) * n // bins), side="left"))
        return bool((np.diff(np.diff(cumulative_correct[edges]) / np.diff(edges)) >= 0).all())

    # If the finest bins are monotonic then all are, and trying each would take time n².
    bins = n if monotonic(n) else next(count - 1 for count in range(2, n + 1) if not monotonic(count))
    return equal_mass_ece(confidence, correct, bins)


def smooth_ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Błasiok and Nakkiran 2023: residuals under a reflected Gaussian kernel whose width equals the result."""
    cells = np.minimum((confidence * SMOOTH_GRID).astype(int), SMOOTH_GRID - 1)
    residuals = np.bincount(cells, correct - confidence, SMOOTH_GRID) / len(confidence)
    # Reflecting at 0 and 1 makes the signal periodic, so smoothing is a product of spectra.
    spectrum = np.fft.rfft(np.concatenate([residuals, residuals[::-1]]))
    frequencies = np.pi * np.arange(len(spectrum))

    def error(width: float) -> float:
        smoothed = np.fft.irfft(spectrum * np.exp(-0.5 * (frequencies * width) ** 2))
        return float(np.abs(smoothed[:SMOOTH_GRID]).sum())

    # Bisect for the width at which the error equals the width.
    low, high = 0.0, 1.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if error(middle) > middle else (low, middle)
    return error(high)


def _equal_width_floor(confidence: np.ndarray, bins: int, random: np.random.Generator) -> float:
    """The bins do not depend on the draw, so a block of draws is scored at once, each in bins of its own."""
    filled, bin_of = np.unique(equal_width_bins(confidence, bins), return_inverse=True)
    block, total = max(1, FLOOR_BLOCK // len(confidence)), 0.0
    for start in range(0, FLOOR_DRAWS, block):
        draws = min(block, FLOOR_DRAWS - start)
        correct = random.random((draws, len(confidence))) < confidence
        own_bins = bin_of + len(filled) * np.arange(draws)[:, None]
        total += draws * binned_error(np.tile(confidence, draws), correct.ravel(), own_bins.ravel())
    return total / FLOOR_DRAWS


ESTIMATORS: dict[str, tuple[Callable[[np.ndarray, np.ndarray, int], float], str]] = {
    "equal-width": (ece, "L1, {bins} equal-width bins"),
    "equal-mass": (equal_mass_ece, "L1, {bins} equal-mass bins"),
    "debiased": (debiased_ece, "debiased L2, {bins} equal-mass bins"),
    "sweep": (lambda confidence, correct, _: sweep_ece(confidence, correct), "L1, monotonic sweep"),
    "smooth": (lambda confidence, correct, _: smooth_ece(confidence, correct), "smooth ECE"),
}
"""For each name of `--ece`: a function of confidence, correct and bins, and the caption's words for it."""


@dataclass(frozen=True)
class Estimator:
    """One of ESTIMATORS with its options, as in `Estimator("equal-mass", bins=15)(confidence, correct)`."""

    name: str = "equal-width"
    bins: int = ECE_BINS
    batch: int | None = None
    """Average over random batches of this size, as some papers do. That is biased upward."""

    def __call__(self, confidence: np.ndarray, correct: np.ndarray, seed: int = 0) -> float:
        estimate, n = ESTIMATORS[self.name][0], len(confidence)
        if self.batch is None or self.batch >= n:
            return estimate(confidence, correct, self.bins)
        order = np.random.default_rng(seed).permutation(n)
        batches = np.split(order, range(self.batch, n, self.batch))
        return sum(len(rows) * estimate(confidence[rows], correct[rows], self.bins) for rows in batches) / n

    def floor(self, confidence: np.ndarray, seed: int = 0) -> float:
        """What a perfectly calibrated model with these confidences would score, on average."""
        random = np.random.default_rng(seed)
        if self.name == "equal-width" and self.batch is None:
            return _equal_width_floor(confidence, self.bins, random)
        draws = (self(confidence, random.random(len(confidence)) < confidence, seed) for _ in range(FLOOR_DRAWS))
        return sum(draws) / FLOOR_DRAWS

    def short_name(self) -> str:
        """How it differs from the default."""
        parts = [self.name * (self.name != Estimator.name), f"{self.bins} bins" * (self.bins != ECE_BINS)]
        return ", ".join(filter(None, [*parts, f"batches of {self.batch}" * bool(self.batch)]))

    def describe(self) -> str:
        method = "top-label, " + ESTIMATORS[self.name][1].format(bins=self.bins)
        if self.batch:
            return f"{method}, averaged over seeded random batches of {self.batch}, which is biased upward"
        return f"{method}, on each environment's whole split"


DEFAULT_ESTIMATOR = Estimator()
"""That of the ECE in a record."""


@dataclass(frozen=True)
class Bins:
    """Equal-width bins of confidence. Each array has the shape (bins,), and an empty bin's means are NaN."""

    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def filled(self) -> np.ndarray:
        """The positions of the bins that hold an example."""
        return np.flatnonzero(self.counts)

    def spans(self, length: float = 1) -> tuple[np.ndarray, float]:
        """Each bin's left edge (bins,) and their common width, on an axis of this length."""
        width = length / len(self.counts)
        return np.arange(len(self.counts)) * width, width


def reliability(confidence: np.ndarray, correct: np.ndarray, bins: int) -> Bins:
    """From top confidences (n,) and whether each prediction is right (n,)."""
    bin_of = equal_width_bins(confidence, bins)
    counts = np.bincount(bin_of, minlength=bins)
    divisor = np.where(counts > 0, counts, np.nan)
    return Bins(counts, np.bincount(bin_of, confidence, bins) / divisor, np.bincount(bin_of, correct, bins) / divisor)


def mean_over_runs(runs: Sequence[Bins]) -> Bins:
    """A bin's confidence and accuracy are means over the runs that have examples in it."""
    counts = np.array([run.counts for run in runs])
    filled = np.count_nonzero(counts, axis=0)
    divisor = np.where(filled > 0, filled, np.nan)
    return Bins(
        counts.mean(axis=0),
        np.nansum([run.confidence for run in runs], axis=0) / divisor,
        np.nansum([run.accuracy for run in runs], axis=0) / divisor,
    )


def accuracy_range(runs: Sequence[Bins]) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's lowest (bins,) and highest (bins,) accuracy in any run."""
    accuracies = np.array([run.accuracy for run in runs])
    return np.fmin.reduce(accuracies), np.fmax.reduce(accuracies)
