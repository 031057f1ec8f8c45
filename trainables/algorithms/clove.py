from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step


class CLOvE(Penalized):
    """Wald et al. 2021: penalise each environment's kernel calibration error, here the squared, unweighted MMCE.

    `MMCE` differs in taking the root, and in pooling the environments, whose errors can then cancel.
    """

    kernel_width: float = Field(0.4, gt=0)
    """The width of the Laplacian kernel exp(−|c − c'| / width) between two confidences."""

    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS | {"kernel_width"}

    def penalty(self, step: Step) -> Tensor:
        errors = []
        for environment in step.environments:
            confidence, predicted = environment.logits.softmax(dim=1).max(dim=1)
            residuals = (predicted == environment.labels).to(confidence.dtype) - confidence
            kernel = torch.exp(-(confidence[:, None] - confidence).abs() / self.kernel_width)
            errors.append(residuals @ kernel @ residuals / len(residuals) ** 2)
        return torch.stack(errors).mean()
