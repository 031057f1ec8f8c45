"""Everything that changes while a run trains. A checkpoint holds all of it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn

from ..metrics import Scores
from ..models import Network
from ..store.records import HistoryPoint, Reused
from .evaluation import Diverged, Predictions

Weights = dict[str, Tensor]
"""A network's state dict."""


def is_averaged(value: object) -> bool:
    """Whether a mean of weights includes this entry. Counters are left out."""
    return isinstance(value, Tensor) and value.is_floating_point()


def copy_weights(network: Network) -> Weights:
    return {name: tensor.detach().cpu().clone() for name, tensor in network.state_dict().items()}


@dataclass
class TrainerState:
    """What a training step changes. Only the trainer writes to it, apart from restoring a checkpoint."""

    network: Network
    modules: nn.ModuleDict
    """The algorithm's own networks."""
    optimizer: torch.optim.Optimizer
    step: int = 0
    """How many steps have been trained."""
    algorithm_state: dict[str, Any] = field(default_factory=dict)
    """What the algorithm sees as `step.state`."""
    latest_weight: float | Tensor | None = None
    """Of the latest penalty. None until a loss has had one."""
    read_max_steps: bool = False
    """Whether the algorithm has read `trainer.max_steps` in this attempt."""

    @property
    def penalty_weight(self) -> float | None:
        """Reading it may wait for the device."""
        return None if self.latest_weight is None else float(self.latest_weight)


@dataclass
class Curves:
    """A run's history, and the losses that its next point will average."""

    points: list[HistoryPoint] = field(default_factory=list)
    losses: dict[str, list[Tensor]] = field(default_factory=dict)
    """Each term at each step since the last point. They stay on the device, so that a step need not wait for it."""

    def add_losses(self, terms: dict[str, Tensor]) -> None:
        for name, value in terms.items():
            self.losses.setdefault(name, []).append(value)

    def require_finite_loss(self, steps: int) -> None:
        """Raise Diverged if any of the last `steps` losses is not finite."""
        if not (latest := self.losses.get("loss", [])[-steps:]):
            return
        # The largest magnitude is NaN if any loss is.
        if not math.isfinite(latest[0] if len(latest) == 1 else torch.stack(latest).abs().max()):
            raise Diverged

    def add_point(self, trainer: TrainerState, scores: Scores) -> None:
        training = {name: torch.stack(values).double().mean().item() for name, values in self.losses.items()}
        # An algorithm's own curve may be infinite or NaN without harm to the run, but JSON cannot hold that.
        training = {name: value for name, value in training.items() if math.isfinite(value)}
        if trainer.penalty_weight is not None:
            training["penalty_weight"] = trainer.penalty_weight
        self.points.append(HistoryPoint(step=trainer.step, time=time.time(), training=training, scores=scores))
        self.losses = {}


@dataclass(frozen=True)
class Snapshot:
    """One step, scored on every split. Scores and predictions are empty if the run diverged there."""

    step: int
    penalty_weight: float | None
    scores: Scores
    predictions: Predictions


@dataclass(frozen=True)
class BestSoFar:
    step: int
    penalty_weight: float | None
    value: float
    """The metric of the setting `best`, turned so that lower is better."""
    weights: Weights


@dataclass
class RuleState:
    """What the step rule remembers. Only the rule writes to it."""

    milestones: dict[str, Snapshot] = field(default_factory=dict)
    """Steps that are kept besides the reported one: each threshold of `record_at`, or `last`."""
    best: BestSoFar | None = None


@dataclass
class WeightMean:
    """The mean of a network's weights over consecutive steps."""

    weights: list[Tensor]
    """One for each trained parameter, on its device."""
    first_step: int
    last_step: int

    @classmethod
    def of(cls, weights: Sequence[Tensor], step: int) -> Self:
        return cls([weight.detach().clone() for weight in weights], step, step)

    @property
    def count(self) -> int:
        return self.last_step - self.first_step + 1

    def add(self, weights: Sequence[Tensor], step: int) -> None:
        """Take in the next step."""
        get_swa_multi_avg_fn()(self.weights, list(weights), self.count)
        self.last_step = step

    def extend(self, later: Self) -> None:
        """Take in the steps that come next, so that every step still counts the same."""
        for ours, theirs in zip(self.weights, later.weights, strict=True):
            ours.lerp_(theirs, later.count / (self.count + later.count))
        self.last_step = later.last_step


@dataclass
class AverageState:
    """What the setting `average` remembers. Only SWAD uses more than `mean`."""

    mean: WeightMean | None = None
    """What is scored. None until averaging starts, or SWAD's window opens."""
    segments: list[WeightMean] = field(default_factory=list)
    """The later steps that may yet join the window."""
    losses: list[float] = field(default_factory=list)
    """The validation loss at each check among those steps."""
    checked_step: int = 0
    threshold: float | None = None
    closed: bool = False


@dataclass
class RunState:
    trainer: TrainerState
    curves: Curves = field(default_factory=Curves)
    rule: RuleState = field(default_factory=RuleState)
    average: AverageState = field(default_factory=AverageState)
    reused: Reused | None = None
    options: dict[str, Any] | None = None
    """Those of the algorithm that trained it, as JSON."""
    trained_with: str | None = None
    """Identifies the code and the hardware that trained every step. None if no other run may start from this state."""
