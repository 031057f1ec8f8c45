import math
from statistics import NormalDist
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from .base import Algorithm, require_environments, warmup_for_run
from .step import Loss, Step

WARMUP_STEPS = 2500


class EQRM(Algorithm):
    """Eastwood et al. 2022: after ERM, minimise a quantile of a kernel density estimate of the environments' risks."""

    quantile: float = Field(0.75, ge=0.001, lt=1)
    """The share of environments whose risk should lie below the minimised value."""
    log_tail: float | None = Field(None, ge=-1e12, le=-10)
    """ln(1 − quantile), in place of a `quantile` too near 1 to write. It uses the authors' asymptotic formula."""
    warmup_steps: int = Field(WARMUP_STEPS, ge=0)
    """How many steps of ERM come first. The optimizer then restarts. By default, at most half of the run."""
    quantile_lr: float = Field(1e-6, gt=0, le=1e30)
    """The learning rate after the warm-up, in place of `lr`."""
    cosine_steps: int | None = Field(None, ge=1)
    """If set, `quantile_lr` falls to 0 along a half cosine in this many steps."""

    can_replay: ClassVar[bool] = True
    stack_options: ClassVar[set[str] | None] = {"quantile_lr", "cosine_steps"}
    search_space: ClassVar[dict[str, Any]] = {
        "quantile": {"uniform": [0.5, 0.99]},
        "warmup_steps": {"lograndint": [316, 3162]},
        "quantile_lr": {"loguniform": [1e-7, 1e-5]},
    }

    @model_validator(mode="after")
    def _check_one_quantile(self) -> Self:
        if self.log_tail is not None and self.quantile != EQRM.model_fields["quantile"].default:
            raise ValueError("give either `quantile` or `log_tail`")
        return self

    def loss(self, step: Step) -> Loss:
        risks = step.risks
        if step.number <= self.warmup_steps:
            return Loss(risks.mean())
        # The small constant keeps the gradient finite at equal risks.
        bandwidth = 1.06 * len(risks) ** -0.2 * (risks.var() + 1e-12).sqrt()
        if self.log_tail is not None:
            return Loss(risks.mean(), bandwidth * math.sqrt(-2 * self.log_tail))
        gaps = _gaps_to_quantile(((risks - risks.mean()) / bandwidth).detach(), self.quantile)
        # Every term equals the quantile. Weighted by each kernel's density there, they also give its exact gradient.
        value = ((-gaps.square() / 2).softmax(dim=0) * (risks + bandwidth * gaps)).sum()
        return Loss(risks.mean(), value - risks.mean())

    def lr_at(self, step: int, lr: float) -> float:
        if step <= self.warmup_steps:
            return lr
        progress = min((step - self.warmup_steps) / self.cosine_steps, 1) if self.cosine_steps else 0
        return self.quantile_lr * (1 + math.cos(math.pi * progress)) / 2

    def restarts_optimizer(self, step: int) -> bool:
        return step == self.warmup_steps + 1

    def for_run(self, max_steps: int) -> Self:
        return self.model_copy(update=warmup_for_run(self, WARMUP_STEPS, max_steps))

    def late_options(self, max_steps: int) -> dict[str, int]:
        return dict.fromkeys(["quantile", "log_tail", "warmup_steps", "quantile_lr", "cosine_steps"], self.warmup_steps)

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(environments)


def _gaps_to_quantile(centres: Tensor, quantile: float) -> Tensor:
    """From each centre to the quantile of a mixture of unit Gaussians. A round does the work of six bisections."""
    low, width = centres.min() + NormalDist().inv_cdf(quantile), centres.max() - centres.min()
    marks = torch.arange(1, 64, device=centres.device)[:, None]
    for _ in range(4):
        width = width / 64
        tails = torch.erfc((low + width * marks - centres) / math.sqrt(2)).mean(dim=1) / 2
        low = low + width * (tails > 1 - quantile).sum()
    return low - centres
