"""A results folder whose records and logits are read once, since a report's tables and figures each go through them."""

from pathlib import Path

import numpy as np

from ...trainables.store.layout import RunFile
from ...trainables.store.records import RunStatus
from ...trainables.store.results import Results

MAX_BYTES = 256 * 2**20
"""What is read after this much is not kept."""


class CachedResults(Results):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._arrays: dict[tuple[str, RunFile, str], dict[str, np.ndarray]] = {}
        self._bytes = 0
        self._statuses: dict[str, RunStatus] = {}

    def status(self, key: str) -> RunStatus:
        """So a report on a sweep that is still training also shows the same runs throughout."""
        if key not in self._statuses:
            self._statuses[key] = super().status(key)
        return self._statuses[key]

    def predictions(self, key: str, name: RunFile = RunFile.PREDICTIONS, ending: str = "") -> dict[str, np.ndarray]:
        if (key, name, ending) in self._arrays:
            return self._arrays[key, name, ending]
        arrays = super().predictions(key, name, ending)
        if self._bytes < MAX_BYTES:
            self._arrays[key, name, ending] = arrays
            self._bytes += sum(array.nbytes for array in arrays.values())
        return arrays
