"""Numbers as people and spreadsheets write them: with decimal commas, thousands separators, currency and per cent."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.names import whole_number
from .sheet import Coded

SYMBOL = "[$€£¥₹%]"
SPACE = "[ '’\u00a0\u202f\u2009]"
MARKS = {".": ",", ",": "."}
"""Each decimal mark, and the thousands separator that goes with it."""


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
