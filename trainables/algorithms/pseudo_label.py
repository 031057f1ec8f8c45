from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ...datasets.loading.samplers import SamplerName
from .base import Algorithm
from .step import Loss, Step


class PseudoLabel(Algorithm):
    """Lee 2013, in WILDS's form: also train on the target inputs that the network is sure of, with its own classes."""

    penalty_weight: float = Field(1, ge=0)
    """The weight of the target's loss, once it has risen."""
    threshold: float = Field(0.9, ge=0, lt=1)
    """An input counts if its top probability is above this."""
    ramp_share: float = Field(0.4, ge=0, le=1)
    """The weight rises in a line from 0 over this share of `max_steps`."""

    unlabelled: ClassVar[bool] = True
    reads_max_steps: ClassVar[bool] = True
    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    search_space: ClassVar[dict[str, Any]] = {"threshold": {"uniform": [0.7, 0.95]}}

    def loss(self, step: Step) -> Loss:
        confidences, classes = step.unlabelled.logits.detach().softmax(dim=1).max(dim=1)
        kept = (confidences > self.threshold).float()
        penalty = (kept * cross_entropy(self.taught_logits(step), classes, reduction="none")).mean()
        ramp_steps = self.ramp_share * step.trainer.max_steps
        weight = self.penalty_weight * (step.number / ramp_steps if step.number < ramp_steps else 1)
        return Loss(step.risks.mean(), penalty, weight, logs={"kept_share": kept.mean()})

    def taught_logits(self, step: Step) -> Tensor:
        """Those that learn from the pseudo-labels."""
        return step.unlabelled.logits
