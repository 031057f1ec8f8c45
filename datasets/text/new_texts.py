"""Texts that a user passes to a trained model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..inputs import Tokens
from ..tables.csv_file import open_text
from ..tables.files import read_file
from ..tables.sheet import column_key, no_such_column
from .dataset import texts_in

FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".parquet", ".pq", ".gz", ".jsonl", ".ndjson", ".json")


def names_a_file(source: object) -> bool:
    return isinstance(source, Path) or (isinstance(source, str) and source.lower().endswith(FILE_SUFFIXES))


def texts_of_file(path: Path, columns: Sequence[str], header: Sequence[str]) -> np.ndarray:
    """A .txt file has one text on each line."""
    if path.suffix.lower() == ".txt" and len(columns) == 1 and not header:
        with open_text(path) as file:
            return given_texts(file.read().rstrip().split("\n"), columns, f"{path}: ")
    sheet = read_file(path, {"text": columns[0]}, header)
    if not len(sheet):
        raise InputError(f"{path} has no rows")
    return texts_in(sheet, columns)


def texts_of_frame(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    names = {column_key(str(name)): name for name in frame.columns}
    if absent := [name for name in columns if column_key(name) not in names]:
        raise InputError(no_such_column(absent[0], "columns.text", list(names)))
    return given_texts(frame[[names[column_key(name)] for name in columns]].fillna("").to_numpy().tolist(), columns)


def given_tokens(tokens: np.ndarray) -> np.ndarray:
    if tokens.dtype.kind != "i" or tokens.ndim != 3 or tokens.shape[1] != 2:
        raise InputError("a tensor counts as preprocessed, so it must be from `preprocess`. Give texts as a list")
    return tokens.astype(Tokens.dtype).view(_TokenArray)


class _TokenArray(np.ndarray):
    @property
    def input_kind(self) -> Tokens:
        return Tokens(self.shape[1:])


def given_texts(items: Sequence[Any], columns: Sequence[str], place: str = "") -> np.ndarray:
    rows = [list(item) if isinstance(item, list | tuple | np.ndarray) else [item] for item in items]
    if not rows:
        raise InputError(f"{place}there are no texts")
    for number, row in enumerate(rows):
        if len(row) != len(columns) or not all(isinstance(text, str) for text in row):
            wanted = f"a pair of texts ({', '.join(columns)})" if len(columns) > 1 else "one text"
            raise InputError(f"{place}this run takes {wanted} for each example, but row {number} is {row!r:.80}")
        if not "".join(row).strip():
            raise InputError(f"{place}row {number} has no text")
    return np.array([[text.strip() for text in row] for row in rows], object)
