"""Frozen batch norm, folded into the convolution before it.

It is the same function of the same parameters. Scaling the filters costs less than scaling the images, forward and
backward, and the images before the norm need not be kept.
"""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn

from .chunks import has_hooks

RESNET_PAIRS = {
    f"timm.models.resnet.{name}": [(f"conv{number}", f"bn{number}") for number in range(1, count + 1)]
    for name, count in {"ResNet": 1, "BasicBlock": 2, "Bottleneck": 3}.items()
}
"""For each class, the layers of which the second is known to be the only reader of the first."""


class Folded(nn.Module):
    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm

    def forward(self, images: Tensor) -> Tensor:
        layer, norm = self.convolution, self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if layer.bias is None else norm.running_mean - layer.bias
        weight, bias = layer.weight * scale.view(-1, 1, 1, 1), norm.bias - mean * scale
        return torch.conv2d(images, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)


def folded(module: nn.Module) -> nn.Module:
    """A twin that shares its parameters, for use while its modes and hooks stay. With nothing to fold, the module."""
    kind = type(module)
    if kind is nn.Sequential:
        pairs = list(pairwise(module._modules))
    else:
        pairs = RESNET_PAIRS.get(f"{kind.__module__}.{kind.__name__}", [])
    if not (pairs or kind is nn.Sequential) or "forward" in vars(module):
        return module
    layers = {name: None if layer is None else folded(layer) for name, layer in module._modules.items()}
    for first, second in pairs:
        if pair := _folded_pair(layers.get(first), layers.get(second)):
            layers[first], layers[second] = pair, nn.Identity()
    if layers == module._modules:
        return module
    twin = copy.copy(module)
    twin._modules = layers
    return twin


def _folded_pair(layer: nn.Module | None, norm: nn.Module | None) -> Folded | None:
    if type(layer) is not nn.Conv2d or type(norm) is not nn.BatchNorm2d or has_hooks(layer) or has_hooks(norm):
        return None
    is_frozen = norm.affine and norm.running_mean is not None and not norm.training
    return Folded(layer, norm) if is_frozen and layer.padding_mode == "zeros" else None
