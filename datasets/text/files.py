"""The texts in a CSV, parquet or JSON lines file."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..core.errors import InputError
from ..tables.csv_file import open_text
from ..tables.files import read_file
from ..tables.sheet import Sheet, text_column

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_sheet(path: Path, needed: dict[str, str], header: Sequence[str] = ()) -> Sheet:
    if path.name.lower().removesuffix(".gz").endswith(JSON_SUFFIXES):
        return _read_json_lines(path)
    return read_file(path, needed, header)


def texts_in(sheet: Sheet, names: Sequence[str]) -> np.ndarray:
    """Objects of shape (rows, columns). One text of a pair may be empty."""
    columns = [sheet.coded(sheet.position(name, "columns.text")).cells() for name in names]
    texts = np.array(columns, object).T
    if len(empty := np.flatnonzero((texts == "").all(axis=1))):
        more = f", nor have {len(empty) - 1:,} more rows" * (len(empty) > 1)
        raise sheet.error(empty[0], f"this row has no text in {names[0]!r}{more}. Remove such rows")
    return texts


def _read_json_lines(path: Path) -> Sheet:
    rows = {}
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                rows[number] = _json_object(line, f"{path}, line {number}")
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    try:
        columns = [text_column(pa.array([_as_text(row.get(name)) for row in rows.values()])) for name in names]
    except UnicodeEncodeError as error:
        raise InputError(f"{path} holds half of an escaped character, in {error.object[:60]!a}") from None
    # With a separator, messages count lines.
    return Sheet(path, names, columns, np.array(list(rows), np.int64), separator="\n")


def _json_object(line: str, place: str) -> dict[str, object]:
    try:
        row = json.loads(line)
    except ValueError:
        row = None
    if not isinstance(row, dict):
        raise InputError(f'{place} is not one JSON object, such as {{"text": "Fine.", "label": 1}}')
    return row


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
