from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ...datasets.loading.samplers import SamplerName
from .penalized import Penalized
from .step import Step


class MCC(Penalized):
    """Minimum class confusion, Jin et al. 2020: no two classes should share the probability of a target input."""

    temperature: float = Field(2.5, gt=0)
    """Divides the target's logits in the penalty."""

    unlabelled: ClassVar[bool] = True
    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    late_options = Penalized.late_options
    search_space: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"loguniform": [0.1, 10]},
        "temperature": {"uniform": [1, 4]},
    }

    def penalty(self, step: Step) -> Tensor:
        log_probabilities = (step.unlabelled.logits / self.temperature).log_softmax(dim=1)
        probabilities = log_probabilities.exp()
        weights = 1 + torch.exp(-torch.special.entr(probabilities.detach()).sum(dim=1, keepdim=True))
        # The rows of the normalised confusion matrix sum to 1, so its diagonal is enough. From logarithms, since a
        # class that no input is likely to have would divide 0 by 0.
        shares = (weights.log() + log_probabilities).softmax(dim=0)
        return 1 - (shares * probabilities).sum(dim=0).mean()
