from collections.abc import Sequence
from itertools import combinations
from typing import Any, ClassVar

import torch
from torch import Tensor

from .base import require_environments, require_pairs
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step

MAX_PAIRED = 8
"""Up to this many environments, the penalty is summed pair by pair, which keeps the bits of stored runs."""


class CORAL(Penalized):
    """Sun and Saenko 2016, in DomainBed's form: match the features' means and covariances across environments."""

    needs_learned_features: ClassVar[bool] = True
    needs_mixed_classes: ClassVar[bool] = True

    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS
    search_space: ClassVar[dict[str, Any]] = {"penalty_weight": {"loguniform": [0.1, 10]}}

    def penalty(self, step: Step) -> Tensor:
        moments = [_moments(environment.features) for environment in step.environments]
        if len(moments) > MAX_PAIRED:
            means, covariances = zip(*moments, strict=True)
            return _mean_squared_difference(means) + _mean_squared_difference(covariances)
        distances = [
            (mean - other_mean).square().mean() + (covariance - other_covariance).square().mean()
            for (mean, covariance), (other_mean, other_covariance) in combinations(moments, 2)
        ]
        return torch.stack(distances).mean()

    def version_for(self, environments: int) -> int:
        return self.version + (environments > MAX_PAIRED)

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(environments)
        require_pairs(batch_size)


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    mean = features.mean(dim=0)
    centred = features - mean
    return mean, centred.T @ centred / (len(features) - 1)


def _mean_squared_difference(tensors: Sequence[Tensor]) -> Tensor:
    """The mean over all pairs is twice the unbiased variance, which takes linear time."""
    centre = sum(tensors) / len(tensors)
    return 2 * torch.stack([(tensor - centre).square().mean() for tensor in tensors]).sum() / (len(tensors) - 1)
