"""How a dataset turns a file or an array into a network's input. A run's record keeps this, so it outlasts the data."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from ..arrays import Arrays
from ..base import Dataset, Examples
from ..builtin import heart
from ..core.options import Texts, is_built_in
from ..custom.decoding import Decoding
from ..custom.features import FeatureOptions
from ..custom.image_dataset import ImageDataset
from ..custom.table import Table
from ..inputs import Images, InputKind, Inputs, Vectors


class TableFormat(FeatureOptions):
    header: Texts = ()


class InputFormat(BaseModel):
    shape: tuple[int, ...]
    """Of one example, as the network gets it: (channels, height, width) for an image."""
    is_image: bool | None
    """Whether the data holds uint8 images. None if all that is known is an example's number of values."""
    decoding: Decoding | None = None
    """For a dataset of image files, unless its own code made the pixels."""
    table: TableFormat | None = None
    array: str | None = None
    """What the dataset's npz file calls its inputs."""

    @property
    def kind(self) -> InputKind:
        return Images(self.shape) if self.is_image else Vectors(self.shape)

    @classmethod
    def of(cls, dataset: Dataset | None, kind: InputKind) -> "InputFormat":
        return cls(
            shape=kind.shape,
            is_image=isinstance(kind, Images),
            decoding=dataset.decoding() if isinstance(dataset, ImageDataset) and _is_plain(dataset) else None,
            table=table_format(dataset),
            array=dataset.columns.inputs if isinstance(dataset, Arrays) else None,
        )


class Unlabelled(NamedTuple):
    """The examples of one folder, file or array."""

    ids: list[str] | list[int]
    inputs: Inputs

    @property
    def examples(self) -> Examples:
        rows = np.arange(len(self.inputs))
        return Examples(self.inputs, np.zeros_like(rows), rows)


def table_format(dataset: Dataset | None) -> TableFormat | None:
    """None also for a user's subclass that computes its features in a way of its own."""
    if isinstance(dataset, heart.HeartDisease) and _is_plain(dataset):
        return TableFormat(**dict(heart.FEATURES), header=tuple(heart.HEADER.split()))
    if isinstance(dataset, Table) and _is_plain(dataset):
        return TableFormat(**{name: getattr(dataset, name) for name in TableFormat.model_fields})
    return None


def _is_plain(dataset: Dataset) -> bool:
    """Whether no method of a user's stands between its files and the network."""
    own = [kind for kind in type(dataset).__mro__ if not is_built_in(kind)]
    return not any(hook in vars(kind) for kind in own for hook in ("annotations", "write", "load", "fit_preprocessing"))
