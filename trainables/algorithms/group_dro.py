from typing import Any, ClassVar

import torch
from pydantic import Field

from ...datasets.loading.samplers import SamplerName
from .base import Algorithm, require_environments
from .step import Loss, Step


class GroupDRO(Algorithm):
    """Sagawa et al. 2020: weight the groups, or without any the environments, by their cumulative losses."""

    eta: float = Field(0.01, ge=0)
    """The step size of the environments' weights: each is multiplied by exp(eta × its risk) at every step."""

    benchmark_sampler: ClassVar[SamplerName] = "group_balanced"
    can_replay: ClassVar[bool] = True
    stack_options: ClassVar[set[str] | None] = {"eta"}
    search_space: ClassVar[dict[str, Any]] = {"eta": {"loguniform": [1e-3, 0.1]}}

    def loss(self, step: Step) -> Loss:
        risks = step.risks
        # In log space, so that a long run cannot overflow the weights.
        step.remember("log_q", step.recall("log_q") + self.eta * risks)
        log_q = step.state["log_q"] = step.state["log_q"].log_softmax(dim=0)
        # Where only some are drawn, this is the sum over all of them on average.
        return Loss(torch.as_tensor(step.recall("log_q")).exp() @ risks * (len(log_q) / len(risks)))

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(environments)
