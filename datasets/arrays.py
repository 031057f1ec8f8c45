"""Examples that are already arrays: tabular data, embeddings, or whatever a user's class reads."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

import numpy as np

from .array_checks import (
    CheckedArrays,
    ExampleArrays,
    check_arrays,
    check_float32,
    converted_blocks,
)
from .core.names import sorted_classes
from .core.options import Texts, digest
from .inputs import Images, kind_of
from .loading.copies import fingerprint, write_contents, write_copies
from .npz import ArrayNames, read_npz
from .own import IDENTITY_FILE, DividedData, Division, OwnData
from .split_names import SplitValues
from .storage.folders import Folders
from .storage.index import INPUTS_FILE, inputs_writer, row_blocks, write_index

Columns = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Inputs, labels and environments, with one row for each example."""


class ArrayDataset(DividedData):
    """The simplest base for your own dataset: write `read`. Fields are options in the sweep file.

    The arrays are checked, hashed into each run's key, searched for copies and cached.

    >>> class Blobs(ArrayDataset):
    ...     gap: float = 3
    ...
    ...     def read(self):
    ...         labels, environments = np.arange(200) % 2, np.repeat(["north", "south"], 100)
    ...         inputs = np.random.default_rng(0).normal(size=(200, 2)) + self.gap * labels[:, None]
    ...         return inputs, labels, environments
    >>> dataset = Blobs(gap=2)
    >>> data = dataset.load(dataset.prepare(Folders.choose(), ["north"], ["south"]), seed=0)
    >>> data.classes, data.environments["south"].inputs.shape
    (['0', '1'], (100, 2))
    """

    decoding_version: ClassVar[int] = 3

    @abstractmethod
    def read(self) -> Columns | ExampleArrays:
        """Return inputs, labels and environments. It is called several times, and must return the same each time.

        - inputs: uint8 images of shape (n, height, width) or (n, height, width, channels), or any other numbers of
          shape (n, ...), which are used unscaled as float32. A memory map is never loaded whole.
        - labels: shape (n,), names or whole numbers. Sorted, they are the order of the network's outputs.
        - environments: shape (n,), names or numbers.

        To give groups, units or official splits too, return `ExampleArrays`.
        """

    def checked_arrays(self) -> CheckedArrays:
        return check_arrays(ExampleArrays(*self.read()), self.unlabelled_environments())

    def read_division(self) -> Division:
        arrays = self.checked_arrays()
        return Division.of(arrays.environments, arrays.official, arrays.attributes is not None)

    def identity(self, folders: Folders) -> str:
        arrays = self.checked_arrays()
        identity = _identity(converted_blocks(arrays.inputs), arrays.inputs.shape, arrays.labels, arrays.environments)
        return digest([identity, arrays.attributes, arrays.units, arrays.official, arrays.rows])

    def decoded_training_identity(self, entry: Path, train_envs: list[str]) -> str:
        data = self.load(entry, 0)
        environment = {int(row): name for name in train_envs for row in data.environments[name].rows}
        rows, examples = np.array(sorted(environment)), data.environments[train_envs[0]]
        inputs, labels = examples.all_inputs, [data.classes[label] for label in examples.all_labels[rows]]
        blocks = (inputs[rows[block]] for block in row_blocks(len(rows), math.prod(inputs.shape[1:])))
        shape = (len(rows), *inputs.shape[1:])
        return _identity(blocks, shape, [*labels, *data.classes], [environment[row] for row in rows.tolist()])

    def write(self, folders: Folders, entry: Path) -> None:
        inputs, labels, environments, attributes, units, official, rows = self.checked_arrays()
        kind = kind_of(inputs)
        with inputs_writer(entry, kind.dtype, inputs.shape) as file:
            for block in converted_blocks(inputs):
                file.write(block.data)
        written = np.load(entry / INPUTS_FILE, mmap_mode="r")
        are_images = isinstance(kind, Images)
        if not are_images:
            check_float32(inputs, written)
        classes = sorted_classes(labels)
        write_index(
            entry, classes, labels, environments, attributes=attributes, units=units, official=official, ids=rows
        )
        write_contents(entry, fingerprints := list(map(fingerprint, np.asarray(written))))
        write_copies(entry, fingerprints, None if are_images else written)
        (entry / IDENTITY_FILE).write_text(_identity(converted_blocks(written), written.shape, labels, environments))


def _identity(blocks: Iterable[np.ndarray], shape: tuple[int, ...], labels: list[str], environments: list[str]) -> str:
    content = hashlib.sha256()
    for block in blocks:
        content.update(np.ascontiguousarray(block).data)
    return digest([content.hexdigest(), shape, labels, environments])


class Arrays(ArrayDataset):
    """Arrays from an npz file."""

    path: Path
    """An npz file with the arrays `inputs`, `labels` and `environments`, one row for each example."""
    columns: ArrayNames = ArrayNames()
    """What the file calls its arrays, among them those of groups, units and official splits."""
    splits: SplitValues | None = None
    """What the data calls its official splits, such as {train: 0, valid: 1, test: 2}."""
    ignore_split: bool = False
    """Accept a file that also has an array such as `split`, and do not follow it."""
    not_units: Texts | None = None
    """Arrays that look like a unit, such as a patient, though the examples that share a value are independent."""
    skip_unlabelled: bool | None = None
    """Leave out the examples whose label is missing."""

    not_in_key: ClassVar[tuple[str, ...]] = (
        *OwnData.not_in_key,
        "columns",
        "splits",
        "ignore_split",
        "not_units",
        "skip_unlabelled",
    )

    def read(self) -> ExampleArrays:
        return read_npz(self.path, self.columns, self.ignore_split, self.not_units or ())

    def checked_arrays(self) -> CheckedArrays:
        splits = None if self.ignore_split else self.splits
        arrays = ExampleArrays(*self.read())
        return check_arrays(arrays, self.unlabelled_environments(), splits, bool(self.skip_unlabelled))
