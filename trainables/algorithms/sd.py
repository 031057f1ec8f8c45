from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ...datasets.loading.samplers import SamplerName
from ..models.small import OneLogit
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step


class SD(Penalized):
    """Spectral decoupling, Pezeshki et al. 2021: penalise the mean square of the logits."""

    penalty_weight: float = Field(0.1, ge=0)
    """The penalty's weight after the warm-up."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS
    search_space: ClassVar[dict[str, Any]] = {"penalty_weight": {"loguniform": [1e-5, 0.1]}}

    def penalty(self, step: Step) -> Tensor:
        # A single logit z arrives as (0, z), and that 0 would halve the paper's penalty.
        first = 1 if isinstance(step.trainer.network.head, OneLogit) else 0
        return torch.stack([environment.logits[:, first:].square().mean() for environment in step.environments]).mean()
