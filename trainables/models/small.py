"""The built-in networks that are trained from scratch."""

import math
from typing import Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from .base import ModelWithDropout, Network, image_chunk, require_images


class OneLogit(nn.Linear):
    """A binary classifier's single logit z as the pair (0, z), which has the same loss and penalty."""

    def forward(self, input: Tensor) -> Tensor:
        logit = super().forward(input)
        return torch.cat([torch.zeros_like(logit), logit], dim=1)


class MLP(ModelWithDropout):
    """Fully connected layers with ReLU, on the flattened input."""

    width: int = Field(256, ge=1, le=16384)
    """Units in each hidden layer."""
    depth: int = Field(2, ge=0, le=64)
    """Hidden layers. With 0 the model is linear."""
    init: Literal["default", "xavier"] = "default"
    """Initial weights: torch's `default`, or `xavier` (uniform, with zero biases)."""
    one_logit: bool = False
    """For two classes: learn a single logit in place of one for each class."""
    hidden_dropout: float | None = Field(None, gt=0, lt=1)
    """The share of units that are dropped after every hidden layer. `dropout` acts only after the last."""

    def build(self, shape: tuple[int, ...], classes: int) -> Network:
        if self.one_logit and classes != 2:
            raise InputError(f"one_logit needs two classes, but the data has {classes}")
        body, width = nn.Sequential(nn.Flatten()), math.prod(shape)
        for _ in range(self.depth):
            body.extend([nn.Linear(width, self.width), nn.ReLU(inplace=True)])
            if self.hidden_dropout:
                body.append(nn.Dropout(self.hidden_dropout))
            width = self.width
        head = OneLogit(width, 1) if self.one_logit else nn.Linear(width, classes)
        network = Network(body, head, feature_dropout=self.feature_dropout)
        if self.init == "xavier":
            for layer in network.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.xavier_uniform_(layer.weight)
                    nn.init.zeros_(layer.bias)
        return network

    def chunk(self, shape: tuple[int, ...]) -> int | None:
        return 2048


class Head(MLP):
    """The layers that train on a frozen backbone's features."""

    use: Literal["mlp"] = "mlp"
    """The kind of head."""

    @field_validator("dropout")
    @classmethod
    def _belongs_to_the_model(cls, dropout: float) -> float:
        if dropout:
            raise ValueError("write `dropout` in the model, beside `head`")
        return dropout


class MnistCNN(ModelWithDropout):
    """DomainBed's network for 28×28 digits."""

    width: int = Field(64, ge=8, le=1024, multiple_of=8)
    """Channels of the first convolution. The other three have twice as many."""

    def build(self, shape: tuple[int, ...], classes: int) -> Network:
        require_images("mnist_cnn", shape)
        body, channels = nn.Sequential(), shape[0]
        for width, stride in [(self.width, 1), (2 * self.width, 2), (2 * self.width, 1), (2 * self.width, 1)]:
            body.extend([nn.Conv2d(channels, width, 3, stride, 1), nn.ReLU(inplace=True), nn.GroupNorm(8, width)])
            channels = width
        body.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
        return Network(body, nn.Linear(channels, classes), feature_dropout=self.feature_dropout)

    def chunk(self, shape: tuple[int, ...]) -> int | None:
        return image_chunk(shape, 16 * 28 * 28)


class LeNet(ModelWithDropout):
    """LeNet-5's layout, with ReLU and max pooling."""

    def build(self, shape: tuple[int, ...], classes: int) -> Network:
        require_images("lenet", shape)
        sides = [(side // 2 - 4) // 2 for side in shape[1:]]
        if min(sides) < 1:
            raise InputError(f"lenet needs images of at least 12×12, not {shape[1]}×{shape[2]}")
        body = nn.Sequential(
            *(nn.Conv2d(shape[0], 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(16 * math.prod(sides), 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
        )
        return Network(body, nn.Linear(84, classes), feature_dropout=self.feature_dropout)

    def chunk(self, shape: tuple[int, ...]) -> int | None:
        return image_chunk(shape, 256 * 28 * 28)
