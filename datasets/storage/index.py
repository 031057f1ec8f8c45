"""The default layout of a cache entry: `inputs.npy`, and an index with each row's label and environment."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .folders import require_room_in_cache

INPUTS_FILE = "inputs.npy"
IDS_FILE = "ids.npy"
OFFICIAL_SPLITS = ("train", "valid", "test")
BLOCK_VALUES = 2**22
"""Inputs are converted this many values at a time, since they may be mapped from a file larger than memory."""


class Index(NamedTuple):
    classes: list[str]
    labels: np.ndarray
    """Shape (n,): indices into `classes`."""
    rows: dict[str, np.ndarray]
    """The rows of each environment."""
    attribute_names: list[str]
    attributes: np.ndarray | None
    """This and the rest are as `Data` describes them."""
    units: np.ndarray | None
    official: np.ndarray | None
    ids: np.ndarray | None


def row_blocks(rows: int, row_size: int) -> Iterator[slice]:
    step = max(1, BLOCK_VALUES // row_size)
    return (slice(start, start + step) for start in range(0, rows, step))


@contextmanager
def inputs_writer(entry: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> Iterator[BinaryIO]:
    """`inputs.npy`, open after its header, for the rows' bytes to be appended. Raises if they cannot fit."""
    require_room_in_cache(entry.parent, math.prod(shape) * np.dtype(dtype).itemsize, "the decoded data")
    # Not open_memmap: writing to a memory map on a full disk kills the process instead of raising.
    with (entry / INPUTS_FILE).open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        yield file


def write_index(
    entry: Path,
    classes: list[str],
    labels: Sequence[str],
    environments: Sequence[str],
    *,
    attributes: Sequence[str] | None = None,
    units: Sequence[str] | None = None,
    official: Sequence[str] | None = None,
    ids: Sequence[str] | Sequence[int] | None = None,
) -> None:
    """All but `classes` hold one value for each row of `inputs.npy`. `official` holds names from OFFICIAL_SPLITS."""
    names = {"classes": classes, "environments": sorted(set(environments)), "attributes": sorted(set(attributes or ()))}
    for file, order, values in [
        ("labels", classes, labels),
        ("environments", names["environments"], environments),
        ("attributes", names["attributes"], attributes),
        # In order of appearance, so that renaming the units changes nothing.
        ("units", list(dict.fromkeys(units or ())), units),
        ("official", OFFICIAL_SPLITS, official),
    ]:
        if values is not None:
            number = {name: position for position, name in enumerate(order)}
            np.save(entry / f"{file}.npy", np.array([number[value] for value in values], dtype=np.int64))
    if ids is not None:
        write_ids(entry, ids)
    (entry / "index.json").write_text(json.dumps(names))


def write_ids(entry: Path, ids: Sequence[str] | Sequence[int]) -> None:
    np.save(entry / IDS_FILE, np.array([os.fsencode(each) if isinstance(each, str) else each for each in ids]))


def read_index(entry: Path) -> Index:
    def optional(name: str) -> np.ndarray | None:
        return np.load(path, mmap_mode="r") if (path := entry / f"{name}.npy").exists() else None

    names, environments = json.loads((entry / "index.json").read_bytes()), np.load(entry / "environments.npy")
    return Index(
        names["classes"],
        np.load(entry / "labels.npy"),
        dict(zip(names["environments"], positions_of_each(environments), strict=True)),
        names.get("attributes", []),
        *map(optional, ("attributes", "units", "official", "ids")),
    )


def positions_of_each(numbers: np.ndarray) -> list[np.ndarray]:
    """For 0, 1 and so on up to the largest of `numbers` (n,), where it occurs, in order.

    >>> [positions.tolist() for positions in positions_of_each(np.array([2, 0, 2]))]
    [[1], [], [0, 2]]
    """
    return np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
