"""Images that are not kept in the cache, but read from their original files when they are needed."""

import hashlib
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.process import usable_cores
from .folders import Folders, link_files, require_room_in_cache
from .index import IDS_FILE

THREADS = min(16, usable_cores())
ROWS_PER_TASK = 8
MAX_ROWS_AHEAD = 4096
MAX_BYTES_AHEAD = 2**28
Pending = tuple[Future[list[np.ndarray]], int]
"""The task that reads a row, and the row's position in its result."""
CHECKSUMS_FILE = "originals.npy"
"""Each row's file: its SHA-256, and where it would end if all files were joined."""
ROOT_FILE = "root.txt"
"""The folder that the ids start from."""
JOINED_FILE = "originals.bin"
"""Only on a node without the files: all of them, one after the other."""
PROBED_FILES = 16
MAX_FILES_AT_ONCE = 1024
"""Whoever reads them for a node answers no other run meanwhile."""


class StreamedInputs:
    """Stands in for a uint8 array. Rows are read in threads, and those that were announced are read beforehand.

    >>> inputs = StreamedInputs((1000, 2), lambda row: np.uint8([row, row + 1]))
    >>> inputs.read_ahead(np.array([7, 3]))
    >>> inputs[np.array([3, 5, 3])].tolist()
    [[3, 4], [5, 6], [3, 4]]
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, shape: tuple[int, ...], read: Callable[[int], np.ndarray]) -> None:
        self.shape, self.ndim, self._read = shape, len(shape), read
        self._limit = min(MAX_ROWS_AHEAD, MAX_BYTES_AHEAD // math.prod(shape[1:]))
        self._pool = ThreadPoolExecutor(THREADS)
        self._ahead: OrderedDict[int, Pending] = OrderedDict()
        # Each of a run's cores scores batches of its own.
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self.shape[0]

    def read_ahead(self, rows: np.ndarray) -> None:
        """Start on rows that will soon be asked for. An error in one is raised only then."""
        with self._lock:
            self._ahead.update(self._start(rows[: self._limit].tolist()))
            # Announced rows may never be asked for, as when a check ends early.
            while len(self._ahead) > self._limit:
                self._ahead.popitem(last=False)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        wanted = rows.tolist()
        with self._lock:
            pending = self._start(wanted)
            pending |= {row: self._ahead.pop(row) for row in set(wanted) - pending.keys()}
        return np.array([pending[row][0].result()[pending[row][1]] for row in wanted], self.dtype).reshape(
            len(wanted), *self.shape[1:]
        )

    def _start(self, rows: list[int]) -> dict[int, Pending]:
        """Those that are not under way yet."""
        new = [row for row in dict.fromkeys(rows) if row not in self._ahead]
        started: dict[int, Pending] = {}
        for first in range(0, len(new), ROWS_PER_TASK):
            part = new[first : first + ROWS_PER_TASK]
            task: Future[list[np.ndarray]] = self._pool.submit(list, map(self._read, part))
            started |= {row: (task, position) for position, row in enumerate(part)}
        return started


def write_checksums(entry: Path, digests: Sequence[str], sizes: Sequence[int]) -> None:
    table = np.empty(len(sizes), [("sha256", "S64"), ("end", "<i8")])
    table["sha256"], table["end"] = digests, np.cumsum(sizes)
    np.save(entry / CHECKSUMS_FILE, table)


def is_streamed(entry: Path) -> bool:
    return (entry / CHECKSUMS_FILE).exists()


class Originals:
    def __init__(self, entry: Path) -> None:
        table = np.asarray(np.load(entry / CHECKSUMS_FILE, mmap_mode="r"))
        self._digests, self._ends = table["sha256"], table["end"]
        self._root, self._ids = (entry / ROOT_FILE).read_bytes(), np.asarray(np.load(entry / IDS_FILE, mmap_mode="r"))
        self._joined = entry / JOINED_FILE if (entry / JOINED_FILE).exists() else None

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def size(self) -> int:
        return int(self._ends[-1])

    @property
    def content_digest(self) -> str:
        """The same at every image size and under any names."""
        return hashlib.sha256(self._digests.tobytes()).hexdigest()[:16]

    def path(self, row: int) -> str:
        return os.fsdecode(os.path.join(self._root, self._ids[row]))

    def read(self, row: int) -> bytes:
        """The file as it was when the runs were planned. Raises InputError if it no longer is."""
        path, start = self._joined or self.path(row), int(self._ends[row - 1]) if row else 0
        advice = "Restore it and launch again to go on, or launch again as it is to make new runs."
        try:
            with open(path, "rb") as file:
                file.seek(start if self._joined else 0)
                content = file.read(self._ends[row] - start if self._joined else -1)
        except OSError as error:
            raise InputError(f"{path} can no longer be read ({error.strerror}). {advice}") from None
        if hashlib.sha256(content).hexdigest().encode() != self._digests[row]:
            advice = f"Delete {self._joined.parent.parent} and launch again." if self._joined else advice
            raise InputError(f"{path} has changed since the launch read it. {advice}")
        return content

    def read_from(self, row: int, size: int) -> list[bytes]:
        """This row's file and those after it, up to about `size` bytes."""
        end = int(self._ends.searchsorted(self._ends[row] + size, side="right"))
        return [self.read(each) for each in range(row, min(end, row + MAX_FILES_AT_ONCE))]

    def first_unreadable(self) -> int | None:
        """Among a few rows from start to end. Trying all would take minutes on a network disk."""
        for row in np.linspace(0, len(self) - 1, PROBED_FILES).astype(int).tolist():
            try:
                self.read(row)
            except InputError:
                return row
        return None


def with_originals(entry: Path, folders: Folders, fetch: Callable[[int], list[bytes]]) -> Path:
    """The entry, or if this machine cannot read its files, one with a copy. `fetch` gives the files from a row on."""
    if not is_streamed(entry) or (unreadable := (originals := Originals(entry)).first_unreadable()) is None:
        return entry

    def copy(folder: Path) -> None:
        # If the file is gone from the launching machine too, this says so before gigabytes are copied.
        fetch(unreadable)
        require_room_in_cache(folder.parent, originals.size, "this node cannot read the images, and a copy of them")
        with (folder / JOINED_FILE).open("wb") as file:
            row = 0
            while row < len(originals):
                file.writelines(contents := fetch(row))
                row += len(contents)

    joined = folders.entry(f"originals-{originals.content_digest}", copy)
    return folders.entry(f"{entry.name}-copied", lambda folder: link_files([entry, joined], folder))
