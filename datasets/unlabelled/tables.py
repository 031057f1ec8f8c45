"""New rows of a table, encoded with what a run fitted on its training rows."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..core.errors import InputError, listing
from ..core.names import ambiguous_names
from ..custom.encoding import EncodedRows, Encoding
from ..custom.features import Feature, FeatureOptions, read_features
from ..custom.sheet import Sheet, column_key, text_column
from ..custom.sheet_files import read_file
from .formats import TableFormat

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("shiftsweep")


def read_table(table: "Path | pd.DataFrame", form: TableFormat, encoding: Encoding) -> EncodedRows:
    """Columns are found by name. Those that are no feature, such as a label or an id, are ignored."""
    numbers = list(dict.fromkeys([*encoding.numbers, *encoding.gaps]))
    needed = [*numbers, *encoding.categories]
    sheet = _read_file(table, needed, form) if isinstance(table, Path) else _read_frame(table, needed)
    if lacking := [name for name in needed if sheet.find(name) is None]:
        raise InputError(listing(f"{sheet.path} lacks these columns, which the run was trained on", lacking))
    if not len(sheet):
        raise InputError(f"{sheet.path} has no rows")
    positions = {sheet.position(name, "path"): name for name in needed}
    missing = form.missing
    if isinstance(missing, dict):
        missing = {name: marks for name, marks in missing.items() if column_key(name) in map(column_key, needed)}
    # Typed numbers were turned into text with a point, whatever mark the training file had.
    decimal = form.decimal if sheet.separator else None
    options = FeatureOptions(
        numbers=tuple(numbers), categories=tuple(encoding.categories), missing=missing, decimal=decimal
    )
    try:
        features, values = read_features(sheet, list(positions), options)
    except InputError as error:
        raise InputError(f"{error}\nThose options are the run's. Only --decimal can be given here.") from None
    as_trained = {sheet.names[position]: name for position, name in positions.items()}
    features = [feature._replace(name=as_trained[feature.name]) for feature in features]
    _check_new_categories(sheet, features, form, encoding)
    return EncodedRows(encoding, features, values)


def _read_file(path: Path, needed: list[str], form: TableFormat) -> Sheet:
    columns = {name: name for name in needed}
    try:
        return read_file(path, columns)
    except InputError:
        sheet = read_file(path, {})
        found = [sheet.find(name) is not None for name in needed]
        if all(found):
            raise
    # It lacks some columns, which the caller names, or like the dataset's own files it has no header.
    return sheet if any(found) or not form.header else read_file(path, columns, form.header)


def _read_frame(frame: "pd.DataFrame", needed: list[str]) -> Sheet:
    keys = set(map(column_key, needed))
    names, columns = [], []
    for name, cells in frame.items():
        if column_key(str(name)) in keys:
            names.append(str(name).strip())
            columns.append(text_column(pa.array(cells.astype("string"), from_pandas=True)))
    return Sheet(Path("the DataFrame"), names, columns, np.arange(len(frame)) + 1)


def _check_new_categories(sheet: Sheet, features: list[Feature], form: TableFormat, encoding: Encoding) -> None:
    as_written = set(map(column_key, form.categories))
    for name, categories in features:
        seen = encoding.categories.get(name, [])
        if not (new := sorted(set(categories or ()) - {*seen, ""})):
            continue
        if column_key(name) not in as_written and (problems := ambiguous_names("value", filter(None, seen + new))):
            raise InputError(f"{sheet.path}: in the column {name!r} and its training rows, {problems[0]}")
        shown = ", ".join(map(repr, new[:5])) + ", ..." * (len(new) > 5)
        log.warning(
            "%s: no training row has %s in the column %r, so it counts as no category.", sheet.path, shown, name
        )
