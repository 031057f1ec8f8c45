from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ..models.small import OneLogit
from .irm import IRMv1
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Loss, Step, choose


class BIRM(Penalized):
    """Lin et al. 2022, as their code has it: IRMv1's penalty, averaged over noisy multipliers of the logits."""

    penalty_weight: float = Field(100, ge=0)
    """The penalty's weight after the warm-up."""
    warmup_steps: int = Field(500, ge=0)
    """How many steps at the start use `warmup_weight`."""
    warmup_weight: float = Field(0, ge=0)
    """The penalty's weight during the warm-up."""
    rescale: bool | None = True
    """Divide the whole loss by 1 + the weight while the weight exceeds 1."""
    noise: float = Field(0.1, ge=0, le=1e3)
    """The standard deviation of the multipliers, whose mean is 1. Each environment has one for each logit."""
    draws: int = Field(5, ge=1, le=1000)
    """How many sets of multipliers a step averages over."""

    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS
    search_space: ClassVar[dict[str, Any]] = IRMv1.search_space

    def penalty(self, step: Step) -> Tensor:
        shape = (len(step.environments), self.draws, step.environments[0].logits.shape[1], 1)
        multipliers = step.batch.tensor(step.random.normal(1, self.noise, shape))
        gradients = []
        for environment, scales in zip(step.environments, multipliers, strict=True):
            logits = environment.logits.T
            targets = torch.zeros_like(logits).scatter(0, environment.labels[None], 1)
            # d/dw cross_entropy(w z, y) is (softmax(w z) - onehot(y)) z, so no second backward pass.
            gradients.append((((scales * logits).softmax(dim=1) - targets) * logits).mean(dim=2))
        # With `one_logit`, the first logit is a constant 0, which would halve the mean.
        first = int(isinstance(step.trainer.network.head, OneLogit))
        return torch.stack(gradients)[..., first:].square().mean()

    def loss(self, step: Step) -> Loss:
        loss = super().loss(step)
        return replace(loss, divisor=choose(loss.divisor > 1, 1 + loss.weight, 1))
