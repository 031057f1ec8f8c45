"""3×3 convolutions by Winograd's method: the same sums from about a quarter of the multiplications.

An image is cut into tiles, each tile and each filter is evaluated at a grid of points, the channels are mixed by
one matrix product per point, and the result is interpolated back (Lavin and Gray 2016).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

MIN_CHANNELS, MIN_SIDE = 64, 7
"""Below these the transforms cost more than they save."""


def use_where_faster(network: nn.Module) -> None:
    """Switch the network's layers over, in place. Their parameters keep their names."""
    # With AVX-512, oneDNN's direct convolution can be over twice as fast as the matrix products used here.
    if torch.backends.cpu.get_cpu_capability() != "AVX2":
        return
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
            and (layer.groups, layer.padding_mode, layer.weight.dtype) == (1, "zeros", torch.float32)
            and min(layer.in_channels, layer.out_channels) >= MIN_CHANNELS
        ):
            layer.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4 or min(input.shape[2:]) < MIN_SIDE:
            return super().forward(input)
        tiling = min(TILINGS, key=lambda tiling: tiling.products(input.shape))
        return _Convolution.apply(input, self.weight, self.bias, tiling)


class Tiling:
    """The transforms for one size of tile. They use these points and infinity, two more than a tile's side."""

    def __init__(self, *finite_points: float) -> None:
        def evaluation(terms: int) -> np.ndarray:
            return np.vstack([np.vander(finite_points, terms, increasing=True), np.eye(terms)[-1]])

        self.points = len(finite_points) + 1
        self.side = self.points - 2
        self.from_input = torch.tensor(np.linalg.inv(evaluation(self.points)).T).float()
        self.from_output = torch.tensor(evaluation(self.side)).float()
        # `tiles` puts the horizontal point first, where a filter has its row first.
        self.from_filter = torch.tensor(np.einsum("ar,bs->bars", evaluation(3), evaluation(3)).reshape(-1, 9)).float()
        self.from_mirrored_filter = self.from_filter.flip(1)

    def grid(self, shape: torch.Size) -> tuple[int, int]:
        return -(-shape[2] // self.side), -(-shape[3] // self.side)

    def products(self, shape: torch.Size) -> int:
        rows, columns = self.grid(shape)
        return rows * columns * self.points**2

    def tiles(self, images: Tensor, transform: Tensor) -> Tensor:
        """(point, tile, channel). Tiles overlap by as much as `transform` is wider than one."""
        (count, channels, height, width), (rows, columns) = images.shape, self.grid(images.shape)
        window = transform.shape[1]
        margin = (window - self.side) // 2
        # With the image and the channel innermost, both transforms are products of long contiguous rows.
        values = images.new_zeros(self.side * rows + 2 * margin, self.side * columns + 2 * margin, count, channels)
        values[margin : margin + height, margin : margin + width] = images.permute(2, 3, 0, 1)
        for outer, along in [(1, rows), (self.points * rows, columns)]:
            lines = values.view(outer, self.side * along + 2 * margin, -1)
            values = images.new_empty(self.points, outer, along, lines.shape[2])
            for tile in range(along):
                part = lines.narrow(1, self.side * tile, window)
                torch.bmm(transform.expand(outer, -1, -1), part, out=values[:, :, tile].transpose(0, 1))
        return values.view(self.points**2, -1, channels)

    def images(self, values: Tensor, shape: torch.Size) -> Tensor:
        """Interpolate to channels-last images of this count, height and width."""
        (count, _, height, width), (rows, columns) = shape, self.grid(shape)
        for outer in (self.points * rows * columns, rows):
            values = _apply_to_each(self.from_output.T, values.view(self.points, outer, -1).transpose(0, 1))
        images = values.view(self.side * rows, self.side * columns, count, -1)[:height, :width]
        return images.permute(2, 3, 0, 1).clone(memory_format=torch.channels_last)


# Sides 4 and 5, with points chosen for a small rounding error. Larger tiles have a much larger one.
TILINGS = Tiling(0, 5 / 8, -5 / 8, 3 / 2, -3 / 2), Tiling(1 / 4, -1 / 4, 13 / 16, -13 / 16, 2, -2)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor | None, tiling: Tiling) -> Tensor:
        # The transformed tiles are several times larger than the images, so the backward pass recomputes them.
        context.save_for_backward(images, weight)
        context.tiling = tiling
        mixed = tiling.tiles(images, tiling.from_input) @ _filters(weight, tiling.from_filter).mT
        outputs = tiling.images(mixed, images.shape)
        return outputs if bias is None else outputs.add_(bias.view(-1, 1, 1))

    @staticmethod
    @once_differentiable
    def backward(context: Any, grads: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        # The images' gradient is the outputs' gradient convolved with the mirrored filters, and that
        # convolution's tiles give the filters' gradient too.
        (images, weight), tiling = context.saved_tensors, context.tiling
        tiles, weight_grads = tiling.tiles(grads, tiling.from_input), None
        image_grads = tiling.images(tiles @ _filters(weight, tiling.from_mirrored_filter), images.shape)
        if context.needs_input_grad[1]:
            at_points = (tiles.mT @ tiling.tiles(images, tiling.from_output)).transpose(0, 1)
            weight_grads = _apply_to_each(tiling.from_mirrored_filter.T, at_points).mT.unflatten(2, (3, 3))
        bias_grads = grads.sum((0, 2, 3)) if context.needs_input_grad[2] else None
        return image_grads, weight_grads, bias_grads, None


def _filters(weight: Tensor, transform: Tensor) -> Tensor:
    """(point, output channel, input channel)."""
    return _apply_to_each(transform, weight.flatten(2).mT).transpose(0, 1)


def _apply_to_each(transform: Tensor, matrices: Tensor) -> Tensor:
    return torch.bmm(transform.expand(len(matrices), -1, -1), matrices)
