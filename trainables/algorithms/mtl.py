from typing import Any, ClassVar

import torch
from pydantic import Field
from torch.nn.functional import cross_entropy

from ..models import Network
from ..models.context import WithMeanFeatures, beside
from .base import Algorithm
from .parts import Shapes
from .step import Loss, Step


class MTL(Algorithm):
    """Blanchard et al. 2021, marginal transfer learning: the head also reads the environment's mean features."""

    batch_share: float = Field(0.99, gt=0, le=1)
    """The newest batch's share in an environment's running mean of features. Scoring uses the batch alone."""

    needs_mixed_classes: ClassVar[bool] = True
    stack_options: ClassVar[set[str] | None] = {"batch_share"}
    search_space: ClassVar[dict[str, Any]] = {"batch_share": {"choice": [0.5, 0.9, 0.99, 1]}}

    def adapt_network(self, shapes: Shapes) -> Network:
        return WithMeanFeatures(shapes.network, shapes.batch_size, shapes.features)

    def loss(self, step: Step) -> Loss:
        batch_means = torch.stack([environment.features.mean(dim=0) for environment in step.environments])
        means = self.batch_share * batch_means + (1 - self.batch_share) * step.recall("means")
        step.remember("means", means)
        risks = [
            cross_entropy(step.head(beside(environment.features, mean)), environment.labels)
            for environment, mean in zip(step.environments, means, strict=True)
        ]
        return Loss(torch.stack(risks).sum())

    def check(self, batch_size: int, environments: int) -> None:
        if batch_size < 2:
            raise ValueError("it describes an environment by a batch's mean, so it needs batch_size 2 or more")
