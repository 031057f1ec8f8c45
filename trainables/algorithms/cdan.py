import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import softplus

from ...datasets.loading.samplers import SamplerName
from .base import Algorithm
from .parts import OptimizerOptions, Shapes, reversed_gradient
from .step import Loss, Step

RANDOM_WIDTH = 1024


class CDAN(Algorithm):
    """Long et al. 2018: hide the target from a discriminator that reads the features times the predictions."""

    penalty_weight: float = Field(1, ge=0)
    """The network minimises its risk minus the discriminator's loss, times a factor that rises from 0 to this."""
    entropy_conditioning: bool = False
    """Give the examples with confident predictions more weight in the discriminator's loss."""
    max_products: int = Field(4096, ge=0)
    """If features × classes is more than this, the discriminator reads a random projection of the products."""
    discriminator_width: int = Field(1024, ge=1, le=16384)
    """Units in each of its two hidden layers."""
    discriminator_lr_factor: float = Field(1, gt=0)
    """Its learning rate, as a multiple of the run's."""

    unlabelled: ClassVar[bool] = True
    needs_learned_features: ClassVar[bool] = True
    reads_max_steps: ClassVar[bool] = True
    benchmark_sampler: ClassVar[SamplerName] = "pooled"

    search_space: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"loguniform": [0.1, 10]},
        "discriminator_lr_factor": {"loguniform": [0.1, 10]},
    }

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        products, width = shapes.features * shapes.classes, self.discriminator_width
        is_random = products > self.max_products
        discriminator = nn.Sequential(
            *(nn.Linear(RANDOM_WIDTH if is_random else products, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Linear(width, 1),
        )
        return {"products": _RandomProducts(shapes) if is_random else _Products(), "discriminator": discriminator}

    def optimizer_options(self) -> dict[str, OptimizerOptions]:
        return {"discriminator": OptimizerOptions(self.discriminator_lr_factor)}

    def loss(self, step: Step) -> Loss:
        progress = (step.number - 1) / step.trainer.max_steps
        factor = self.penalty_weight * (2 / (1 + math.exp(-10 * progress)) - 1)
        features = reversed_gradient(torch.cat([step.features, step.unlabelled.features]), factor)
        probabilities = torch.cat([step.logits, step.unlabelled.logits]).detach().softmax(dim=1)
        guesses = step.modules["discriminator"](step.modules["products"](features, probabilities))
        source, target = guesses.flatten().split([len(step.logits), len(step.unlabelled.logits)])

        losses = torch.cat([softplus(-source), softplus(target)])
        # The two sides count alike, however many environments the source has.
        weights = torch.cat([torch.full_like(side, 1 / len(side)) for side in (source, target)])
        if self.entropy_conditioning:
            weights = weights * (1 + torch.exp(-torch.special.entr(probabilities).sum(dim=1)))
        total = (weights * losses).sum() / weights.sum()
        # It adds its gradient but not its value, so that the curve `risk` stays the classifier's.
        return Loss(step.risks.mean() + (total - total.detach()), logs={"discriminator_loss": total})


class _Products(nn.Module):
    def forward(self, features: Tensor, probabilities: Tensor) -> Tensor:
        return (probabilities[:, :, None] * features[:, None, :]).flatten(1)


class _RandomProducts(nn.Module):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.of_features = nn.Buffer(torch.randn(shapes.features, RANDOM_WIDTH))
        self.of_classes = nn.Buffer(torch.randn(shapes.classes, RANDOM_WIDTH))

    def forward(self, features: Tensor, probabilities: Tensor) -> Tensor:
        return (features @ self.of_features) * (probabilities @ self.of_classes) / math.sqrt(RANDOM_WIDTH)
