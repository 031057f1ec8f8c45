from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ...datasets.loading.samplers import SamplerName
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step


class MMCE(Penalized):
    """Kumar et al. 2018: penalise the maximum mean calibration error of the whole batch, whatever its environments."""

    penalty_weight: float = Field(2, ge=0)
    """The penalty's weight after the warm-up."""
    kernel_width: float = Field(0.4, ge=0.01)
    """The width of the Laplacian kernel exp(−|c − c'| / width) between two confidences."""
    weighted: bool = False
    """Give the wrong predictions as much weight in all as the right ones. A batch that lacks either has no penalty."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS | {"kernel_width"}

    def penalty(self, step: Step) -> Tensor:
        confidence, predicted = step.logits.softmax(dim=1).max(dim=1)
        right = predicted == step.labels
        residuals = right.to(confidence.dtype) - confidence
        if self.weighted:
            rights, wrongs = right.sum(), (~right).sum()
            residuals = residuals / torch.where(right, rights, wrongs) * ((rights > 0) & (wrongs > 0))
        else:
            residuals = residuals / len(residuals)
        # The root has an infinite slope at 0.
        return _kernel_sum(residuals, confidence, self.kernel_width).clamp_min(1e-20).sqrt()


def _kernel_sum(residuals: Tensor, confidence: Tensor, width: float) -> Tensor:
    """Σᵢⱼ rᵢ rⱼ exp(−|cᵢ − cⱼ| / width), without the n × n matrix, which a full batch has no room for.

    In ascending order the kernel is exp(cⱼ / width) / exp(cᵢ / width) for j ≤ i, so a running sum gives each row.
    """
    confidence, order = confidence.sort(stable=True)
    # Centred, so that float32 holds it at the least width.
    residuals, growth = residuals[order], torch.exp((confidence - 0.5) / width)
    rows = (residuals * growth).cumsum(dim=0) * torch.exp((0.5 - confidence) / width)
    return (residuals * (2 * rows - residuals)).sum()
