from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from .aligning import Aligning
from .base import require_pairs
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step


class CORAL(Aligning, Penalized):
    """Sun and Saenko 2016, in DomainBed's form: match the features' means and covariances across environments."""

    needs_learned_features: ClassVar[bool] = True
    needs_mixed_classes: ClassVar[bool] = True

    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS
    search_space: ClassVar[dict[str, Any]] = {"penalty_weight": {"loguniform": [0.1, 10]}}

    def penalty(self, step: Step) -> Tensor:
        means, covariances = zip(*map(_moments, self.aligned_features(step)), strict=True)
        return _mean_squared_difference(means) + _mean_squared_difference(covariances)

    def check(self, batch_size: int, environments: int) -> None:
        super().check(batch_size, environments)
        require_pairs(batch_size)


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    mean = features.mean(dim=0)
    centred = features - mean
    return mean, centred.T @ centred / (len(features) - 1)


def _mean_squared_difference(tensors: Sequence[Tensor]) -> Tensor:
    """The mean over all pairs is twice the unbiased variance, which takes linear time."""
    centre = sum(tensors) / len(tensors)
    return 2 * torch.stack([(tensor - centre).square().mean() for tensor in tensors]).sum() / (len(tensors) - 1)
