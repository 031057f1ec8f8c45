"""What an algorithm needs in order to build networks of its own, and to say how they are optimised."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ...datasets.inputs import InputKind
from ..models import Network
from ..models.base import recording_layers


@dataclass(frozen=True)
class Shapes:
    """What `build_modules` and `adapt_network` get, as in `nn.Linear(shapes.features, shapes.environments)`."""

    kind: InputKind
    """Of the network's inputs."""
    classes: int
    environments: int
    """How many train."""
    batch_size: int
    """The examples from each environment. With `batch_size: full`, those of the smallest."""
    network: Network
    """With its initial weights, on the CPU."""

    @property
    def input(self) -> tuple[int, ...]:
        """Of one example: (channels, height, width) for an image."""
        return self.kind.shape

    @property
    def features(self) -> int:
        """The width of the network's features."""
        return self._output_shapes[0][0]

    @property
    def layers(self) -> list[tuple[int, ...]]:
        """The shape of one example at each intermediate layer."""
        return self._output_shapes[1:]

    @cached_property
    def _output_shapes(self) -> list[tuple[int, ...]]:
        with torch.no_grad(), recording_layers(self.network.eval()) as recorded:
            _, features = self.network(self.kind.example(2))
            shapes = [tuple(output.shape[1:]) for output in (features, *recorded())]
        self.network.train()
        return shapes


@dataclass(frozen=True)
class OptimizerOptions:
    """How one module's optimizer differs from the run's. None leaves the run's value."""

    lr_factor: float = 1
    weight_decay: float | None = None
    betas: tuple[float, float] | None = None


@dataclass(frozen=True)
class HeldOut:
    """What `refit_head` gets: n validation examples that neither train the network nor are scored."""

    features: np.ndarray
    """The output of the network's body, of shape (n, width)."""
    labels: np.ndarray
    groups: np.ndarray
    """Numbers from 0 for each class × attribute that occurs, or without attributes each class × environment."""
    classes: int
    random: np.random.Generator
    """Seeded by the run's seed alone."""
    heartbeat: Callable[[], None]
    """Call it during a long fit, so that the run can be interrupted and is not taken for stalled."""


def reversed_gradient(values: torch.Tensor, factor: float) -> torch.Tensor:
    """The same values, through which the gradient flows back times -factor."""
    fixed = values.detach()
    return fixed - factor * (values - fixed)


def frozen_copy(network: Network) -> Network:
    """A copy that is never trained. Return it from `build_modules`, and call it with `trainer.forward`."""
    return copy.deepcopy(network).requires_grad_(False).eval()
