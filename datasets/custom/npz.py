"""A user's npz file, which may be larger than memory."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.options import Options
from ..storage.folders import cache_folder
from .array_input import ExampleArrays
from .split_names import SPLIT_COLUMN, are_split_names, split_refusal

MAX_BYTES_IN_MEMORY = 2**28


class ArrayNames(Options):
    """What the file calls its arrays."""

    inputs: str = "inputs"
    """The array of images or numbers."""
    label: str = "labels"
    """The array with each example's class."""
    environment: str | None = None
    """By default `environments`, if there is such an array. Data with a split needs none."""
    group: str | None = None
    """The array that divides each class into groups, such as a picture's background."""
    unit: str | None = None
    """The array, such as patients' numbers, whose examples must stay on one side of every split."""
    split: str | None = None
    """The array with the official split. By default `splits` or `split`, if there is such an array."""


def read_npz(path: Path, columns: ArrayNames, ignore_split: bool) -> ExampleArrays:
    with opened_npz(path) as arrays:
        names = _names(path, arrays, columns, ignore_split)
        return ExampleArrays(**{f"{role.removesuffix('s')}s": mapped_array(arrays, name) for role, name in names})


@contextmanager
def opened_npz(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    """An error in reading any of its arrays becomes a message too."""
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                file.seek(0)
                raise InputError(f"{path} is {_describe_file(file.read(512))}; write it with numpy.savez")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                yield arrays
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not a whole npz file ({error}); write it again with numpy.savez") from None
    except ValueError as error:
        advice = (
            "An array of Python objects is never loaded, since that could run code. Drop the rows with missing "
            "values, then save text with .astype(str), or from pandas with .to_numpy(str)."
        )
        raise InputError(f"{path}: {error}. {advice * ('object' in str(error).lower())}".strip()) from None


def _names(path: Path, arrays: np.lib.npyio.NpzFile, columns: ArrayNames, ignore_split: bool) -> list[tuple[str, str]]:
    """Each role that the file fills, with its array's name."""
    names = {role: name for role, name in columns if name}
    for role, name in [("environment", "environments"), ("split", "splits"), ("split", "split")]:
        if name in arrays and name not in names.values():
            names.setdefault(role, name)
    if ignore_split:
        names.pop("split", None)
    for name in () if ignore_split or "split" in names else sorted(set(arrays) - set(names.values())):
        if SPLIT_COLUMN.fullmatch(name) or _holds_split_names(arrays, name):
            raise InputError(split_refusal(f"{path}: the array {name!r}"))
    if "split" not in names:
        names.setdefault("environment", "environments")
    if missing := [role for role, name in names.items() if name not in arrays]:
        raise InputError(
            f"{path} has no array named {names[missing[0]]!r}, only {', '.join(arrays)}. "
            f"Name yours with `columns: {{{missing[0]}: NAME}}`."
        )
    return list(names.items())


def _holds_split_names(arrays: np.lib.npyio.NpzFile, name: str) -> bool:
    # ValueError: an array of objects, which is never loaded.
    with suppress(ValueError):
        values = np.asarray(mapped_array(arrays, name))
        return values.dtype.kind in "US" and are_split_names(np.unique(values).astype(str).tolist())
    return False


def _describe_file(start: bytes) -> str:
    if start.startswith(b"PK") or not start:
        return "not a whole npz file"
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return "an npy file with one array, not an npz with `inputs`, `labels` and `environments`"
    if b"\0" in start:
        return "not an npz file"
    return "text, such as CSV, and not an npz file. Load its columns as `inputs`, `labels` and `environments`"


def mapped_array(arrays: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    """A large array is unpacked to disk and mapped from there."""
    archive = arrays.zip
    assert archive is not None
    member = next(info for info in archive.infolist() if info.filename.removesuffix(".npy") == name)
    if member.file_size <= MAX_BYTES_IN_MEMORY:
        return arrays[name]
    (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    if member.file_size > shutil.disk_usage(folder).free:
        raise InputError(
            f"the array {name!r} takes {member.file_size / 1e9:,.1f} GB unpacked, more than is free in {folder}. "
            "Point SHIFTSWEEP_CACHE at a larger disk."
        )
    with archive.open(member) as packed, tempfile.NamedTemporaryFile(dir=folder) as unpacked:
        shutil.copyfileobj(packed, unpacked, 2**20)
        unpacked.flush()
        return np.load(unpacked.name, mmap_mode="r")
