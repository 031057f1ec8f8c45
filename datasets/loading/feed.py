"""How examples reach a device: without waiting for it, and only once if it has room for them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..base import Examples
from ..inputs import Inputs
from ..storage.streaming import StreamedInputs


def send(values: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(values)
    # From memory that is not pinned, CUDA may first wait for all the work that is queued.
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def send_together(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Small arrays of one dtype, in one copy."""
    parts = send(np.concatenate(arrays, axis=None), device).split([array.size for array in arrays])
    return [part if array.ndim == 1 else part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


class _DeviceCopy:
    """An array on a device. One that is streamed or computed is filled as its rows are first used."""

    def __init__(self, source: Inputs, device: torch.device) -> None:
        self.source, self.has = source, np.full(len(source), isinstance(source, np.ndarray))
        if isinstance(source, np.ndarray):
            self.tensor = torch.tensor(source, device=device)
        else:
            dtype = torch.from_numpy(np.empty(0, source.dtype)).dtype
            self.tensor = torch.empty(source.shape, dtype=dtype, device=device)

    def missing(self, rows: np.ndarray) -> np.ndarray:
        return np.unique(rows[~self.has[rows]])


class Feed:
    """Turns examples into a float tensor on a device. Whole arrays are kept there, up to `resident_bytes` in all."""

    def __init__(self, device: torch.device | str = "cpu", resident_bytes: float = 0) -> None:
        self.device, self._room = torch.device(device), resident_bytes
        # Keyed by id(). Each value keeps its array alive, so that the id is not reused.
        self._copies: dict[int, _DeviceCopy] = {}

    def __call__(self, examples: Examples) -> Tensor:
        source = examples.all_inputs
        if copy := self._copy_of(source):
            if len(rows := copy.missing(examples.rows)):
                copy.tensor[self.send(rows)], copy.has[rows] = self.send(source[rows]), True
            tensor = copy.tensor[self.send(examples.rows)]
        else:
            tensor = self.send(examples.inputs)
        return examples.kind.for_network(tensor)

    def read_ahead(self, examples: Examples) -> None:
        """Say that these come next, so that streamed inputs are decoded meanwhile."""
        if isinstance(source := examples.all_inputs, StreamedInputs):
            copy = self._copy_of(source)
            source.read_ahead(copy.missing(examples.rows) if copy else examples.rows)

    def _copy_of(self, source: Inputs) -> _DeviceCopy | None:
        """None if there is no room for it."""
        if self._room and id(source) not in self._copies:
            size = math.prod(source.shape) * source.dtype.itemsize
            if size <= self._room:
                self._copies[id(source)] = _DeviceCopy(source, self.device)
                self._room -= size
        return self._copies.get(id(source))

    def send(self, values: np.ndarray) -> Tensor:
        return send(values, self.device)
