from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field

from .base import require_pairs
from .irm import IRMv1
from .penalized import WEIGHT_OPTIONS
from .step import Loss, Step


class IBIRM(IRMv1):
    """Ahuja et al. 2021: IRMv1, and an information bottleneck in the form of the features' variance."""

    variance_weight: float = Field(0.1, ge=0)
    """The weight of the features' mean variance. It has no warm-up, and the curves count it in `risk`."""

    needs_learned_features: ClassVar[bool] = True

    can_replay: ClassVar[bool] = True
    late_options = IRMv1.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS | {"variance_weight"}
    # Above about 10, constant features are the cheapest way to lower the loss, and accuracy falls to chance.
    search_space: ClassVar[dict[str, Any]] = IRMv1.search_space | {"variance_weight": {"loguniform": [0.01, 10]}}

    def loss(self, step: Step) -> Loss:
        variance = torch.stack([env.features.var(dim=0).mean() for env in step.environments]).mean()
        loss = super().loss(step)
        return replace(loss, risk=loss.risk + self.variance_weight * variance)

    def check(self, batch_size: int, environments: int) -> None:
        require_pairs(batch_size)
