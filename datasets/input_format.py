"""How a dataset turns a file or an array into a network's input. A run's record keeps this, so it outlasts the data."""

from pydantic import BaseModel

from .arrays import Arrays
from .base import Dataset
from .builtin import heart
from .core.options import is_built_in
from .images.dataset import ImageDataset
from .images.decoding import Decoding
from .inputs import Images, InputKind, Texts, Vectors
from .tables.features import TableFormat
from .tables.table import Table
from .text.dataset import Text


class TextFormat(BaseModel):
    columns: tuple[str, ...]
    header: tuple[str, ...] = ()


class InputFormat(BaseModel):
    shape: tuple[int, ...]
    """Of one example, as the network gets it: (channels, height, width) for an image."""
    is_image: bool | None
    """Whether the data holds uint8 images. None if all that is known is an example's number of values."""
    decoding: Decoding | None = None
    """For a dataset of image files, unless its own code made the pixels."""
    table: TableFormat | None = None
    text: TextFormat | None = None
    array: str | None = None
    """What the dataset's npz file calls its inputs."""

    @property
    def kind(self) -> InputKind:
        if self.text:
            return Texts(self.shape)
        return Images(self.shape) if self.is_image else Vectors(self.shape)

    @classmethod
    def of(cls, dataset: Dataset | None, kind: InputKind) -> "InputFormat":
        return cls(
            shape=kind.shape,
            is_image=isinstance(kind, Images),
            decoding=dataset.decoding() if isinstance(dataset, ImageDataset) and _is_plain(dataset) else None,
            table=table_format(dataset),
            text=TextFormat(columns=dataset.columns.text, header=dataset.header) if isinstance(dataset, Text) else None,
            array=dataset.columns.inputs if isinstance(dataset, Arrays) else None,
        )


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
