"""Adapting through a network's normalisation layers: their statistics, and their scales and shifts."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ..models.base import BATCH_NORM, Network
from .base import Adapter, Stream

NORM_LAYERS = (BATCH_NORM, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, nn.modules.instancenorm._InstanceNorm)
NO_BACKBONE = "Under `frozen: true` only the head is adapted. t3a and label_shift act on any linear head"


class BatchStatistics(Adapter):
    """Batch norm takes its mean and variance from each test batch (Schneider et al. 2020; Nado et al. 2020)."""

    def adapt(self, network: Network, stream: Stream) -> Iterator[Tensor]:
        if not use_batch_statistics(network, stream):
            raise InputError(f"it changes batch norm's statistics, and this network has no batch norm. {NO_BACKBONE}")
        network.requires_grad_(False)
        for inputs in stream:
            yield network(inputs)[0]


def use_batch_statistics(network: Network, stream: Stream | None = None) -> list[nn.Module]:
    """Returns the layers that now do."""
    layers = [layer.train() for layer in network.modules() if isinstance(layer, BATCH_NORM)]
    if layers and stream and min(stream.batch_size, *map(len, stream.parts)) < 2:
        raise InputError("batch norm needs at least two inputs at a time to measure their statistics")
    return list(layers)


def norm_layers(network: Network) -> dict[str, nn.Module]:
    """By name, those with a scale or a shift."""
    found: dict[str, nn.Module] = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, NORM_LAYERS) and any(True for _ in layer.parameters(recurse=False))
    }
    if not found:
        raise InputError(f"it trains the scales and shifts of norm layers, and this network has none. {NO_BACKBONE}")
    return found


def train_only_norm_layers(network: Network, layers: list[nn.Module] | None = None) -> list[nn.Parameter]:
    """Fix all but the scales and shifts of these layers, by default of all, and return them.

    Batch norm then uses each batch's statistics. Dropout stays off.
    """
    network.requires_grad_(False)
    use_batch_statistics(network)
    layers = layers or list(norm_layers(network).values())
    parameters = [parameter for layer in layers for parameter in layer.parameters(recurse=False)]
    for parameter in parameters:
        parameter.requires_grad_()
    return parameters


@torch.no_grad()
def fix_batch_statistics(network: Network, stream: Stream) -> None:
    """Layers that use each batch's statistics get the stream's, so that no prediction depends on its batch."""
    layers = [layer for layer in network.modules() if isinstance(layer, BATCH_NORM) and layer.training]
    network.eval()
    for layer in layers:
        layer.reset_running_stats()
        layer.training, layer.momentum = True, None
    for inputs in stream if layers else ():
        network(inputs)
    network.eval()
