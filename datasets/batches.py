"""Tensors for the network. Only `training_batch` augments."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .augment import apply_augmentation, draw_augmentation
from .base import Examples
from .streams import stream


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    sizes: list[int]
    """How many rows each environment has, in order."""


def is_image(inputs: np.ndarray) -> bool:
    return inputs.dtype == np.uint8 and inputs.ndim == 4


def input_shape(examples: Examples) -> tuple[int, ...]:
    """The shape of one example as the network gets it: (channels, height, width) for an image."""
    return tuple(as_tensor(examples.take(slice(1)).inputs, torch.device("cpu")).shape[1:])


def as_tensor(inputs: np.ndarray, device: torch.device) -> Tensor:
    # Images travel as bytes and stay channels-last, the layout in which convolutions are fastest.
    tensor = torch.from_numpy(inputs).to(device, non_blocking=True)
    return tensor.permute(0, 3, 1, 2).float().div_(255) if is_image(inputs) else tensor.float()


def training_batch(
    environments: dict[str, Examples],
    size: int | None,
    augment: bool,
    seed: int,
    step: int,
    device: torch.device,
) -> Batch:
    """`size` examples of each environment, drawn with replacement, or all of them."""
    parts, labels = [], []
    for name, examples in environments.items():
        if size is not None:
            examples = examples.take(stream(seed, "batch", name, step).integers(len(examples), size=size))
        inputs = as_tensor(examples.inputs, device)
        if augment:
            draw = draw_augmentation(stream(seed, "augment", name, step), len(inputs), *inputs.shape[2:])
            inputs = apply_augmentation(inputs, draw).contiguous(memory_format=torch.channels_last)
        parts.append(inputs)
        labels.append(examples.labels)
    joined = torch.from_numpy(np.concatenate(labels)).to(device, non_blocking=True)
    return Batch(torch.cat(parts), joined, [len(part) for part in parts])
