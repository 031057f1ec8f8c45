"""ColoredMNIST as Arjovsky et al. 2019 build it, and as DomainBed does."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..base import Data, Dataset, Examples, Outline
from ..core.streams import stream
from ..storage.folders import DiskNeeds, Folders
from . import mnist

LABEL_FLIP_RATE = 0.25
TRAINING_DIGITS = 50_000


class Colored(Dataset):
    """Digits whose colour predicts the noisy label better than their shape, except in `-90%`."""

    colour_flip_rates: ClassVar[dict[str, float]]
    """The environments are named, as in DomainBed, for how often the colour agrees (+) or disagrees (-)."""
    parts: ClassVar[tuple[str, ...]]
    """Of MNIST."""
    side: ClassVar[int]

    @abstractmethod
    def deal(self, random: np.random.Generator) -> list[np.ndarray]:
        """Each environment's digits."""

    def usual_test_envs(self) -> list[str]:
        return ["-90%"]

    def environments(self) -> list[str]:
        return list(self.colour_flip_rates)

    def identity(self, folders: Folders) -> str:
        return mnist.IDENTITY

    def outline(self) -> Outline:
        sizes = map(len, self.deal(stream(0, "deal")))
        return Outline(dict(zip(self.colour_flip_rates, sizes, strict=True)), 2, (self.side, self.side, 2))

    def disk_needs(self, folders: Folders) -> DiskNeeds:
        # Each digit is kept in both colours.
        cache = 2 * super().disk_needs(folders).cache
        return DiskNeeds(mnist.download_bytes(folders, self.parts) if cache else 0, cache)

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        return mnist.raw_copies(folders)

    def write(self, folders: Folders, entry: Path) -> None:
        read = [mnist.read_mnist(folders, part) for part in self.parts]
        images, stride = np.concatenate([part.images for part in read]), 28 // self.side
        coloured = np.zeros((2, len(images), self.side, self.side, 2), np.uint8)
        for colour in (0, 1):
            coloured[colour, ..., colour] = images[:, ::stride, ::stride]
        np.save(entry / "both_colours.npy", coloured.reshape(-1, self.side, self.side, 2))
        np.save(entry / "digits.npy", np.concatenate([part.labels for part in read]))

    def load(self, entry: Path, seed: int) -> Data:
        inputs, digits = np.load(entry / "both_colours.npy", mmap_mode="r"), np.load(entry / "digits.npy")
        labels = (digits < 5) ^ (stream(seed, "label noise").random(len(digits)) < LABEL_FLIP_RATE)
        environments = {}
        for (name, rate), rows in zip(self.colour_flip_rates.items(), self.deal(stream(seed, "deal")), strict=True):
            colours = labels[rows] ^ (stream(seed, "colour", name).random(len(rows)) < rate)
            environments[name] = Examples(inputs, np.tile(labels, 2), rows + colours * len(digits))
        # A digit has one id in both colours.
        return Data(["5 to 9", "0 to 4"], environments, ids=np.tile(np.arange(len(digits)), 2))


class ColoredMNIST(Colored):
    """Digits of shape (14, 14, 2) whose colour predicts the noisy label better than their shape, except in `-90%`."""

    colour_flip_rates: ClassVar = {"+80%": 0.2, "+90%": 0.1, "-90%": 0.9}
    parts = ("train",)
    side = 14

    def deal(self, random: np.random.Generator) -> list[np.ndarray]:
        order = random.permutation(TRAINING_DIGITS)
        return [order[::2], order[1::2], np.arange(TRAINING_DIGITS, 60_000)]


class DomainBedColoredMNIST(Colored):
    """ColoredMNIST as DomainBed builds it: all 70,000 digits, of shape (28, 28, 2), dealt into thirds."""

    colour_flip_rates: ClassVar = {"+90%": 0.1, "+80%": 0.2, "-90%": 0.9}
    parts = ("train", "t10k")
    side = 28
    defaults: ClassVar[dict[str, Any]] = {"model": "mnist_cnn", "max_steps": 5000}

    def deal(self, random: np.random.Generator) -> list[np.ndarray]:
        order = random.permutation(70_000)
        return [order[first::3] for first in range(3)]
