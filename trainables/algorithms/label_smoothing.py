from typing import Any, ClassVar

import torch
from pydantic import Field
from torch.nn.functional import cross_entropy

from ...datasets.loading.samplers import SamplerName
from .base import Algorithm
from .step import Loss, Step


class LabelSmoothing(Algorithm):
    """Szegedy et al. 2016: take the cross-entropy against a blend of the label and the uniform distribution."""

    smoothing: float = Field(0.05, ge=0, lt=1)
    """The share of the target that is spread evenly over all classes, the right one included."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    can_replay: ClassVar[bool] = True
    stack_options: ClassVar[set[str] | None] = set()
    search_space: ClassVar[dict[str, Any]] = {"smoothing": {"uniform": [0.05, 0.1]}}

    def loss(self, step: Step) -> Loss:
        risks = [cross_entropy(env.logits, env.labels, label_smoothing=self.smoothing) for env in step.environments]
        return Loss(torch.stack(risks).mean())
