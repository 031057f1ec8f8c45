"""The mean of several runs' weights: uniform, or greedy on validation data (Rame et al. 2022, DiWA)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from .averaging import measure_batch_norm
from .evaluation import Diverged, Evaluator
from .setup import Setup
from .state import Weights

BN_BATCHES = 50


@dataclass(frozen=True)
class Mixture:
    """A sum in float64, so that weights which all members share come out unchanged. Counters are the first member's."""

    members: tuple[str, ...] = ()
    total: Weights = field(default_factory=dict)

    def plus(self, key: str, weights: Weights) -> "Mixture":
        total = {
            name: self.total.get(name, 0) + value.double() if _is_averaged(value) else self.total.get(name, value)
            for name, value in weights.items()
        }
        return Mixture((*self.members, key), total)

    @property
    def mean(self) -> Weights:
        return {name: value / len(self.members) if _is_averaged(value) else value for name, value in self.total.items()}


def _is_averaged(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


@dataclass(frozen=True)
class Mixer:
    """It reads one run's weights at a time, so that their number does not matter."""

    setup: Setup
    evaluator: Evaluator
    read: Callable[[str], Weights]

    def uniform(self, keys: Sequence[str]) -> Mixture:
        mixture = Mixture()
        for key in keys:
            mixture = mixture.plus(key, self.read(key))
        return mixture

    def greedy(self, keys: Sequence[str], metric: str) -> Mixture:
        """From the best run to the worst, each stays unless it makes the mean worse on `metric`."""
        alone = {key: self._loss(self.uniform([key]), metric) for key in keys}
        first, *rest = sorted(keys, key=alone.__getitem__)
        mixture, least = self.uniform([first]), alone[first]
        for key in rest:
            candidate = mixture.plus(key, self.read(key))
            if (loss := self._loss(candidate, metric)) <= least and math.isfinite(loss):
                mixture, least = candidate, loss
        return mixture

    def load(self, mixture: Mixture) -> bool:
        """Put it into the network. Returns whether batch norm's statistics were measured again."""
        engine = self.evaluator.engine
        engine.network.load_state_dict(mixture.mean)
        return len(mixture.members) > 1 and measure_batch_norm(self.setup, engine, BN_BATCHES, self.evaluator.heartbeat)

    def _loss(self, mixture: Mixture, metric: str) -> float:
        self.load(mixture)
        try:
            loss = self.evaluator.loss(metric, self.setup.splits)
        except Diverged:
            return math.inf
        return math.inf if loss is None else loss
