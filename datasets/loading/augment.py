"""Augmentation, drawn for each image and applied to a whole batch at once.

A random resized crop, a flip, colour jitter in random order, and greying. All randomness is drawn on the host, so no
step waits for the device.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ..inputs import DEFAULT_AUGMENTATION, Augmentation
from .feed import send_together

CROP_RATIO = (3 / 4, 4 / 3)
CROP_TRIES = 10


class Draw(NamedTuple):
    """The random parameters for n images."""

    box: np.ndarray
    """(n, 4): top, left, height, width."""
    flip: np.ndarray
    jitter: np.ndarray
    """(n, 4): brightness, contrast and saturation factors, and the hue shift in turns."""
    order: np.ndarray
    """(n, 4): the order in which those four apply."""
    grey: np.ndarray


Augmenter = Callable[[Tensor, Draw], Tensor]


def draw_augmentation(
    random: np.random.Generator, count: int, height: int, width: int, options: Augmentation = DEFAULT_AUGMENTATION
) -> Draw:
    area = height * width * random.uniform(options.crop, 1.0, (count, CROP_TRIES))
    ratio = np.exp(random.uniform(np.log(CROP_RATIO[0]), np.log(CROP_RATIO[1]), (count, CROP_TRIES)))
    tries = np.stack([np.sqrt(area / ratio), np.sqrt(area * ratio)], axis=-1).round()
    fits = (tries[..., 0] <= height) & (tries[..., 1] <= width) & (options.crop < 1)
    size = np.where(fits.any(axis=1, keepdims=True), tries[np.arange(count), fits.argmax(axis=1)], (height, width))
    corner = random.integers((height, width) - size.astype(int) + 1)
    largest = np.array([options.jitter] * 3 + [options.hue])
    return Draw(
        box=np.concatenate([corner, size], axis=1),
        flip=(random.random(count) < 0.5) & options.flip,
        jitter=random.uniform(-largest, largest, (count, 4)) + np.array([1, 1, 1, 0]),
        order=random.random((count, 4)).argsort(axis=1),
        grey=random.random(count) < options.grey,
    )


def apply_augmentation(images: Tensor, draw: Draw) -> Tensor:
    """Augment images of shape (n, 1 or 3, height, width) with values in [0, 1]."""
    adjustments = [
        (adjust, chosen, draw.jitter[chosen, number].astype(np.float32).reshape(-1, 1, 1, 1))
        for in_turn in draw.order.T
        for number, adjust in enumerate(ADJUSTMENTS)
        if len(chosen := np.flatnonzero(in_turn == number))
    ]
    functions, positions, amounts = zip(*adjustments, strict=True)
    greyed, *sent_positions = send_together([np.flatnonzero(draw.grey), *positions], images.device)
    across, down, *sent_amounts = send_together([*_crops(images, draw), *amounts], images.device)

    images = _cropped(images.contiguous(), across, down)
    for function, which, amount in zip(functions, sent_positions, sent_amounts, strict=True):
        images[which] = function(images[which], amount).clamp_(0, 1)
    images[greyed] = _grey(images[greyed]).expand(-1, images.shape[1], -1, -1)
    return images


def apply_fused(images: Tensor, draw: Draw) -> Tensor:
    """The same, compiled into a few kernels in place of hundreds."""
    choices = np.column_stack([draw.jitter, draw.order, draw.grey]).astype(np.float32)
    return _compiled()(images, *send_together([*_crops(images, draw), choices], images.device))


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(_with_fixed_shapes)


def _with_fixed_shapes(images: Tensor, across: Tensor, down: Tensor, choices: Tensor) -> Tensor:
    """In each turn, every image gets every adjustment and keeps one. That is cheap only once they are fused."""
    images, columns = _cropped(images, across, down), choices.T[..., None, None, None]
    amounts, order, is_grey = columns[:4], columns[4:8], columns[8] > 0
    for in_turn in order:
        for number, adjust in enumerate(ADJUSTMENTS):
            images = torch.where(in_turn == number, adjust(images, amounts[number]).clamp(0, 1), images)
    return torch.where(is_grey, _grey(images), images).contiguous(memory_format=torch.channels_last)


def join_draws(draws: Sequence[Draw]) -> Draw:
    return Draw(*map(np.concatenate, zip(*draws, strict=True)))


def _crops(images: Tensor, draw: Draw) -> list[np.ndarray]:
    """Where each column and each row of the result is read."""
    height, width = images.shape[2:]
    rows = _coordinates(draw.box[:, 0], draw.box[:, 2], height)
    columns = _coordinates(draw.box[:, 1], draw.box[:, 3], width)
    columns[draw.flip] = columns[draw.flip, ::-1]
    return [columns[:, None, :], rows[:, :, None]]


def _cropped(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    grid = torch.stack(torch.broadcast_tensors(across, down), dim=-1)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def _coordinates(start: np.ndarray, length: np.ndarray, size: int) -> np.ndarray:
    """Where each output pixel reads along one axis, in grid_sample's range of -1 to 1."""
    inside = ((np.arange(size) + 0.5) * length[:, None] / size).clip(0.5, length[:, None] - 0.5)
    return (2 * (start[:, None] + inside) / size - 1).astype(np.float32)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _brightness(images: Tensor, factor: Tensor) -> Tensor:
    return images * factor


def _contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(_grey(images).mean(dim=(1, 2, 3), keepdim=True), images, factor)


def _saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(_grey(images), images, factor)


def _hue(images: Tensor, shift: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    top = torch.maximum(torch.maximum(red, green), blue)
    chroma = top - torch.minimum(torch.minimum(red, green), blue)
    sixths = torch.where(
        top == red, green - blue, torch.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    sixths = sixths / chroma.clamp(min=1e-12) + 6 * shift
    sector = torch.cat([sixths + offset for offset in (5, 3, 1)], dim=1).remainder_(6)
    return top - chroma * torch.minimum(sector, 4 - sector).clamp_(0, 1)


ADJUSTMENTS = (_brightness, _contrast, _saturation, _hue)
