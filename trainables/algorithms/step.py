"""What an algorithm gets and returns in a training step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ...datasets.core.errors import InputError
from ...datasets.loading.batches import Batch
from ..models import Network


class View(NamedTuple):
    """The network's outputs on one of `Batch.views`, for one environment."""

    logits: Tensor
    features: Tensor


@dataclass
class Environment:
    """One training environment's part of a batch: n examples, where n is `batch_size`.

    With `batch_size: full`, n differs between environments. To get the mean confidence in one:

        environment.logits.softmax(dim=1).amax(dim=1).mean()
    """

    logits: Tensor
    """Float32, of shape (n, classes)."""
    labels: Tensor
    """Class numbers from 0, of shape (n,)."""
    features: Tensor
    """The output of the network's body, which its head reads. Float32, of shape (n, width)."""
    targets: Tensor | None = None
    """The batch's soft targets, of shape (n, classes), if `transform_batch` has set any."""
    views: Sequence[View] = ()
    """The outputs on each of the batch's further views."""
    layers: Sequence[Tensor] = ()
    """The intermediate layers, each of shape (n, ...), if the algorithm sets `needs_layers`."""
    number: int = 0
    """Which of the run's training environments this is, counted from 0."""
    attributes: Tensor | None = None
    """For data with groups, of shape (n,). A group is one class with one attribute."""

    @cached_property
    def risk(self) -> Tensor:
        """The mean cross-entropy, a scalar."""
        return cross_entropy(self.logits, self.labels if self.targets is None else self.targets)


@dataclass
class UnlabelledOutputs:
    """The network's outputs on `batch_size` inputs of the test environments. The fields are as in `Environment`."""

    logits: Tensor
    features: Tensor
    views: Sequence[View] = ()
    layers: Sequence[Tensor] = ()


@dataclass
class Step:
    """What `Algorithm.loss` gets: the network's outputs on one batch from each training environment.

    To keep a running mean of each environment's risk between steps:

        step.remember("mean", 0.9 * step.recall("mean") + 0.1 * step.risks)
    """

    number: int
    """Counted from 1."""
    environments: list[Environment]
    """The training environments in order, or those drawn for this step. Under some samplers, one pool or the groups."""
    state: dict[str, Any]
    """Lasts between steps and is checkpointed. It may hold tensors and plain Python values, but not NumPy's."""
    _unlabelled: UnlabelledOutputs | None = field(default=None, repr=False)
    batch: Batch = field(init=False, repr=False)
    """What went into the network."""
    trainer: "Trainer" = field(init=False, repr=False)

    @property
    def risks(self) -> Tensor:
        """Each environment's mean cross-entropy, of shape (environments,)."""
        return torch.stack([environment.risk for environment in self.environments])

    @cached_property
    def logits(self) -> Tensor:
        """Those of all environments, one after the other, as are `features` and `labels`."""
        return torch.cat([environment.logits for environment in self.environments])

    @cached_property
    def features(self) -> Tensor:
        return torch.cat([environment.features for environment in self.environments])

    @cached_property
    def labels(self) -> Tensor:
        return torch.cat([environment.labels for environment in self.environments])

    @property
    def unlabelled(self) -> UnlabelledOutputs:
        """The target's part of the batch. It is in none of `environments`, `logits` and `features`."""
        if self._unlabelled is None:
            raise InputError(
                "a loss that uses step.unlabelled must say so, with `unlabelled: ClassVar[bool] = True` in its class"
            )
        return self._unlabelled

    @property
    def modules(self) -> nn.ModuleDict:
        """From `Algorithm.build_modules`."""
        return self.trainer.modules

    @property
    def random(self) -> np.random.Generator:
        """Seeded by the run's seed and this step's number. `step.batch.tensor` puts a draw on the device."""
        return self.trainer.random

    def recall(self, name: str) -> Tensor | int:
        """The rows that `remember` last kept for this step's environments. It is 0 for one that has none yet."""
        kept = self.state.get(name, 0)
        return kept[self.batch.tensor(self.batch.numbers)] if name in self.state and not self._in_order else kept

    def remember(self, name: str, values: Tensor) -> None:
        """Keep a row for each of this step's environments, detached. `state[name]` then has a row for every one."""
        values = values.detach()
        if not self._in_order:
            kept = (
                self.state[name] if name in self.state else values.new_zeros(self.batch.environments, *values.shape[1:])
            )
            values = kept.index_copy(0, self.batch.tensor(self.batch.numbers), values)
        self.state[name] = values

    @property
    def _in_order(self) -> bool:
        """Whether each environment's position in this step is its number, and none is missing."""
        # A step that a test builds by hand has no batch.
        numbers = list(self.batch.numbers) if hasattr(self, "batch") else []
        return not numbers or numbers == list(range(self.batch.environments))

    def head(self, features: Tensor) -> Tensor:
        """The logits that the network's head gives for other features. The head learns from them too."""
        return self.trainer.network.head(features)

    @property
    def network(self) -> Network:
        """For a loss that calls the network, or differentiates with respect to its weights or inputs."""
        if not self.trainer.whole_graph:
            raise InputError(
                "a loss that uses step.network must say so, with `whole_graph: ClassVar[bool] = True` in its class. "
                "Otherwise the batch may go through the network in separate chunks"
            )
        return self.trainer.network


@dataclass
class Loss:
    """What `Algorithm.loss` returns. The loop minimises (risk + weight × penalty + the `l2` term) / divisor.

    The curves show that total as `loss`, and the risk and the penalty by themselves. For example:

        Loss(step.risks.mean(), penalty=step.risks.var(), weight=10)
    """

    risk: Tensor
    """A scalar."""
    penalty: Tensor | None = None
    """A scalar, before weighting."""
    weight: float = 1.0
    """Of the penalty. A run's record keeps it as `penalty_weight`."""
    divisor: float = 1.0
    """Scales the whole loss down, so that a large weight need not mean large gradients."""
    logs: dict[str, Tensor | float] = field(default_factory=dict)
    """Further numbers to plot. Each becomes the curve `algorithm/NAME`."""


class Trainer(ABC):
    """What `Algorithm.train_step` gets. The run's settings, such as `sam` and the schedule, act inside its methods.

    To update on one environment after the other:

        for number in range(len(batch.sizes)):
            trainer.backward(batch.select(number))
            trainer.optimizer_step()
    """

    number: int
    """Of this step, counted from 1."""
    network: Network
    modules: nn.ModuleDict
    """From `Algorithm.build_modules`."""
    parameters: list[nn.Parameter]
    """All that are trained: the network's, and then the modules'. Lists of weights and gradients have this order."""
    whole_graph: bool

    @property
    @abstractmethod
    def max_steps(self) -> int:
        """A longer run cannot continue one that reads it."""

    @property
    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The same as `step.state`."""

    @property
    @abstractmethod
    def random(self) -> np.random.Generator:
        """Seeded by the run's seed and this step's number."""

    @abstractmethod
    def backward(
        self,
        batch: Batch,
        loss: Callable[[Step], Loss] | None = None,
        only: Sequence[nn.Module] | None = None,
        record: bool = True,
    ) -> None:
        """Pass the batch through the network, and replace every gradient with that of `loss(step)`.

        The default is the algorithm's own `loss`. With `only`, just the parameters of those modules get a gradient.
        The curves show the mean over the step's passes, apart from those with `record=False`.
        """

    @abstractmethod
    def forward(self, batch: Batch, network: nn.Module | None = None) -> Step:
        """The outputs of the network, or of a `frozen_copy` of it, without gradients."""

    @abstractmethod
    def optimizer_step(self) -> None:
        """Update each parameter that has a gradient. The others keep their values and their optimizer state."""

    @abstractmethod
    def learning_rates(self) -> list[float]:
        """Each parameter's, at this step. It is 0 for one that `head_only_steps` still holds fixed."""

    @abstractmethod
    def log(self, **values: Tensor | float) -> None:
        """Add these numbers to the algorithm's own curves, as `Loss.logs` does."""

    def gradients(self) -> list[Tensor]:
        """Those of the last `backward`, with zeros where it left none. A later pass does not change them."""
        return [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self.parameters]

    def set_gradients(self, gradients: Sequence[Tensor]) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            # The fused optimizers pair elements by position in memory, so the layouts must match.
            parameter.grad = torch.empty_like(parameter).copy_(gradient.detach())

    def weights(self) -> list[Tensor]:
        """Copies of the parameters."""
        return [parameter.detach().clone() for parameter in self.parameters]

    def set_weights(self, weights: Sequence[Tensor]) -> None:
        for parameter, value in zip(self.parameters, weights, strict=True):
            parameter.detach().copy_(value.detach())


def choose(condition: bool | Tensor | None, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, which Python cannot decide for a whole stack, or within a graph."""
    if not isinstance(condition, Tensor):
        return if_true if condition else if_false
    # A graph cannot copy a number from the host, but it can fill a tensor with one.
    values = (
        torch.full((), each, dtype=torch.float64, device=condition.device)
        if isinstance(each, int | float)
        else torch.as_tensor(each, dtype=torch.float64, device=condition.device)
        for each in (if_true, if_false)
    )
    return torch.where(condition, *values)
