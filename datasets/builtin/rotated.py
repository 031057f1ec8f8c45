"""Digits divided into disjoint environments, each rotated by its own angle."""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from PIL import Image
from pydantic import Field, field_validator
from tqdm import tqdm

from ..base import Data, Dataset, Examples, Outline
from ..core.streams import stream
from ..storage.folders import DiskNeeds, Folders
from . import mnist
from .mnist import Digits


def rotate(images: np.ndarray, angle: float) -> np.ndarray:
    """Rotate uint8 images (n, height, width) counter-clockwise, bilinearly, filling with black."""
    count, height, width = images.shape
    # Pillow's cost is mostly per call, so four images go through as the channels of one.
    fours = np.resize(images, (-(-count // 4), 4, height, width)).transpose(0, 2, 3, 1)
    rotated = [
        np.asarray(Image.frombytes("CMYK", (width, height), four.tobytes()).rotate(angle, Image.Resampling.BILINEAR))
        for four in fours
    ]
    return np.stack(rotated).transpose(0, 3, 1, 2).reshape(-1, height, width)[:count]


class Rotated(Dataset):
    angles: tuple[Annotated[int, Field(gt=-360, lt=360)], ...] = Field(
        (0, 15, 30, 45, 60, 75), min_length=2, max_length=72
    )
    """One environment for each of these angles, in degrees counter-clockwise."""

    source_shape: ClassVar[tuple[int, int, int] | None] = None
    """Of the images that `digits` returns."""

    @field_validator("angles")
    @classmethod
    def _distinct(cls, angles: tuple[int, ...]) -> tuple[int, ...]:
        if len({angle % 360 for angle in angles}) < len(angles):
            raise ValueError("an angle is given twice")
        return angles

    @abstractmethod
    def digits(self, folders: Folders) -> Digits:
        """The digits before rotation."""

    def environments(self) -> list[str]:
        return [str(angle) for angle in self.angles]

    def usual_test_envs(self) -> list[str]:
        return self.environments()[-1:]

    def outline(self) -> Outline | None:
        if not self.source_shape:
            return None
        count, *shape = self.source_shape
        return Outline(dict.fromkeys(self.environments(), count // len(self.angles)), 10, (*shape, 1))

    def disk_needs(self, folders: Folders) -> DiskNeeds:
        return DiskNeeds(cache=super().disk_needs(folders).cache * len(self.angles))

    def write(self, folders: Folders, entry: Path) -> None:
        # The seed decides which digit gets which angle, so the cache holds every digit at every angle.
        images, labels = self.digits(folders)
        np.save(entry / "labels.npy", labels)
        for angle in tqdm(self.angles, desc=f"Preparing {type(self).__name__}", disable=None, leave=False):
            np.save(entry / f"{angle}.npy", rotate(images, angle)[..., None])

    def load(self, entry: Path, seed: int) -> Data:
        labels = np.load(entry / "labels.npy")
        order = stream(seed, "deal").permutation(len(labels))
        environments = {
            name: Examples(np.load(entry / f"{name}.npy", mmap_mode="r"), labels, order[position :: len(self.angles)])
            for position, name in enumerate(self.environments())
        }
        return Data(mnist.CLASSES, environments)


class RotatedMNIST(Rotated):
    """MNIST's 70,000 digits, divided among the angles as in DomainBed."""

    defaults: ClassVar[dict[str, Any]] = {"model": "mnist_cnn", "max_steps": 5000}
    source_shape: ClassVar[tuple[int, int, int]] = (70_000, 28, 28)

    def identity(self, folders: Folders) -> str:
        return mnist.IDENTITY

    def disk_needs(self, folders: Folders) -> DiskNeeds:
        needs = super().disk_needs(folders)
        return needs.plus(downloads=mnist.download_bytes(folders)) if needs.cache else needs

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        return mnist.raw_copies(folders)

    def digits(self, folders: Folders) -> Digits:
        images, labels = zip(*(mnist.read_mnist(folders, part) for part in ("train", "t10k")), strict=True)
        return Digits(np.concatenate(images), np.concatenate(labels))


class RotatedDigits(Rotated):
    """The 1,797 digits that ship with scikit-learn, enlarged from 8×8 to 16×16 to stay legible when rotated."""

    source_shape: ClassVar[tuple[int, int, int]] = (1797, 16, 16)

    def identity(self, folders: Folders) -> str:
        return "scikit-learn digits"

    def digits(self, folders: Folders) -> Digits:
        from sklearn.datasets import load_digits

        source = load_digits()
        small = np.round(source.images * 255 / 16).astype(np.uint8)
        large = [Image.fromarray(image).resize((16, 16), Image.Resampling.BILINEAR) for image in small]
        return Digits(np.stack([np.asarray(image) for image in large]), source.target.astype(np.int64))
