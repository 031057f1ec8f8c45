"""MNIST's test digits, for clip_mnist.yaml."""

import numpy as np

from shiftsweep.datasets.arrays import ArrayDataset, Columns
from shiftsweep.datasets.builtin.mnist import read_mnist
from shiftsweep.datasets.storage.folders import Folders

# A sweep needs a training environment, and a zero-shot model learns nothing from it.
UNUSED = 100


class TestDigits(ArrayDataset):
    def read(self) -> Columns:
        train, test = (read_mnist(Folders.choose(), part) for part in ("train", "t10k"))
        images, labels = (np.concatenate([few[:UNUSED], every]) for few, every in zip(train, test, strict=True))
        return images, labels, np.repeat(["unused", "mnist"], [UNUSED, len(test.labels)])
