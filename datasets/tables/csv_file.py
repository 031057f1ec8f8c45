"""Reading a CSV file, as spreadsheets and scripts write it.

Python's `csv` splits the cells. pandas fills a short row without a word, pyarrow keeps the quotes of `a, "b"`, and
neither tells a row's line, which every message names.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import InputError, listing
from .sheet import Sheet, column_key, no_such_column, text_column

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 20
BLOCK_CELLS = 2**17
"""Cells are moved into Arrow this many at a time, where they take a fifth of the memory."""
STRAY_SHARE = 0.1
"""Of the rows that span lines. If fewer seem to hold other rows, they are texts that do so by chance."""

# A cell may hold a whole document, and by default ends at 128 kB.
csv.field_size_limit(2**31 - 1)


class Header(NamedTuple):
    line: int
    """For a file without one, the last line before its rows."""
    separator: str
    names: list[str]


class MissingColumns(InputError):
    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names
        """Those of the line that is likeliest to be the header."""


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """It may be compressed, if its suffix says so."""
    try:
        with path.open("rb") as file:
            content = pa.input_stream(file, compression="gzip") if path.suffix.lower() == ".gz" else file
            yield io.TextIOWrapper(content, encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None


def read_csv(
    path: Path, needed: dict[str, str], names: Sequence[str] = (), whole_rows: bool = True, empty_rows: bool = False
) -> Sheet:
    """`needed` maps roles, such as `label`, to column names. The first line that has them all is the header.

    `names` are those of a file without a header. Without `whole_rows`, a short row ends in empty cells. With
    `empty_rows`, a file of only the needed columns keeps them, since each may be an example that lacks every value.
    """
    with open_text(path) as file:
        start = list(islice(file, MAX_TITLE_LINES))
        header = _given_header(start, names) if names else _with_row_names(_find_header(path, start, needed), start)
        empty_rows &= len(header.names) == len(needed)
        rows = _Rows(header, whole_rows, empty_rows)
        rows.read(chain(start[header.line :], file))
    sheet = Sheet(path, header.names, rows.columns(), np.array(rows.lines, np.int64), header.separator)
    positions = [position for name in needed.values() for position in sheet.find_all(name)]
    if problems := _stray_quotes(sheet, positions, rows.long_rows) + rows.problems:
        raise InputError(listing(str(path), problems))
    return _without_empty_rows_and_headers(sheet, empty_rows).without_repeated_columns()


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _unwrapped(cells: list[str], separator: str) -> list[str]:
    """A spreadsheet that expected another separator saves a whole row as one quoted cell."""
    return _cells(cells[0], separator) if len(cells) == 1 and "\n" not in cells[0] else cells


def _given_header(start: list[str], names: Sequence[str]) -> Header:
    separator = max(SEPARATORS, key=lambda each: sum(len(_cells(line, each)) >= len(names) for line in start))
    titles = next((number for number, line in enumerate(start) if len(_cells(line, separator)) > 1), 0)
    return Header(titles, separator, list(names))


def _with_row_names(header: Header, start: list[str]) -> Header:
    """R's write.table puts each row's name, in quotes or as its number, under no cell of the header."""
    lines, width = [line for line in start[header.line :] if line.strip()], len(header.names)
    for separator in header.separator if width > 1 else SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        if {len(row) for row in rows} != {width + 1} or not any(row[-1] for row in rows):
            continue
        names = [row[0] for row in rows]
        are_counted = width > 1 and len(rows) > 2 and names == [str(number + 1) for number in range(len(rows))]
        if are_counted or (all(line.startswith('"') for line in lines) and len(set(names)) == len(names)):
            return Header(header.line, separator, ["", *header.names])
    # In a file of one column, a comma is part of a value.
    return header._replace(separator="\t") if width == 1 else header


def _find_header(path: Path, start: list[str], needed: dict[str, str]) -> Header:
    candidates = [
        Header(number, separator, cells)
        for number, line in enumerate(start, 1)
        for separator in sorted(SEPARATORS, key=line.count, reverse=True)
        if sum(map(bool, cells := _unwrapped(_cells(line, separator), separator))) > 1
        or [column_key(cell) for cell in cells if cell] == [column_key(name) for name in needed.values()] != []
    ]

    def lacking(header: Header) -> list[str]:
        keys = set(map(column_key, header.names))
        return [role for role, name in needed.items() if column_key(name) not in keys]

    if not (first := next((line.strip()[:80] for line in start if line.strip()), "")):
        raise InputError(f"{path} is empty")
    if not candidates:
        raise MissingColumns(
            f"{path} needs a header with the columns {', '.join(needed.values())}, and commas, semicolons, tabs or "
            f"bars between its cells. Its first line is {first!r}.",
            [first],
        )
    header = min(candidates, key=lambda each: (len(lacking(each)), len(each.names) == 1))
    if roles := lacking(header):
        if len(roles) == len(needed):
            header = max(candidates, key=lambda each: sum(any(map(str.isalpha, name)) for name in each.names))
        example = ", ".join(f"{role}: NAME" for role in roles)
        raise MissingColumns(
            f"{path}, line {header.line}: {no_such_column(needed[roles[0]], f'columns.{roles[0]}', header.names)}.\n"
            f"Name yours with `columns: {{{example}}}`, or if the file has no header, all with `header: [NAME, ...]`.",
            header.names,
        )
    return header


class _Rows:
    """Gathers the cells below a header."""

    def __init__(self, header: Header, whole_rows: bool, empty_rows: bool) -> None:
        self.header, self.width, self.empty_rows = header, len(header.names), empty_rows
        named = [position for position, name in enumerate(header.names, 1) if name]
        self.least_cells = named[-1] if whole_rows else 0
        self.lines: list[int] = []
        self.problems: list[str] = []
        self.long_rows: list[tuple[int, int]] = []
        """The first and last line of each row that spans several."""
        self._blocks: list[pa.Array] = []

    def read(self, lines: Iterable[str]) -> None:
        reader = csv.reader(lines, delimiter=self.header.separator, skipinitialspace=True)
        block: list[str] = []
        offset = last = self.header.line
        for cells in reader:
            first, last = last + 1, offset + reader.line_num
            if last > first:
                self.long_rows.append((first, last))
            if len(cells) != self.width and not (cells := self._fitted(cells, first)):
                continue
            block += cells
            self.lines.append(first)
            if len(block) > BLOCK_CELLS:
                self._blocks.append(pa.array(block, pa.large_string()))
                block.clear()
        self._blocks.append(pa.array(block, pa.large_string()))

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        """A row with another number of cells than the header, cut or filled. Empty if it is blank or wrong."""
        separator = self.header.separator
        if len(unwrapped := _unwrapped(cells, separator)) == self.width:
            return unwrapped
        if len(cells) < self.least_cells and any("\n" in cell for cell in cells):
            self.problems.append(f"line {line} opens a quote that swallows the next lines; close or remove it")
        elif any(map(str.strip, cells[self.width :])):
            self.problems.append(
                f"line {line} has more cells than the header; quote a value that holds {separator!r}, "
                "or give the header a cell for every column"
            )
        elif len(cells) >= self.least_cells or (self.empty_rows and self.width == 1):
            return (cells + [""] * self.width)[: self.width]
        elif any(map(str.strip, cells)):
            self.problems.append(
                f"line {line}, which starts with {cells[0][:40]!r}, has {len(cells)} of the header's "
                f"{self.least_cells} cells; give it the others, even if they are empty, or remove it"
            )
        return []

    def columns(self) -> list[pa.ChunkedArray]:
        return [
            text_column(pa.chunked_array([block[position :: self.width] for block in self._blocks]))
            for position in range(self.width)
        ]


def _stray_quotes(sheet: Sheet, positions: list[int], long_rows: list[tuple[int, int]]) -> list[str]:
    """A quoted cell may hold several lines, if its quote closes at the cell's end and those lines are not rows."""
    if not long_rows:
        return []
    seen = {position: set(map(_kind_of_cell, sheet.coded(position).values)) - {""} for position in positions}

    def is_row(line: str) -> bool:
        cells = [cell.strip().strip('"') for cell in line.split(sheet.separator)]
        return len(cells) > max([1, *positions]) and any(_kind_of_cell(cells[at]) in seen[at] for at in positions)

    unclosed, with_rows, done = [], [], 0
    with open_text(sheet.path) as file:
        for first, last in long_rows:
            lines, done = list(islice(file, first - 1 - done, last - done)), last
            try:
                cells = next(csv.reader(lines, delimiter=sheet.separator, skipinitialspace=True, strict=True))
            except csv.Error:
                unclosed.append((first, last))
                continue
            if any(is_row(line) for cell in cells for line in cell.split("\n")[1:]):
                with_rows.append((first, last))
    strays = sorted(unclosed + with_rows) if len(with_rows) >= STRAY_SHARE * len(long_rows) else unclosed
    return [f"line {first} opens a quote that runs to line {last}; close or remove it" for first, last in strays]


def _kind_of_cell(cell: str) -> str:
    """What the cells of one column have in common: a label recurs, as does the suffix of a path."""
    return cell.rpartition(".")[2]


def _without_empty_rows_and_headers(sheet: Sheet, keep_empty: bool) -> Sheet:
    """Files that were joined repeat the header."""
    empty, repeated = np.full(len(sheet), not keep_empty), np.ones(len(sheet), bool)
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        if empty.any() or repeated.any():
            empty &= pc.equal(column, "").to_numpy()
            repeated &= pc.equal(pc.utf8_lower(pc.utf8_ltrim(column, "\ufeff")), name.lower()).to_numpy()
    return sheet.take(np.flatnonzero(~(empty | repeated))) if (empty | repeated).any() else sheet
