"""From a `path` to a sheet: one CSV, parquet or JSON lines file, or all that match a pattern such as `./*.txt`."""

import glob
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core.errors import InputError
from ..split_names import SPLIT_WORD
from .csv_file import open_text, read_csv
from .sheet import Coded, Sheet, column_key, text_column

SHARD = re.compile(r"-\d+-of-\d+.*")
SPLIT_IN_NAME = re.compile(rf"(?<![^\W_])({SPLIT_WORD})(?![^\W\d_])", re.I)


def matching_files(path: Path) -> list[Path]:
    if "*" not in str(path) or path.exists():
        return [path]
    pattern = "*".join(map(glob.escape, str(path).split("*")))
    if not (files := sorted(file for file in map(Path, glob.glob(pattern)) if file.is_file())):
        raise InputError(f"no file matches {path}")
    return files


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_file(path: Path, needed: dict[str, str], header: Sequence[str] = (), **options: bool) -> Sheet:
    """The options are those of `read_csv`."""
    if path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json")):
        return _read_json_lines(path)
    return _read_parquet(path) if is_parquet(path) else read_csv(path, needed, header, **options)


def read_files(path: Path, read: Callable[[Path], Sheet]) -> Sheet:
    """The rows of a pattern's files, one file after the other. What `*` matches names their environment and split."""
    sheets = []
    for file in matching_files(path):
        try:
            sheets.append(read(file))
            if not len(sheets[-1]):
                raise InputError(f"{file} lists no examples")
        except InputError as error:
            advice = f"\nIf {file.name} is no part of the data, move it, or narrow the pattern in `path`."
            raise InputError(f"{error}{advice * (file != path)}") from None
    if sheets[0].path == path:
        return sheets[0]
    matched = {str(sheet.path): _starred(path, sheet.path) for sheet in sheets}
    if "test" in map(str.lower, matched.values()):
        # UCI publishes NAME.data beside NAME.test.
        matched = {file: "train" if name.lower() == "data" else name for file, name in matched.items()}
    files = Coded(list(matched), np.repeat(np.arange(len(sheets)), list(map(len, sheets))))
    named = {
        "environment": files.renamed(lambda file: _environment_and_split(matched[file])[0]),
        "split": files.renamed(lambda file: _environment_and_split(matched[file])[1]),
    }
    joined = join(sheets)
    return replace(joined, path=path, files=files, named_by_files={k: v for k, v in named.items() if any(v.values)})


def environment_of(file: Path, pattern: Path) -> str:
    """The one that its name gives. It may be empty."""
    return "" if file == pattern else _environment_and_split(_starred(pattern, file))[0]


def _starred(pattern: Path, file: Path) -> str:
    match = re.fullmatch("([^/]*)".join(map(re.escape, str(pattern).split("*"))), str(file))
    assert match
    return "/".join(filter(None, match.groups()))


def _environment_and_split(name: str) -> tuple[str, str]:
    """`art_painting_train` gives both. Either may be empty."""
    name = SHARD.sub("", name)
    if not (found := list(SPLIT_IN_NAME.finditer(name))):
        return name, ""
    before, after = name[: found[-1].start()], name[found[-1].end() :]
    return "_".join(filter(None, [before.strip("/_-. "), after.strip("/_-. ")])), found[-1][0]


def join(sheets: list[Sheet]) -> Sheet:
    """One below the other. Their columns may be in any order."""
    first, columns = sheets[0], []
    for sheet in sheets[1:]:
        if odd := ({*map(column_key, first.names)} ^ {*map(column_key, sheet.names)}) - {""}:
            raise InputError(f"only one of {first.path} and {sheet.path} has the column {min(odd)!r}")
    names = [name for name in first.names if name]
    for number, name in enumerate(names):
        earlier = names[:number].count(name)
        parts = [sheet.columns[_among_namesakes(sheet, name, earlier, names.count(name))] for sheet in sheets]
        # One file may have lists where another has only gaps. Such a column can still be dropped.
        if kinds := [part.type for part in parts if not pa.types.is_large_string(part.type)]:
            parts = [pa.chunked_array([pa.nulls(len(part), kinds[0])]) for part in parts]
        columns.append(pa.chunked_array([chunk for part in parts for chunk in part.chunks]))
    lines, typed = (
        np.concatenate([sheet.lines for sheet in sheets]),
        first.typed.intersection(*(s.typed for s in sheets)),
    )
    return replace(first, names=names, columns=columns, lines=lines, typed=typed)


def _among_namesakes(sheet: Sheet, name: str, number: int, count: int) -> int:
    """Columns of one name are joined in their order, so that they can still be dropped."""
    found = sheet.find_all(name)
    return found[number] if len(found) == count else sheet.position(name, "path")


def _read_parquet(path: Path) -> Sheet:
    """As text, so that a table gives the same features whichever way it is saved."""
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    categorical = [each["field_name"] for each in described if each["pandas_type"] == "categorical"]
    names = [name.strip() for name in table.column_names]
    typed = frozenset(name for name, kind in zip(names, table.schema.types, strict=True) if _is_number(kind))
    columns, rows = list(map(_as_text, table.columns)), np.arange(len(table)) + 1
    return Sheet(path, names, columns, rows, categorical=categorical, typed=typed).without_repeated_columns()


def _read_json_lines(path: Path) -> Sheet:
    """Not with pyarrow, which rewrites dates, and refuses a column that has both numbers and words."""
    rows: dict[int, dict[str, Any]] = {}
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                rows[number] = _json_object(line, f"{path}, line {number}")
    if not rows:
        raise InputError(f"{path} is empty")
    keys, columns, typed = list(dict.fromkeys(chain.from_iterable(rows.values()))), [], set()
    for key in keys:
        cells = [row.get(key) for row in rows.values()]
        if (kinds := set(map(type, cells))) & {list, dict}:
            # As in parquet, it has no text form.
            columns.append(pa.chunked_array([pa.nulls(len(cells), pa.list_(pa.string()))]))
            continue
        if float in kinds or str not in kinds:
            typed.add(key.strip())
        # A text that was cut short may end in half of an emoji.
        texts = [b"" if cell is None else str(cell).encode(errors="replace") for cell in cells]
        columns.append(text_column(pa.array(texts, pa.large_binary())))
    return Sheet(path, [key.strip() for key in keys], columns, np.array(list(rows)), "\n", typed=frozenset(typed))


def _json_object(line: str, place: str) -> dict[str, Any]:
    cause = ""
    try:
        if isinstance(row := json.loads(line), dict):
            return row
    except json.JSONDecodeError as error:
        cause = f" ({error.msg} at character {error.pos + 1})"
    raise InputError(
        f"{place} is not one JSON object{cause}. Give each row a line of its own, "
        "as pandas' to_json(orient='records', lines=True) does."
    )


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_primitive(kind) or pa.types.is_decimal(kind)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Lists and the like have no text form. They are refused later, unless they are dropped.
    with suppress(pa.ArrowException):
        return text_column(column)
    return column
