"""3×3 convolutions by Winograd's F(4×4, 3×3): the same sums from a quarter of the multiplications.

An image is cut into tiles, each tile and each filter is evaluated at 6×6 points, the channels are mixed by one
matrix product per point, and the result is interpolated back (Lavin and Gray 2016).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

TILE, POINTS = 4, 6
# Points whose powers stay near 1 round less than the usual 0, ±1, ±2. The sixth is infinity.
FINITE_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)
LEAST_CHANNELS, LEAST_SIDE = 64, 7
"""Below these the transforms cost more than they save."""


def _evaluation(terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(FINITE_POINTS, terms, increasing=True), np.eye(terms)[-1]])


FROM_INPUT = torch.tensor(np.linalg.inv(_evaluation(POINTS)).T).float()
FROM_OUTPUT = torch.tensor(_evaluation(TILE)).float()
# `_tile` puts the horizontal point first, where a filter has its row first.
FROM_FILTER = torch.tensor(np.einsum("ar,bs->bars", _evaluation(3), _evaluation(3)).reshape(POINTS**2, 9)).float()
FROM_MIRRORED_FILTER = FROM_FILTER.flip(1)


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
            and min(layer.in_channels, layer.out_channels) >= LEAST_CHANNELS
        ):
            layer.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4 or min(input.shape[2:]) < LEAST_SIDE:
            return super().forward(input)
        return _Convolution.apply(input, self.weight, self.bias)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # The transformed tiles are several times larger, so the backward pass makes its own.
        context.save_for_backward(images, weight)
        outputs = _untile(_tile(images, FROM_INPUT) @ _filters(weight, FROM_FILTER).mT, images.shape)
        return outputs if bias is None else outputs.add_(bias.view(-1, 1, 1))

    @staticmethod
    @once_differentiable
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        # The images' gradient is the slopes convolved with the mirrored filters, and that convolution's tiles
        # give the filters' gradient too.
        images, weight = context.saved_tensors
        tiles = _tile(slopes, FROM_INPUT)
        of_images = _untile(tiles @ _filters(weight, FROM_MIRRORED_FILTER), images.shape)
        at_points = tiles.mT @ _tile(images, FROM_OUTPUT)
        of_weight = torch.bmm(FROM_MIRRORED_FILTER.T.expand(len(weight), -1, -1), at_points.transpose(0, 1))
        of_bias = slopes.sum((0, 2, 3)) if context.needs_input_grad[2] else None
        return of_images, of_weight.mT.unflatten(2, (3, 3)), of_bias


def _filters(weight: Tensor, transform: Tensor) -> Tensor:
    """(point, output channel, input channel)."""
    return torch.bmm(transform.expand(len(weight), -1, -1), weight.flatten(2).mT).transpose(0, 1)


def _tile(images: Tensor, transform: Tensor) -> Tensor:
    """(point, tile, channel). Tiles overlap by as much as `transform` is wider than one."""
    count, channels, height, width = images.shape
    window = transform.shape[1]
    margin = (window - TILE) // 2
    rows, columns = -(-height // TILE), -(-width // TILE)
    # With the image and the channel innermost, both transforms are products of long contiguous rows.
    values = images.new_zeros(TILE * rows + 2 * margin, TILE * columns + 2 * margin, count, channels)
    values[margin : margin + height, margin : margin + width] = images.permute(2, 3, 0, 1)
    for outer, tiles in [(1, rows), (POINTS * rows, columns)]:
        lines = values.view(outer, TILE * tiles + 2 * margin, -1)
        values = images.new_empty(POINTS, outer, tiles, lines.shape[2])
        for tile in range(tiles):
            part = lines[:, TILE * tile : TILE * tile + window]
            torch.bmm(transform.expand(outer, -1, -1), part, out=values[:, :, tile].transpose(0, 1))
    return values.view(POINTS**2, -1, channels)


def _untile(values: Tensor, shape: torch.Size) -> Tensor:
    """Channels-last images of this count, height and width."""
    count, _, height, width = shape
    rows, columns, channels = -(-height // TILE), -(-width // TILE), values.shape[2]
    for outer in (POINTS * rows * columns, rows):
        values = torch.bmm(FROM_OUTPUT.T.expand(outer, -1, -1), values.view(POINTS, outer, -1).transpose(0, 1))
    images = values.view(TILE * rows, TILE * columns, count, channels)[:height, :width]
    return images.permute(2, 3, 0, 1).clone(memory_format=torch.channels_last)
