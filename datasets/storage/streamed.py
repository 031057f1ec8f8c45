"""Inputs that are not kept in the cache, but read when they are needed."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ..core.cores import usable_cores

THREADS = min(16, usable_cores())
ROWS_PER_TASK = 8
MAX_ROWS_AHEAD = 4096
MAX_BYTES_AHEAD = 2**28

Pending = tuple[Future[list[np.ndarray]], int]
"""The task that reads a row, and the row's position in its result."""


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
