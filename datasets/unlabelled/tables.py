"""New rows of a table, encoded with what a run fitted on its training rows."""

from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..core.errors import InputError, listing
from ..custom.csv_file import MissingColumns
from ..custom.encoding import EncodedRows, Encoding
from ..custom.sheet import Sheet, column_key, text_column
from ..custom.sheet_files import read_file
from .cells import FRAME, TrainingRules
from .formats import TableFormat
from .surprises import warn_of_surprises

if TYPE_CHECKING:
    import pandas as pd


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


def _read_frame(frame: "pd.DataFrame", rules: TrainingRules) -> Sheet:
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
