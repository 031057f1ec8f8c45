"""Reading zip, tar and parquet files from elsewhere. Only plain files come out, and only into the folder given."""

import gzip
import json
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tqdm import tqdm

from ..core.errors import InputError

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)
Members = Iterator[tuple[PurePosixPath, IO[bytes]]]


@contextmanager
def members(archive: Path) -> Iterator[Members]:
    """The name and the content of each plain file. Links and devices are left out."""
    try:
        yield _zip_members(archive) if archive.suffix == ".zip" else _tar_members(archive)
    except DAMAGE as error:
        raise _unreadable(archive, error) from None


def _zip_members(archive: Path) -> Members:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            if not member.is_dir():
                with opened.open(member) as content:
                    yield PurePosixPath(member.filename), content


def _tar_members(archive: Path) -> Members:
    with tarfile.open(archive) as opened:
        for member in opened:
            if member.isfile() and (content := opened.extractfile(member)):
                yield PurePosixPath(member.name), content


def read_member(archive: Path, ending: str) -> bytes:
    """The first file whose path ends in these parts."""
    with members(archive) as files:
        for name, content in files:
            if f"/{name}".endswith(f"/{ending}"):
                return content.read()
    raise _unreadable(archive, f"it does not hold {ending}")


def extract(archives: Sequence[Path], folder: Path) -> None:
    for archive in archives:
        with members(archive) as files:
            for name, content in tqdm(files, f"Unpacking {archive.name}", disable=None, leave=False):
                with place_in(folder, name).open("wb") as file:
                    shutil.copyfileobj(content, file)


def place_in(folder: Path, name: str | PurePosixPath) -> Path:
    """Where a file whose name comes from a download is written. Its folder is made."""
    if (relative := PurePosixPath(name)).is_absolute() or ".." in relative.parts or not relative.parts:
        raise InputError(f"it names the file {str(name)!r}, which would lie outside its folder")
    path = folder / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def parquet_rows(parquet: Path, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A few rows are in memory at a time. Hugging Face stores an image as its `bytes` and its `path`."""
    import pyarrow.parquet

    try:
        opened = pyarrow.parquet.ParquetFile(parquet)
        if missing := set(columns) - set(opened.schema_arrow.names):
            raise InputError(f"{parquet} has no column {min(missing)!r}")
        for batch in opened.iter_batches(256, columns=columns):
            yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise _unreadable(parquet, error) from None


def parquet_classes(parquet: Path, column: str) -> list[str]:
    """The names that Hugging Face keeps for a column of class numbers."""
    import pyarrow.parquet

    try:
        described = json.loads((pyarrow.parquet.read_schema(parquet).metadata or {})[b"huggingface"])
        return list(described["info"]["features"][column]["names"])
    except (KeyError, ValueError) as error:
        raise _unreadable(parquet, f"no class names: {error}") from None


def _unreadable(archive: Path, cause: object) -> InputError:
    first_line = str(cause).partition("\n")[0].rstrip(":")
    return InputError(f"{archive} cannot be unpacked ({first_line}). Delete it to download it again.")
