from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import nn
from torch.nn.functional import cross_entropy

from ...datasets.loading.batches import Batch
from ...datasets.loading.samplers import SamplerName
from .base import Algorithm
from .parts import Shapes, frozen_copy
from .step import Loss, Step, Trainer


class JTT(Algorithm):
    """Liu et al. 2021, just train twice: a second network gives more weight to the mistakes of a first."""

    mistake_weight: float = Field(10, ge=1, le=1e6)
    """The weight of an example that the first network gets wrong, which is the paper's λ. The others have 1."""
    first_share: float = Field(0.5, gt=0, lt=1)
    """The share of `max_steps` that trains the first network, by ERM."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    reads_max_steps: ClassVar[bool] = True
    search_space: ClassVar[dict[str, Any]] = {
        "mistake_weight": {"loguniform": [1, 316]},
        "first_share": {"uniform": [0.2, 0.8]},
    }

    def first_stage_steps(self, max_steps: int) -> int:
        # Rounded first, because 0.29 × 100 is a little under 29 in floating point.
        return max(1, int(round(self.first_share * max_steps, 6)))

    def late_options(self, max_steps: int) -> dict[str, int]:
        return {"mistake_weight": self.first_stage_steps(max_steps)}

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        return {"first": frozen_copy(shapes.network)}

    def train_step(self, trainer: Trainer, batch: Batch) -> None:
        super().train_step(trainer, batch)
        if trainer.number == self.first_stage_steps(trainer.max_steps):
            trainer.modules["first"].load_state_dict(trainer.network.state_dict())

    def loss(self, step: Step) -> Loss:
        if step.number <= self.first_stage_steps(step.trainer.max_steps):
            return Loss(step.risks.mean())
        unaugmented = step.batch.replace(inputs=torch.cat(list(step.batch.originals)))
        wrong = step.trainer.forward(unaugmented, step.modules["first"]).logits.argmax(dim=1) != step.labels
        losses = cross_entropy(step.logits, step.labels, reduction="none") * torch.where(wrong, self.mistake_weight, 1)
        risks = torch.stack([own.mean() for own in losses.split(step.batch.sizes)])
        return Loss(risks.mean(), logs={"mistakes": wrong.float().mean()})
