"""New rows of a table, read by the rules of the training file and encoded with what a run fitted on it.

A few rows could not show by themselves what their cells mean. Those that look quite unlike the training rows get a
warning, but are still predicted, since under a shift the run's own test rows may look so too.
"""

import logging
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..core.errors import InputError, listing
from ..core.names import ambiguous_names, whole_number
from .csv_file import MissingColumns
from .encoding import EncodedRows, Encoding, Scaling
from .features import Column, Feature, TableFormat, Unclear, Written, shown_mark
from .files import read_file
from .number_text import matches, read_numbers
from .sheet import Coded, Sheet, column_key, text_column

if TYPE_CHECKING:
    import pandas as pd

FRAME = Path("the DataFrame")
USUAL_MARKS = {",": ".", ";": ","}
"""The decimal mark that goes with each separator."""
log = logging.getLogger("shiftsweep")
OTHER_SCALE = 20
"""Values this many times smaller than the training rows' median are probably in another unit."""


def read_table(table: "Path | pd.DataFrame", form: TableFormat, encoding: Encoding, decimal: str | None) -> EncodedRows:
    """Columns are found by name. Those that are no feature, such as a label or an id, are ignored."""
    rules = TrainingRules(form, encoding)
    sheet = _read_file(table, rules.names, form) if isinstance(table, Path) else _read_frame(table, rules)
    _require_columns(sheet.path, sheet.names, rules.names)
    if not len(sheet):
        raise InputError(f"{sheet.path} has no rows")
    features, values = rules.read(sheet, decimal)
    warn_of_surprises(sheet, features, values, encoding)
    return EncodedRows(encoding, features, values)


def _require_columns(path: Path, names: list[str], needed: list[str]) -> None:
    if lacking := [name for name in needed if column_key(name) not in map(column_key, names)]:
        raise InputError(listing(f"{path} lacks these columns, which the run was trained on", lacking))


def _read_file(path: Path, needed: list[str], form: TableFormat) -> Sheet:
    columns = {name: name for name in needed}
    try:
        return read_file(path, columns, empty_rows=True)
    except MissingColumns as error:
        if not form.header or set(map(column_key, error.names)) & set(map(column_key, needed)):
            _require_columns(path, list(error.names), needed)
            raise
    # Like the dataset's own files, it has no header.
    return read_file(path, columns, form.header)


def _read_frame(frame: "pd.DataFrame", rules: "TrainingRules") -> Sheet:
    from pandas.api.types import infer_dtype

    trained = {column_key(name): name for name in rules.names}
    names, columns, typed = [], [], set()
    for label, cells in frame.items():
        if column_key(name := str(label).strip()) not in trained:
            continue
        kind = infer_dtype(cells.astype(object) if cells.dtype == "category" else cells)
        if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean"):
            typed.add(name)
        elif kind != "string" and rules.trained_mark(trained[column_key(name)]) == ",":
            # Among text, the number 6.125 must not be read as 6125.
            numbers = cells.map(lambda cell: isinstance(cell, Real), na_action="ignore").eq(True)
            cells = cells.astype("string").mask(numbers, cells.astype("string").str.replace(".", ","))
        names.append(name)
        columns.append(text_column(pa.array(cells.astype("string"), from_pandas=True)))
    return Sheet(FRAME, names, columns, np.arange(len(frame)) + 1, typed=frozenset(typed)).without_repeated_columns()


class TrainingRules:
    def __init__(self, form: TableFormat, encoding: Encoding) -> None:
        self.form, self.encoding = form, encoding
        self.names = list(dict.fromkeys([*encoding.numbers, *encoding.gaps, *encoding.categories]))
        self.written = encoding.notation.columns if encoding.notation else {}

    def read(self, sheet: Sheet, decimal: str | None) -> tuple[list[Feature], np.ndarray]:
        """As `read_features` gives them. `decimal` is the new file's mark, if the user has named it."""
        columns = {name: self._column(sheet, name) for name in self.names}
        features, values, problems = [], np.empty((len(sheet), len(columns))), []
        shown, is_unlike = shown_mark(columns.values()), self._is_written_otherwise(sheet, columns)
        for number, (name, column) in enumerate(columns.items()):
            try:
                if name in self.encoding.categories:
                    categories, values[:, number] = self._categories(name, column)
                else:
                    mark = self._mark(name, column, decimal, shown, is_unlike)
                    categories, values[:, number] = None, self._numbers(name, column, mark)[column.codes]
                features.append(Feature(name, categories))
            except Unclear as problem:
                problems.append(f"the column {column.name!r} {problem}")
        if problems:
            raise InputError(listing(str(sheet.path), problems))
        return features, values

    def _column(self, sheet: Sheet, name: str) -> Column:
        missing, position = self.form.missing, sheet.position(name, "path")
        if isinstance(missing, dict):
            missing = next((marks for each, marks in missing.items() if column_key(each) == column_key(name)), ())
        if not pa.types.is_large_string(kind := sheet.columns[position].type):
            raise InputError(f"{sheet.path}: the column {name!r} holds {kind}, not names or numbers")
        return Column(sheet, position, "categories" if name in self.encoding.categories else "numbers", missing)

    def trained_mark(self, name: str) -> str | None:
        return self.written.get(name, Written()).decimal or self.form.decimal

    def _is_written_otherwise(self, sheet: Sheet, columns: dict[str, Column]) -> bool:
        """Whether anything in the new file suggests another decimal mark than the training file had."""
        notation = self.encoding.notation
        usual = USUAL_MARKS.get(sheet.separator) if notation and notation.separator != sheet.separator else None
        shown = [(column.own_mark, self.trained_mark(name)) for name, column in columns.items()]
        evidence = [own != trained for own, trained in shown if own and trained]
        return any(evidence or [usual != trained for _, trained in shown if usual and trained])

    def _mark(self, name: str, column: Column, given: str | None, shown: str | None, is_unlike: bool) -> str:
        trained, marks, separator = self.trained_mark(name), column.reading.marks, column.sheet.separator
        is_open = column.is_open & ~np.isnan(column.reading.point + column.reading.comma)
        if given or column.is_typed or not marks or not is_open.any():
            return column.mark(None, given)
        if len(marks) == 1:
            # One stray 1.5 must not turn every 6.000 into 6.
            if trained in (None, marks[0]) or USUAL_MARKS.get(separator) == marks[0]:
                return marks[0]
        elif trained and not is_unlike:
            return trained
        # The training file showed no mark, so this one is read as that would have been.
        elif not trained and (shown or not (separator == ";" or matches(column.cells, ",").any())):
            return shown or "."
        raise Unclear(
            f"has {column.first(is_open)}, which can be read in two ways. Name this file's decimal mark with "
            "--decimal, or in Python pass a DataFrame of numbers"
        )

    def _numbers(self, name: str, column: Column, mark: str) -> np.ndarray:
        written, scaling, truth = self.written.get(name), self.encoding.numbers.get(name), column.truth()
        is_truth = bool(written and written.truth)
        takes_words = is_truth or not (written and scaling) or (scaling.low, scaling.high) == (0, 1)
        values, is_odd = column.numbers(mark, "correct it, or empty the cell"), column.is_word
        if takes_words:
            values, is_odd = np.where(is_odd, truth, values), is_odd & np.isnan(truth)
        if is_truth:
            is_odd = is_odd | ((values != 0) & (values != 1) & ~np.isnan(values))
        if is_odd.any():
            raise Unclear(
                f"has {column.first(is_odd)}, but in training it held {'yes and no' if is_truth else 'numbers'}. "
                "Correct it, or if the value is missing, empty the cell"
            )
        if written and not is_truth and (counted := np.abs(values) > 0).any():
            _require_same_symbol(written.symbol, column.symbol(values), column.first(counted))
        return values

    def _categories(self, name: str, column: Column) -> Coded:
        names, seen = column.names(), self.encoding.categories[name]
        if column.is_typed:
            names = _as_spelled_in_training(names, seen)
        if not self.written.get(name, Written()).codes:
            names = names.renamed(whole_number)
        is_declared = column_key(name) in map(column_key, self.form.categories)
        if not is_declared and set(names.values) - set(seen):
            known = set(ambiguous_names("value", filter(None, seen)))
            for problem in ambiguous_names("value", filter(None, seen + names.values)):
                if problem not in known:
                    raise Unclear(f"differs from its training rows: {problem}")
        return names


def _require_same_symbol(trained: str, found: str, example: str) -> None:
    """An amount is the same without its currency sign, but a spreadsheet turns 22% into 0.22."""
    if trained == found or ("%" not in (trained, found) and not (trained and found)):
        return
    if trained == "%":
        raise Unclear(f"has {example}, but in training it was in per cent. Write it so, as in '22%' for 0.22")
    had = f"was in {trained}" if trained else "had no such sign"
    raise Unclear(f"has {example}, but in training it {had}. Convert it to the training file's unit")


def _as_spelled_in_training(names: Coded, seen: list[str]) -> Coded:
    """pandas has read `007` as 7, `1.10` as 1.1 and `TRUE` as True."""

    def meanings(texts: list[str]) -> list[float | str]:
        numbers = read_numbers(pa.array(texts, pa.string())).point.tolist()
        return [text.lower() if np.isnan(number) else number for text, number in zip(texts, numbers, strict=True)]

    spellings: dict[float | str, list[str]] = {}
    for text, meaning in zip(seen, meanings(seen), strict=True):
        spellings.setdefault(meaning, []).append(text)
    found = {text: spellings.get(each, [text]) for text, each in zip(names.values, meanings(names.values), strict=True)}
    for text, options in found.items():
        if len(options) > 1:
            raise Unclear(
                f"has the number {text}, which could be the category {' or '.join(map(repr, options))}. "
                "Give the column as text, as pandas.read_csv(..., dtype=str) does"
            )
    return names.renamed(lambda text: found[text][0])


def warn_of_surprises(sheet: Sheet, features: list[Feature], values: np.ndarray, encoding: Encoding) -> None:
    is_empty = np.ones(len(sheet), bool)
    for (name, categories), column in zip(features, values.T, strict=True):
        is_gap = np.isnan(column) if categories is None else (np.array(categories) == "")[column.astype(np.intp)]
        is_empty &= is_gap
        if is_gap.all() and name not in encoding.gaps and "" not in encoding.categories.get(name, []):
            surprise: str | None = f"the column {name!r} is empty, as it was in no training row"
        elif categories is not None:
            surprise = _among_categories(sheet, name, categories, encoding.categories[name])
        else:
            surprise = _among_numbers(sheet, name, column, encoding.numbers[name]) if name in encoding.numbers else None
        if surprise:
            log.warning("%s: %s.", sheet.path, surprise)
    if is_empty.any():
        log.warning(
            "%s: %s has no value, and is predicted all the same.", sheet.path, sheet.place(int(is_empty.argmax()))
        )


def _among_categories(sheet: Sheet, name: str, found: list[str], seen: list[str]) -> str | None:
    if new := sorted(set(found) - {*seen, ""}):
        shown = ", ".join(map(repr, new[:5])) + ", ..." * (len(new) > 5)
        return f"no training row has {shown} in the column {name!r}, so it counts as no category"
    if sheet.path == FRAME and "" in found and "None" in seen and "None" not in found:
        return (
            f"the column {name!r} has gaps, and never its category 'None'. pandas.read_csv turns that into a gap, "
            "unless it is given keep_default_na=False"
        )
    return None


def _among_numbers(sheet: Sheet, name: str, values: np.ndarray, scaling: Scaling) -> str | None:
    low, high, spread = scaling.low, scaling.high, 3 * scaling.deviation
    present = values[np.abs(values) > 0]
    is_small = np.abs(present).max(initial=0) * OTHER_SCALE < abs(scaling.median)
    if low is None or high is None:
        low, high, usual = scaling.mean - spread, scaling.mean + spread, f"were around {scaling.median:g}"
    else:
        is_small &= len(np.unique(present)) > 2 or bool((present < low).all())
        usual = f"ran from {low:g} to {high:g}"
    is_odd = (values < 2 * low - high) | (values > 2 * high - low) | ((values < 0) & (low >= 0))
    if not (is_odd := is_odd | (is_small & (np.abs(values) > 0))).any():
        return None
    row = int(is_odd.argmax())
    return (
        f"the column {name!r} has {values[row]:g} on {sheet.place(row)}, while the training rows {usual}. It is taken "
        "as that number, so convert it if it is in another unit, and empty the cell if it marks a missing value"
    )
