"""Telling a table's numbers from its categories. A column that could be either, or is neither, is refused."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from ..core.errors import InputError, listing
from ..core.names import MISSING_LABELS, ambiguous_names, plain_name, whole_number
from ..core.options import Options, Texts
from .number_text import MARKS, matches, read_numbers, zeros_matter
from .sheet import Coded, Sheet, column_key

MISSING = [*MISSING_LABELS, "\\N"]
MISSING_NUMBERS = ["None", "none", "na", "Na", "N.A.", "n.a.", ".", "..", "-", "--", "–", "—"]
"""Among words, these may be real values."""
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MAX_UNASKED_CATEGORIES = 1000
MAX_CATEGORIES = 10_000
FEW = 20
"""Up to this many distinct values, a column is not suspected of naming its rows."""
INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1")
"""What pandas and R call the row numbers that they add."""
ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid)|index|idx|row([ _.]?(number|num|no|names?))?|#)|.*[a-z](Id|ID)")
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)^(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T,].*)?|\d{4}-(0\d|1[0-2])|\d\d?:\d\d.*"
    rf"|(\w+, )?(\d\d?\w*[-. ]+{MONTH}|{MONTH}[-. ]+\d\d?\w*)[-., ]+\d\d.*)$"
)
ALMOST_NUMBER = r"^[^\pL\d]{0,3}\d[\d.,]*\s?[^\d]{0,8}$"
"""Such as `<5`, `(12)` and `70 kg`."""


class FeatureOptions(Options):
    drop: Texts = ()
    """Columns that are not features, such as a row's id."""
    categories: Texts = ()
    """Columns whose values are names even if they look like numbers, such as postcodes."""
    numbers: Texts = ()
    """Columns that are quantities even if they look like ids or codes."""
    missing: Texts | dict[str, Texts] = ()
    """Further marks of a missing value, such as [-999], or by column, such as {cholesterol: 0}."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only if the file leaves open what a number such as 1,234 means."""


class Feature(NamedTuple):
    name: str
    categories: list[str] | None
    """Sorted, with '' for a missing value. None for a column of numbers."""


class Written(BaseModel):
    """How a file writes one column."""

    decimal: str | None = None
    """None if nothing in the file shows it."""
    symbol: str = ""
    """Its currency or per cent sign."""
    truth: bool = False
    """As yes and no, or true and false."""
    codes: bool = False
    """As categories among which `250` and `250.0` differ."""


class Notation(BaseModel):
    """What reading a file has settled beyond the dataset's options. New rows are read by the same rules."""

    separator: str
    columns: dict[str, Written]


class Unclear(Exception):
    """Says what is wrong with a column, and how to mend it."""


def read_features(
    sheet: Sheet, positions: list[int], parts: np.ndarray, options: FeatureOptions
) -> tuple[list[Feature], np.ndarray, Notation]:
    """In the order of their names, with float64 of shape (rows, features): numbers, NaN, or a category's index."""
    columns = _columns(sheet, positions, options)
    mark = options.decimal or shown_mark(columns)
    features, values, written, problems = [], np.empty((len(sheet), len(columns))), {}, []
    for number, column in enumerate(columns):
        try:
            categories, values[:, number], written[column.name] = column.read(mark, options.decimal, parts)
            features.append(Feature(column.name, categories))
        except Unclear as problem:
            problems.append(f"the column {column.name or column.position + 1!r} {problem}")
    if problems or not features:
        raise InputError(listing(str(sheet.path), problems or ["no column is left as a feature"]))
    return features, values, Notation(separator=sheet.separator, columns=written)


def shown_mark(columns: Iterable["Column"]) -> str | None:
    """One column's 1,5 settles what another's 1,234 means."""
    shown = {column.own_mark for column in columns} - {None}
    return shown.pop() if len(shown) == 1 else None


def _columns(sheet: Sheet, positions: list[int], options: FeatureOptions) -> list["Column"]:
    declared = {sheet.position(name, "path"): "categories" for name in sheet.categorical}
    listed: dict[int, str] = {}
    for option in ("categories", "numbers", "drop"):
        for name in getattr(options, option):
            for position in sheet.find_all(name) or [sheet.position(name, option)]:
                if (other := listed.setdefault(position, option)) != option:
                    raise InputError(f"the column {name!r} is both in `{other}` and in `{option}`; keep it in one")
    declared |= listed
    if isinstance(options.missing, dict):
        missing = {sheet.position(name, "missing"): marks for name, marks in options.missing.items()}
    else:
        missing = dict.fromkeys(positions, options.missing)
    columns = []
    for position in sorted(positions, key=lambda at: (column_key(sheet.names[at]), sheet.names[at])):
        name, cells = sheet.names[position], sheet.columns[position]
        if declared.get(position) == "drop" or (position not in listed and is_added_on_saving(sheet, position)):
            continue
        if not pa.types.is_large_string(cells.type):
            raise InputError(f"{sheet.path}: the column {name!r} holds {cells.type}; list it in `drop`")
        if name:
            sheet.find(name)  # Refuses a name that two columns have.
        columns.append(Column(sheet, position, declared.get(position), missing.get(position, ())))
    return columns


def is_added_on_saving(sheet: Sheet, position: int) -> bool:
    """The row numbers of pandas and R, or an empty column after a last separator."""
    if name := sheet.names[position]:
        return bool(INDEX_NAME.fullmatch(name))
    return position == 0 or pc.all(pc.equal(sheet.columns[position], "")).as_py()


class Column:
    """Its arrays have one entry for each distinct cell, and `codes` gives each row's."""

    def __init__(self, sheet: Sheet, position: int, declared: str | None, missing: Sequence[str]) -> None:
        self.sheet, self.position, self.name, self.declared = sheet, position, sheet.names[position], declared
        encoded = pc.dictionary_encode(sheet.columns[position].combine_chunks())
        self.cells, self.codes = encoded.dictionary, encoded.indices.to_numpy()
        self.counts, self.reading = np.bincount(self.codes), read_numbers(self.cells)
        self.missing_numbers = read_numbers(pa.array(missing, pa.string())).point
        self.is_missing = self._is_in([*MISSING, *missing])
        self.is_word = ~(self.is_missing | self.reading.is_number | self._is_in(MISSING_NUMBERS))
        self.is_numeric = declared != "categories" and not self.is_word.any()
        self.is_typed, marks = self.name in sheet.typed, self.reading.marks
        self.own_mark = marks[0] if self.is_numeric and len(marks) == 1 and not self.is_typed else None
        """The decimal mark, if only one fits its cells."""
        self.is_open = self.reading.is_number & (self.reading.point != self.reading.comma)
        """The cells whose value depends on the mark."""

    def read(
        self, file_mark: str | None, given_mark: str | None, parts: np.ndarray
    ) -> tuple[list[str] | None, np.ndarray, Written]:
        if not self.name:
            raise Unclear("has no name; give it one, or remove it")
        if not self.declared and ID_NAME.fullmatch(self.name):
            raise Unclear(
                "is named like an id. If rows that share one belong together, as a patient's do, name it in "
                "`columns: {unit: NAME}`. Otherwise list it in `drop`, or if it is a feature, in `categories` or "
                "`numbers`"
            )
        if self.is_numeric:
            values = self.numbers(mark := self.mark(file_mark, given_mark))
            self._require_quantity(values)
            decimal = mark if self.is_open.any() and not self.is_typed else file_mark
            return None, values[self.codes], Written(decimal=decimal, symbol=self.symbol(values))
        if self.declared != "categories":
            if not np.isnan((truth := self.truth())[~self.is_missing]).any():
                return None, truth[self.codes], Written(truth=True)
            self._require_names()
        names = self.names()
        if not (are_codes := zeros_matter(names, parts)):
            names = names.renamed(whole_number)
        if len(self.cells) > MAX_CATEGORIES:
            raise Unclear(f"has {len(self.cells):,} categories, over the limit of {MAX_CATEGORIES:,}; merge some")
        if not self.declared and (problems := ambiguous_names("value", filter(None, names.values))):
            raise Unclear(f"is not clear: {problems[0]}. To take its values as written, list it in `categories`")
        ranks = np.argsort(np.argsort(np.array(names.values, object)))
        return sorted(names.values), ranks[names.codes], Written(codes=are_codes)

    def truth(self) -> np.ndarray:
        """1 for yes, 0 for no, and NaN for anything else."""
        found = pc.index_in(pc.utf8_lower(self.cells), pa.array(list(TRUTH), self.cells.type)).fill_null(-1)
        return np.where(self.is_missing, np.nan, np.array([*TRUTH.values(), np.nan])[found.to_numpy()])

    def names(self) -> Coded:
        """With '' for a missing value."""
        missing = self.is_missing | np.isin(self.reading.point, self.missing_numbers)
        names = ["" if absent else cell for cell, absent in zip(self.cells.to_pylist(), missing, strict=True)]
        return Coded(names, self.codes).renamed(lambda name: " ".join(plain_name(name).split()))

    def symbol(self, values: np.ndarray) -> str:
        """That of its numbers. A zero needs none."""
        return next(iter(self.reading.symbols[np.abs(values) > 0][:1].tolist()), "")

    def _is_in(self, values: list[str]) -> np.ndarray:
        return pc.is_in(self.cells, pa.array(values, self.cells.type)).to_numpy(zero_copy_only=False)

    def first(self, among: np.ndarray) -> str:
        row = int(among[self.codes].argmax())
        return f"{self.cells[self.codes[row]].as_py()[:60]!r} on {self.sheet.place(row)}"

    def _mostly(self, among: np.ndarray) -> bool:
        present = ~self.is_missing
        return 2 * self.counts[among & present].sum() >= self.counts[present].sum()

    def mark(self, file_mark: str | None, given_mark: str | None) -> str:
        reading = self.reading
        if self.is_typed:
            file_mark = given_mark = "."
        if given_mark and given_mark not in reading.marks:
            unread = reading.is_number & np.isnan(reading.under(given_mark))
            raise Unclear(
                f"has {self.first(unread)}, which is no number with the decimal mark {given_mark!r}; use one mark"
            )
        if not reading.marks:
            with_point, with_comma = (reading.is_number & np.isnan(reading.under(MARKS[mark])) for mark in MARKS)
            raise Unclear(f"has {self.first(with_point)} but {self.first(with_comma)}; use one decimal mark")
        if len(reading.marks) == 1 or not self.is_open.any():
            return reading.marks[0]
        if file_mark:
            return file_mark
        # Where the decimal mark is a comma, spreadsheets separate cells with semicolons.
        if self.sheet.separator != ";" and not matches(self.cells, ",").any():
            return "."
        raise Unclear(
            f"has {self.first(self.is_open)}, which can be read in two ways; set `decimal: '.'` or `decimal: ','`"
        )

    def numbers(self, mark: str, if_too_large: str = "correct it, or list it in `missing`") -> np.ndarray:
        values = self.reading.under(mark)
        values = np.where(self.is_missing | np.isin(values, self.missing_numbers), np.nan, values)
        present, symbols = ~np.isnan(values), self.reading.symbols
        if (too_large := np.abs(values) > 1e100).any():
            raise Unclear(f"has {self.first(too_large)}, which is too large; {if_too_large}")
        if (other := present & (values != 0) & (symbols != symbols[(present & (values != 0)).argmax()])).any():
            raise Unclear(f"has {self.first(present & (values != 0))} but {self.first(other)}; use one unit")
        return values

    def _require_quantity(self, values: np.ndarray) -> None:
        if self.declared:
            return
        if (padded := ~np.isnan(values) & matches(self.cells, r"^0\d+$")).any():
            raise Unclear(f"has {self.first(padded)}, which looks like a code; list it in `categories` or `numbers`")
        if _numbers_the_rows(values[self.codes]):
            raise Unclear("numbers the rows, like an id. List it in `drop`, or if it is a quantity, in `numbers`")

    def _require_names(self) -> None:
        """Refuse text that would be read as categories, but that is something else."""
        if self._mostly(dates := matches(self.cells, DATE)):
            raise Unclear(
                f"holds dates or times, such as {self.first(dates)}. List it in `drop`, or turn it into numbers, "
                "such as a year or an age. To take each value as a name, list it in `categories`"
            )
        numbers = self.reading.is_number & ~self.is_missing
        numeric = numbers | matches(self.cells, ALMOST_NUMBER) | self._is_in(["inf", "-inf", "Inf", "-Inf"])
        if self.declared or self._mostly(numeric) or numbers.sum() > self.is_word.sum():
            raise Unclear(
                f"looks like numbers, but has {self.first(self.is_word)}. Write plain numbers, or if that marks a "
                "missing value, list it in `missing`. If the values are names, list the column in `categories`"
            )
        distinct, present = (~self.is_missing).sum(), self.counts[~self.is_missing].sum()
        if distinct > min(MAX_UNASKED_CATEGORIES, max(FEW, present / 2)):
            raise Unclear(
                f"has {distinct:,} different values in {present:,} rows, such as {self.first(self.is_word)}, like "
                "an id or free text. List it in `drop`, or if they are categories, in `categories`"
            )


def _numbers_the_rows(values: np.ndarray) -> bool:
    """Distinct whole numbers that rise from row to row or fill most of their range, or that count up and restart."""
    if len(values) <= FEW or (values % 1 != 0).any():
        return False
    steps = np.diff(values)
    is_dense = np.ptp(values) < 2 * len(values) and len(np.unique(values)) == len(values)
    return bool((steps > 0).all() or is_dense or ((steps == 1).mean() > 0.9 and np.ptp(values) > FEW))


class TableFormat(FeatureOptions):
    header: Texts = ()
