"""The rows and columns of a user's file, as text, with the place of each row for messages."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import InputError, nearest
from ..core.names import plain_name


def column_key(name: str) -> str:
    """Columns are named whatever their letter case and spacing."""
    return " ".join(plain_name(name).lower().split())


class Coded(NamedTuple):
    """A column as its distinct values, so that a million cells are checked at the cost of a few."""

    values: list[str]
    codes: np.ndarray
    """Shape (rows,): indices into `values`."""

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> "Coded":
        encoded = pc.dictionary_encode(cells.combine_chunks())
        return cls(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())

    def renamed(self, rename: Callable[[str], str]) -> "Coded":
        """Values that get one name become one value."""
        names = Coded.of_texts(map(rename, self.values))
        return Coded(names.values, names.codes[self.codes])

    def take(self, rows: np.ndarray) -> "Coded":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Coded([self.values[code] for code in used], codes)

    @classmethod
    def of_texts(cls, cells: Iterable[str]) -> "Coded":
        numbers: dict[str, int] = {}
        codes = np.array([numbers.setdefault(cell, len(numbers)) for cell in cells], np.int32)
        return cls(list(numbers), codes)

    def rows_with(self, value: str) -> np.ndarray:
        return np.flatnonzero(self.codes == self.values.index(value))

    def cells(self) -> list[str]:
        return np.array(self.values, object)[self.codes].tolist()


def parts_of(*columns: Coded | None) -> np.ndarray:
    """Shape (rows,): a number that rows share if they agree in all of these columns."""
    first, *others = filter(None, columns)
    numbers = first.codes.astype(np.int64)
    for column in others:
        numbers = np.unique(numbers * len(column.values) + column.codes, return_inverse=True)[1]
    return numbers


@dataclass(frozen=True)
class Sheet:
    path: Path
    """As the sweep file gives it, so it may be a pattern."""
    names: list[str]
    """As they are written. A name may be empty."""
    columns: list[pa.ChunkedArray]
    """Text without surrounding spaces. Only columns that have no text form, such as lists, have another type."""
    lines: np.ndarray
    """Shape (rows,): each row's line in its file, or in parquet its number from 1."""
    separator: str = ""
    """Empty for parquet, which has no lines. A line break for JSON lines."""
    categorical: list[str] = field(default_factory=list)
    """The columns that the file itself marks as categories."""
    typed: frozenset[str] = frozenset()
    """The columns whose numbers or truth values came as such. That text is ours, so its decimal mark is a point."""
    files: Coded | None = None
    """For a pattern: each row's file."""
    named_by_files: dict[str, Coded] = field(default_factory=dict)
    """For a pattern: the `environment` and the `split` that the files' names give."""

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: np.ndarray) -> "Sheet":
        return replace(
            self,
            columns=[column.take(rows) for column in self.columns],
            lines=self.lines[rows],
            files=self.files and self.files.take(rows),
            named_by_files={role: names.take(rows) for role, names in self.named_by_files.items()},
        )

    def without_repeated_columns(self) -> "Sheet":
        """A join of two tables repeats a column that both have."""
        first = {name: position for position, name in reversed(list(enumerate(self.names)))}
        kept = [
            position
            for position, name in enumerate(self.names)
            if first[name] == position or not self.columns[position].equals(self.columns[first[name]])
        ]
        return replace(self, names=[self.names[at] for at in kept], columns=[self.columns[at] for at in kept])

    def place(self, row: int) -> str:
        line = f"{'line' if self.separator else 'row'} {self.lines[row]}"
        return f"{self.files.values[self.files.codes[row]]}, {line}" if self.files else line

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, {self.place(row)}: {problem}")

    def find_all(self, name: str) -> list[int]:
        """The positions of the columns with this name. Those that are spelled exactly so win."""
        return [position for position, each in enumerate(self.names) if each == name] or [
            position for position, each in enumerate(self.names) if column_key(each) == column_key(name)
        ]

    def find(self, name: str) -> int | None:
        if len(found := self.find_all(name)) > 1:
            raise InputError(f"{self.path}: two columns are named {name!r}, and they differ. Rename or remove one")
        return found[0] if found else None

    def position(self, name: str, option: str) -> int:
        """Of a column that this option of the sweep file names."""
        if (position := self.find(name)) is None:
            raise InputError(f"{self.path}: {no_such_column(name, option, self.names)}")
        return position

    def coded(self, position: int) -> Coded:
        if not pa.types.is_large_string(kind := self.columns[position].type):
            raise InputError(f"{self.path}: the column {self.names[position]!r} holds {kind}, not names or numbers")
        return Coded.of(self.columns[position])


def no_such_column(name: str, option: str, names: list[str]) -> str:
    meant = nearest(name, names)
    shown = ", ".join(each[:40] for each in names[:40]) + ", ..." * (len(names) > 40)
    return f"there is no column {name!r} for `{option}`{f'; did you mean {meant!r}?' if meant else '.'} It has {shown}"


def text_column(cells: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))
    return trimmed if isinstance(trimmed, pa.ChunkedArray) else pa.chunked_array([trimmed])
