"""Telling a label that is a quantity, such as a heart rate, from one whose numbers name classes."""

import numpy as np
import pyarrow as pa

from ..base import NO_REGRESSION
from .number_text import read_numbers
from .sheet import Coded

FEW_CLASSES = 20
"""Up to this many whole numbers are taken for classes, as grades are."""


def numbers_among(names: list[str]) -> np.ndarray:
    return (numbers := _as_numbers(names))[~np.isnan(numbers)]


def is_measurement(labels: Coded) -> bool:
    """Many different fractions."""
    numbers = numbers_among(labels.values)
    return len(numbers) > max(FEW_CLASSES, len(labels.values) / 2) and bool((numbers % 1).any())


def is_quantity(labels: Coded) -> bool:
    """Many values that nearly all differ, or many numbers that fill a range.

    Classes that fill a range start at 0 or 1, and their sizes follow no curve.
    """
    if len(labels.values) <= FEW_CLASSES:
        return False
    if 2 * len(labels.values) > len(labels.codes):
        return True
    numbers = _as_numbers(labels.values)
    order = np.argsort(numbers)[: (~np.isnan(numbers)).sum()]
    if 2 * len(order) <= len(numbers):
        return False
    numbers, sizes = numbers[order], np.log(np.bincount(labels.codes)[order])
    if np.ptp(numbers) <= 2 * len(numbers) and numbers[0] not in (0, 1):
        return True
    # Neighbours are alike in size, and rare at one end at least. Sizes that only fall are classes sorted by size.
    is_smooth = np.mean(np.diff(sizes) ** 2) < sizes.var() and min(sizes[0], sizes[-1]) < min(
        np.log(5), sizes.max() - 2
    )
    return bool(is_smooth and (np.diff(sizes) > 0).any())


def is_scattered(labels: Coded) -> bool:
    """Fractions, or many numbers that lie far apart."""
    numbers = numbers_among(labels.values)
    are_apart = len(numbers) > FEW_CLASSES and np.ptp(numbers) > 2 * len(numbers)
    return bool(2 * len(numbers) > len(labels.values) and ((numbers % 1).any() or are_apart))


def regression_refusal(what: str, labels: Coded) -> str:
    shown = ", ".join(map(repr, labels.values[:3]))
    return f"{what} has {len(labels.values):,} values, such as {shown}, which do not look like classes. {NO_REGRESSION}"


def _as_numbers(names: list[str]) -> np.ndarray:
    reading = read_numbers(pa.array(names, pa.string()))
    return np.fmin(reading.point, reading.comma)
