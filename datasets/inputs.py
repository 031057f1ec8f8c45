"""What a network reads: arrays of inputs, their kind, and the options of augmentation. It does not import torch."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
from pydantic import Field

from .core.options import Options

if TYPE_CHECKING:
    from torch import Tensor


class ComputedInputs(Protocol):
    """Stands for an array whose rows are computed as they are taken. It may name its kind, as `input_kind`."""

    dtype: np.dtype
    ndim: int
    shape: tuple[int, ...]

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any) -> np.ndarray: ...


Inputs = np.ndarray | ComputedInputs


@dataclass(frozen=True)
class InputKind(ABC):
    """How one example is stored, and what a network gets of it."""

    shape: tuple[int, ...]
    """Of one example, as the network gets it."""

    dtype: ClassVar[np.dtype]
    """As it is stored, and copied to the device."""
    fits_tf32: ClassVar[bool] = False
    """Whether TF32's 10 bits hold all of a value's detail."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def can_augment(self) -> bool:
        return False

    @abstractmethod
    def for_network(self, stored: "Tensor") -> "Tensor":
        """From stored rows that are already on the device to a batch."""

    def example(self, count: int = 1) -> "Tensor":
        """A batch to try a network on. It is always the same, and draws from no global generator."""
        import torch

        return torch.rand(count, *self.shape, generator=torch.Generator().manual_seed(0))


class Images(InputKind):
    """Stored as uint8 of shape (height, width, channels). A network gets (channels, height, width), from 0 to 1."""

    dtype = np.dtype(np.uint8)
    fits_tf32 = True

    @classmethod
    def stored_as(cls, shape: tuple[int, ...]) -> "Images":
        height, width, channels = shape
        return cls((channels, height, width))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (*self.shape[1:], self.shape[0])

    @property
    def can_augment(self) -> bool:
        return self.shape[0] in (1, 3)

    def for_network(self, stored: "Tensor") -> "Tensor":
        # They stay channels-last in memory, the layout in which convolutions are fastest.
        return stored.permute(0, 3, 1, 2).float().div_(255)


class Vectors(InputKind):
    """Numbers in any shape, such as a table's row or an embedding. A network gets them unchanged, as float32."""

    dtype = np.dtype(np.float32)

    def for_network(self, stored: "Tensor") -> "Tensor":
        return stored.float()


class Texts(InputKind):
    """One `str`, or a pair of them. A model turns them into `Tokens`."""

    dtype = np.dtype(object)

    def for_network(self, stored: "Tensor") -> "Tensor":
        raise TypeError("a network cannot take texts before `Model.encode` has made tokens of them")


class Tokens(InputKind):
    """Integers of shape (2, length): each token's id, and then its segment, counted from 1. Padding has segment 0."""

    dtype = np.dtype(np.int32)

    def for_network(self, stored: "Tensor") -> "Tensor":
        return stored.long()

    def example(self, count: int = 1) -> "Tensor":
        tokens = (5 + 5 * super().example(count)).long()
        tokens[:, 1, :8], tokens[:, 1, 8:] = 1, 0
        return tokens


def kind_of(inputs: Inputs) -> InputKind:
    """The kind that these inputs name, or else the one that `Dataset` documents for such an array.

    >>> kind_of(np.zeros((5, 28, 32, 3), np.uint8)), kind_of(np.zeros((5, 7), np.uint8))
    (Images(shape=(3, 28, 32)), Vectors(shape=(7,)))
    """
    if named := getattr(inputs, "input_kind", None):
        return named
    shape = tuple(inputs.shape[1:])
    if inputs.dtype == Texts.dtype:
        return Texts(shape)
    return Images.stored_as(shape) if inputs.dtype == Images.dtype and len(shape) == 3 else Vectors(shape)


class Augmentation(Options):
    """Random changes to each training image. The defaults are DomainBed's."""

    crop: float = Field(default=0.7, gt=0, le=1)
    """The least share of the image's area that a random crop keeps. 1 turns cropping off."""
    flip: bool = True
    """Mirror half of the images. Turn it off where left and right matter, as in digits and X-rays."""
    jitter: float = Field(default=0.3, ge=0, le=1)
    """The largest relative change of brightness, contrast and saturation."""
    hue: float = Field(default=0.3, ge=0, le=0.5)
    """The largest shift of hue, as a share of the colour wheel."""
    grey: float = Field(default=0.1, ge=0, le=1)
    """The share of the images that lose their colour."""


DEFAULT_AUGMENTATION = Augmentation()
