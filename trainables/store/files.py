"""Reading and writing one file of a results folder."""

import json
import os
import secrets
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

FORMAT = 1
Json = dict[str, Any]


class ResultsError(Exception):
    """A results folder does not hold what was asked for. Shown without a traceback."""


class Damaged(ResultsError):
    """A file is empty, cut short, or not what its name says."""


class Stored(BaseModel):
    """A JSON object in a results folder. Fields that a later release added are kept as they are."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True)

    def to_json(self) -> Json:
        """Only the fields that were given or read, so an older file is written back unchanged."""
        return self.model_dump(by_alias=True, exclude_unset=True)


StoredT = TypeVar("StoredT", bound=Stored)


def partial_file(path: Path, tag: object) -> Path:
    """Where a file is put together before it takes its name."""
    return path.with_name(f".{path.name}.{tag}.partial")


def write_atomically(path: Path, content: bytes, durable: bool = True, start: Path | None = None) -> None:
    """Readers see the old file or the new one, also after a crash. `durable` extends that to a power cut.

    `start` is a partial file. If it exists, it holds what comes before `content`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = start or partial_file(path, secrets.token_hex(4))
    try:
        with partial.open("ab" if start else "xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed `write_atomically` left behind."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


def json_bytes(content: Stored) -> bytes:
    return json.dumps({"format": FORMAT} | content.to_json(), allow_nan=False).encode() + b"\n"


def parse_json(content: bytes, kind: type[StoredT], origin: object) -> StoredT:
    """`origin` names the file in an error."""
    try:
        fields = _loads(content)
        if (version := int(fields["format"])) > FORMAT:
            raise ResultsError(f"{origin} has format {version}, and this shiftsweep reads up to {FORMAT}. Upgrade it.")
        del fields["format"]
        return kind.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise _damaged(origin) from None


def _loads(content: bytes) -> Any:
    try:
        return from_json(content)
    except ValueError:
        # Python's own parser is slower, but also takes a byte order mark, and names that are not valid Unicode.
        return json.loads(content)


def stamp(path: Path) -> tuple[int, ...] | None:
    """It changes whenever the file is written or replaced. None if there is no such file."""
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def read_json(path: Path, kind: type[StoredT]) -> StoredT | None:
    """None if there is no such file."""
    try:
        return parse_json(path.read_bytes(), kind, path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except IsADirectoryError:
        raise _damaged(path) from None


def _damaged(origin: object) -> Damaged:
    return Damaged(f"{origin} is damaged. Restore it from a copy, or launch its sweep again.")


def is_whole_archive(path: Path, checksums: bool = True) -> bool:
    """For npz and torch files, which are both zip archives. Without `checksums`, only truncation is found."""
    try:
        with zipfile.ZipFile(path) as archive:
            return not checksums or archive.testzip() is None
    except PermissionError:
        raise
    except Exception:
        return False
