"""Numbers as people and spreadsheets write them, and telling a quantity from numbers that name classes."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base import NO_REGRESSION
from ..core.names import whole_number
from .sheet import Coded

SYMBOL = "[$€£¥₹%]"
SPACE = "[ '’\u00a0\u202f\u2009]"
MARKS = {".": ",", ",": "."}
"""Each decimal mark, and the thousands separator that goes with it."""
FEW_CLASSES = 20
"""Up to this many whole numbers are taken for classes, as grades are."""


class Reading(NamedTuple):
    """Of each distinct cell of a column, under each decimal mark: its value, or NaN if it is no number."""

    point: np.ndarray
    comma: np.ndarray
    symbols: np.ndarray
    """Each cell's currency or per cent sign, or ''."""

    def under(self, mark: str) -> np.ndarray:
        return self.point if mark == "." else self.comma

    @property
    def is_number(self) -> np.ndarray:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def marks(self) -> list[str]:
        """Those under which all of its numbers can be read."""
        return [mark for mark in MARKS if not np.isnan(self.under(mark)[self.is_number]).any()]


def read_numbers(cells: pa.Array) -> Reading:
    symbols = np.full(len(cells), "", "U1")
    if matches(cells, f"{SYMBOL}|−").any():
        signs = pc.replace_substring_regex(cells, f"(?s)^.*({SYMBOL}).*$|^.*$", r"\1")
        symbols = np.array(signs.to_pylist(), "U1")
        cells = pc.replace_substring(cells, "−", "-")
        cells = pc.replace_substring_regex(cells, f"{SPACE}?{SYMBOL}{SPACE}?", "", max_replacements=1)
    return Reading(_values(cells, "."), _values(cells, ","), symbols)


def is_whole(name: str) -> bool:
    return whole_number(name).lstrip("-").isdecimal()


def zeros_matter(column: Coded, parts: np.ndarray) -> bool:
    """Whether `250` and `250.0` are two codes. They are one number if each part of the data sticks to one form."""
    endings = column.renamed(lambda name: re.sub(r"^-?\d+|\d+[eE].*", "", name) if is_whole(name) else "?")
    if len(set(endings.values) - {"?"}) < 2:
        return False
    whole = np.array(endings.values)[endings.codes] != "?"
    return len(np.unique(parts[whole] * len(endings.values) + endings.codes[whole])) > len(np.unique(parts[whole]))


def matches(cells: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _values(cells: pa.Array, mark: str) -> np.ndarray:
    separator = f"(?:[{MARKS[mark]}]|{SPACE})"
    # The groups of two are India's.
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:[{MARKS[mark]}]\d\d)+[{MARKS[mark]}]\d{{3}})"
    valid = matches(cells, rf"^[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$")
    plain = pc.replace_substring(pc.replace_substring_regex(cells.filter(valid), rf"^\+|{separator}", ""), mark, ".")
    values = np.full(len(cells), np.nan)
    # Adding 0 makes -0 and 0 the same bytes.
    values[valid] = plain.cast(pa.float64()).to_numpy() + 0.0
    return values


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
