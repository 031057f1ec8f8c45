"""The data, network and source training of SHOT's experiment on digits, for shot_digits.yaml."""

import numpy as np
import torch
from torch import nn

from shiftsweep.datasets.arrays import ArrayDataset, ExampleArrays
from shiftsweep.datasets.builtin.mnist import read_mnist
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.trainables.algorithms import ALGORITHMS, Batch
from shiftsweep.trainables.models import Model, Network

SIDE = 28


def read_usps(folders: Folders, part: str) -> tuple[np.ndarray, np.ndarray]:
    """A row is the label, and 16×16 pixels from -1 to 1."""
    rows = np.loadtxt(folders.data / "USPS" / f"zip.{part}.gz")
    pixels = torch.from_numpy(rows[:, 1:]).view(-1, 1, 16, 16)
    enlarged = nn.functional.interpolate(pixels, SIDE, mode="bilinear")[:, 0]
    return (127.5 * (enlarged + 1)).round().byte().numpy(), rows[:, 0].astype(int)


class Digits(ArrayDataset):
    def read(self) -> ExampleArrays:
        folders = Folders.choose()
        parts = {
            ("usps", "train"): read_usps(folders, "train"),
            ("usps", "valid"): read_usps(folders, "test"),
            ("mnist-train", "train"): read_mnist(folders, "train"),
            ("mnist", "test"): read_mnist(folders, "t10k"),
        }
        images, labels = zip(*parts.values(), strict=True)
        environments, splits = np.repeat(list(parts), list(map(len, labels)), axis=0).T
        return ExampleArrays(np.concatenate(images), np.concatenate(labels), environments, None, None, splits)


class Centred(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return 2 * pixels - 1


class BottleneckLeNet(Model):
    def build(self, shape: tuple[int, ...], classes: int) -> Network:
        bottleneck, head = nn.Linear(800, 256), nn.Linear(256, classes)
        for layer in (bottleneck, head):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        body = nn.Sequential(
            Centred(),
            *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(20, 50, 5), nn.Dropout2d(0.5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), bottleneck, nn.BatchNorm1d(256), nn.Dropout(0.5)),
        )
        return Network(body, nn.utils.parametrizations.weight_norm(head))


class Source(ALGORITHMS["LabelSmoothing"]):
    """Each digit moves by up to 4 pixels and turns by up to 10°."""

    decay_steps: int

    def transform_batch(self, batch: Batch, random: np.random.Generator) -> Batch:
        angle = np.radians(random.uniform(-10, 10, len(batch.labels)))
        right, down = 2 / SIDE * random.integers(-4, 5, (2, len(angle)))
        maps = np.array([[np.cos(angle), -np.sin(angle), right], [np.sin(angle), np.cos(angle), down]])
        grid = nn.functional.affine_grid(batch.tensor(maps.transpose(2, 0, 1)), batch.inputs.shape, False)
        return batch.replace(inputs=nn.functional.grid_sample(batch.inputs, grid, "nearest", align_corners=False))

    def lr_at(self, step: int, lr: float) -> float:
        return lr * (1 + 10 * step / self.decay_steps) ** -0.75
