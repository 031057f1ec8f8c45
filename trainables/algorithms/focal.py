from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ...datasets.loading.samplers import SamplerName
from .base import Algorithm
from .step import Environment, Loss, Step


class Focal(Algorithm):
    """Lin et al. 2017: scale each example's cross-entropy by (1 − p)^gamma, where p is its label's probability."""

    gamma: float = Field(1, ge=0)
    """The larger it is, the less the examples that are already right count. With 0 this is ERM."""
    hard_gamma: float | None = Field(None, ge=0)
    """Replaces `gamma` where p is below 0.2. For calibration, Mukhoti et al. 2020 use 5, with `gamma` 3."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    can_replay: ClassVar[bool] = True
    stack_options: ClassVar[set[str] | None] = {"gamma", "hard_gamma"}
    search_space: ClassVar[dict[str, Any]] = {"gamma": {"loguniform": [0.5, 5]}}

    def loss(self, step: Step) -> Loss:
        return Loss(torch.stack([self._risk(environment) for environment in step.environments]).mean())

    def _risk(self, environment: Environment) -> Tensor:
        losses = cross_entropy(environment.logits, environment.labels, reduction="none")
        # 1 − p, kept above 0, where a power below 1 has an infinite slope.
        doubt = (-torch.expm1(-losses)).clamp_min(1e-12)
        weights = doubt**self.gamma
        if self.hard_gamma is not None:
            weights = torch.where(doubt > 0.8, doubt**self.hard_gamma, weights)
        return (weights * losses).mean()
