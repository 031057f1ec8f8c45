"""A frozen backbone's cached features in place of the images. Rows, labels, groups and ids stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..base import Data, Examples
from ..inputs import Inputs

FEATURES_FILE = "features.npy"

FeatureEntries = Mapping[int, Sequence[Path]]
"""By position in `input_arrays`: the cache entry of the clean images' features, and then that of each view."""
Features = Mapping[int, Sequence[np.ndarray]]
"""The same entries, opened. Each is float32 of shape (images, width)."""


def input_arrays(data: Data) -> list[Inputs]:
    """Each once, in an order that is the same on every machine."""
    parts = [*data.environments.values(), *data.views.values()]
    return list({id(examples.all_inputs): examples.all_inputs for examples in parts}.values())


def open_features(entries: FeatureEntries) -> Features:
    # A plain array is several times quicker to index than a `memmap`.
    return {
        position: [np.asarray(np.load(entry / FEATURES_FILE, mmap_mode="r")) for entry in of_array]
        for position, of_array in entries.items()
    }


class FeatureSwap:
    def __init__(self, data: Data, features: Features) -> None:
        arrays = input_arrays(data)
        self._changes = {
            id(arrays[position]): (clean, _Joined(views) if views else None)
            for position, (clean, *views) in features.items()
        }

    def __call__(self, environments: dict[str, Examples]) -> dict[str, Examples]:
        swapped = {}
        for name, examples in environments.items():
            clean, views = self._changes[id(examples.all_inputs)]
            swapped[name] = replace(examples, all_inputs=clean, cached_views=views)
        return swapped


def in_cached_views(examples: Examples, numbers: np.ndarray) -> Examples:
    """Each example in the view of its number, which wraps around. Only the result's inputs can be read."""
    assert examples.cached_views is not None
    images = len(examples.all_inputs)
    rows = numbers % (len(examples.cached_views) // images) * images + examples.rows
    return Examples(examples.cached_views, examples.all_labels, rows)


class _Joined:
    """Stands for arrays of one shape, one after the other."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays, first = arrays, arrays[0]
        self.dtype, self.ndim = first.dtype, first.ndim
        self.shape = (len(arrays) * len(first), *first.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        sources, within = np.divmod(rows, len(self._arrays[0]))
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for source in set(sources.tolist()):
            here = sources == source
            taken[here] = self._arrays[source][within[here]]
        return taken
