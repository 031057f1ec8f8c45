"""Tent, EATA and SAR: one step on the norm layers for each batch, toward more confident predictions.

Each scores a batch by the forward pass before its own step.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ..models import Network
from .base import Adapter, Stream, entropy
from .norm_layers import norm_layers, train_only_norm_layers, use_batch_statistics

RUNNING_SHARE = 0.1
"""Of each batch in EATA's and SAR's running means."""


class Tent(Adapter):
    """Wang et al. 2021: minimise the mean entropy of the predictions."""

    optimizer: Literal["sgd", "adam"] = "sgd"
    """SGD with a momentum of 0.9, or Adam."""
    lr: float = Field(2.5e-4, ge=0, le=1e6)
    """The learning rate."""

    def adapt(self, network: Network, stream: Stream) -> Iterator[Tensor]:
        use_batch_statistics(network, stream)
        optimizer = self.new_optimizer(train_only_norm_layers(network))
        for inputs in stream:
            yield (logits := network(inputs)[0])
            optimizer.zero_grad()
            entropy(logits).mean().backward()
            optimizer.step()

    def new_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer == "adam":
            return torch.optim.Adam(parameters, self.lr)
        return torch.optim.SGD(parameters, self.lr, momentum=0.9)


class _OnReliableInputs(Tent):
    max_entropy: float = Field(0.4, gt=0, le=1)
    """Learn only from inputs whose entropy is below this share of the most possible, ln(classes)."""


class EATA(_OnReliableInputs):
    """Niu et al. 2022: Tent on the inputs that are reliable and unlike earlier ones, held near the trained weights."""

    max_similarity: float | None = Field(None, gt=0, le=1)
    """Skip an input whose probabilities have at least this cosine with the running mean of those kept.

    By default a power of the number of classes, through the published 0.4 for 10 and 0.05 for 1,000.
    """
    fisher_weight: float | None = Field(None, ge=0)
    """The weight of the pull toward the trained weights. By default 1, or 2,000 with more than 100 classes."""
    fisher_examples: int = Field(2000, ge=1)
    """Source inputs on which each weight's importance is measured."""

    def adapt(self, network: Network, stream: Stream) -> Iterator[Tensor]:
        use_batch_statistics(network, stream)
        optimizer = self.new_optimizer(parameters := train_only_norm_layers(network))
        margin, classes = self.max_entropy * math.log(stream.classes), stream.classes
        # A confident prediction has a cosine of 1 / sqrt(classes) with a uniform mean, and must get through.
        max_similarity = self.max_similarity or 0.4 * (classes / 10) ** math.log(0.05 / 0.4, 100)
        weight = (1 if classes <= 100 else 2000) if self.fisher_weight is None else self.fisher_weight
        start, memo = _flat(parameters).detach(), stream.source.memo
        if weight and "fisher" not in memo:
            memo["fisher"] = self._fisher(network, parameters, stream.source.inputs or stream)

        mean, stream.kept = None, 0
        for inputs in stream:
            yield (logits := network(inputs)[0])
            entropies, probabilities = entropy(logits), logits.detach().softmax(dim=1)
            kept = entropies < margin
            if mean is not None:
                kept &= nn.functional.cosine_similarity(probabilities, mean[None]) < max_similarity
            if not (count := int(kept.sum())):
                continue
            stream.kept += count
            latest = probabilities[kept].mean(dim=0)
            mean = latest if mean is None else mean.lerp(latest, RUNNING_SHARE)
            loss = ((margin - entropies.detach()).exp() * entropies)[kept].mean()
            if weight:
                loss = loss + weight * memo["fisher"] @ (_flat(parameters) - start).square()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    def _fisher(self, network: Network, parameters: list[nn.Parameter], stream: Stream) -> Tensor:
        """The mean over batches of the squared gradient of the cross-entropy against the network's own classes."""
        total, batches = torch.zeros_like(_flat(parameters)), math.ceil(self.fisher_examples / stream.batch_size)
        for inputs in islice(stream, batches):
            logits = network(inputs)[0]
            total += _flat(_gradient(nn.functional.cross_entropy(logits, logits.argmax(dim=1)), parameters)).square()
        return total / min(batches, len(stream))


class SAR(_OnReliableInputs):
    """Niu et al. 2023: sharpness-aware Tent on reliable inputs, which starts again when it collapses."""

    radius: float = Field(0.05, ge=0, le=1e6)
    """How far uphill the weights are moved for the gradient."""
    restart_entropy: float | None = Field(None, ge=0)
    """Go back to the trained weights when the running mean of the loss falls below this.

    By default the same share of ln(classes) as the published 0.2 is for 1,000 classes.
    """

    def adapt(self, network: Network, stream: Stream) -> Iterator[Tensor]:
        use_batch_statistics(network, stream)
        optimizer = self.new_optimizer(parameters := train_only_norm_layers(network, _below_the_top(network)))
        margin, start = self.max_entropy * math.log(stream.classes), _copies(parameters)
        floor = 0.2 * math.log(stream.classes, 1000) if self.restart_entropy is None else self.restart_entropy

        mean, stream.kept = None, 0
        for inputs in stream:
            yield (logits := network(inputs)[0])
            entropies = entropy(logits)
            if not (kept := entropies < margin).any():
                continue
            uphill, before = _gradient(entropies[kept].mean(), parameters), _copies(parameters)
            scale = self.radius / (_flat(uphill).norm() + 1e-12)
            _assign(parameters, [value + scale * slope for value, slope in zip(before, uphill, strict=True)])
            entropies = entropy(network(inputs)[0])
            kept &= entropies < margin
            optimizer.zero_grad()
            if count := int(kept.sum()):
                (loss := entropies[kept].mean()).backward()
                mean = loss.item() if mean is None else mean + RUNNING_SHARE * (loss.item() - mean)
            _assign(parameters, before)
            optimizer.step()
            stream.kept += count
            if mean is not None and mean < floor:
                _assign(parameters, start)
                optimizer, mean = self.new_optimizer(parameters), None


def _below_the_top(network: Network) -> list[nn.Module]:
    """All norm layers but those of a ResNet's last stage, or else the last quarter: a ViT-B's last three blocks."""
    layers = norm_layers(network)
    lower = [layer for name, layer in layers.items() if "layer4" not in name.split(".")]
    return lower if 0 < len(lower) < len(layers) else list(layers.values())[: max(1, 3 * len(layers) // 4)]


def _gradient(loss: Tensor, parameters: list[nn.Parameter]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss, parameters, materialize_grads=True)


def _flat(tensors: list[nn.Parameter] | tuple[Tensor, ...]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _copies(parameters: list[nn.Parameter]) -> list[Tensor]:
    return [parameter.detach().clone() for parameter in parameters]


@torch.no_grad()
def _assign(parameters: list[nn.Parameter], values: list[Tensor]) -> None:
    for parameter, value in zip(parameters, values, strict=True):
        parameter.copy_(value)
