"""Whether a network gives the same result on a batch in chunks as on the whole of it."""

from torch import nn

from ..models.base import BATCH_NORM, Network
from ..models.small import OneLogit

PER_EXAMPLE = {
    *(Network, OneLogit, nn.Sequential, nn.Identity, nn.Flatten, nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.ELU, nn.Tanh, nn.Sigmoid, nn.GroupNorm, nn.LayerNorm),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d),
}
"""Layers that treat each example by itself, draw no random numbers and keep no statistics."""
RESNET_PARTS = {
    *(f"timm.models.resnet.{name}" for name in ("ResNet", "BasicBlock", "Bottleneck")),
    "timm.layers.adaptive_avgmax_pool.SelectAdaptivePool2d",
    "shiftsweep.trainables.models.backbones.Normalize",
}
"""The same, by name, so that timm need not be imported."""


def chunks_are_exact(network: Network) -> bool:
    """True only if every layer is a known one. Trying a few batches could not prove it of unknown code."""
    network.train()
    return all(map(_is_per_example, (network.body if only_body_in_chunks(network) else network).modules()))


def only_body_in_chunks(network: Network) -> bool:
    """Whether what follows the body needs the whole batch, as dropout does for its random numbers."""
    kind = type(network)
    own_ending = network.feature_dropout > 0 or kind.outputs_from is not Network.outputs_from
    return own_ending and kind.forward is Network.forward and not has_hooks(network)


def has_hooks(layer: nn.Module) -> bool:
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)
    return "forward" in vars(layer) or any(hooks) or any(p._backward_hooks for p in layer.parameters(recurse=False))


def _is_per_example(layer: nn.Module) -> bool:
    kind = type(layer)
    if has_hooks(layer):
        return False
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d):
        return isinstance(layer, BATCH_NORM) and not layer.training and layer.running_mean is not None
    if f"{kind.__module__}.{kind.__name__}" in RESNET_PARTS:
        return not getattr(layer, "drop_rate", 0)
    # A class's own word, which a subclass does not inherit.
    return kind in PER_EXAMPLE or vars(kind).get("treats_examples_separately", False)
