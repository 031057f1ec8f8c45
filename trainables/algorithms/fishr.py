from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ..models.small import OneLogit
from .base import require_environments, require_pairs, warmup_for_run
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Environment, Step

WARMUP_STEPS = 1500


class Fishr(Penalized):
    """Ramé et al. 2022: match, across environments, the variance of the examples' gradients in the head."""

    penalty_weight: float = Field(1000, ge=0)
    """The penalty's weight after the warm-up."""
    warmup_steps: int = Field(WARMUP_STEPS, ge=0)
    """How many steps at the start use `warmup_weight`. By default, at most 30% of the run."""
    warmup_weight: float = Field(0, ge=0)
    """The penalty's weight during the warm-up."""
    reset_optimizer: bool = True
    """Restart the optimizer when the warm-up ends."""
    variance_decay: float = Field(0.95, ge=0, lt=1)
    """The decay of the variances' moving average. With 0, each batch stands alone."""
    reduction: Literal["mean", "sum"] = "mean"
    """Of the squared gaps, over environments and weights. The authors take the `sum` on ColoredMNIST."""

    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS | {"variance_decay"}
    search_space: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"loguniform": [10, 1e4]},
        "warmup_steps": {"randint": [0, 5000]},
        "variance_decay": {"uniform": [0.9, 0.99]},
    }

    def penalty(self, step: Step) -> Tensor:
        head = step.trainer.network.head
        if not isinstance(head, nn.Linear) or type(head).forward not in (nn.Linear.forward, OneLogit.forward):
            raise InputError(f"Fishr needs a network whose head is one nn.Linear, not a {type(head).__name__}")
        variances = torch.stack([_gradient_variance(environment, head) for environment in step.environments])
        # The moving average over (1 − decay), so that this batch's gradient keeps its size whatever the decay.
        variances = variances + self.variance_decay * step.recall("variances")
        step.remember("variances", variances)
        # An environment that has been drawn less often has a smaller sum, which is no gap in its variance.
        step.remember(
            "terms", totals := torch.ones_like(variances[:, :1, :1]) + self.variance_decay * step.recall("terms")
        )
        variances = variances * (totals.max() / totals)
        gaps = (variances - variances.mean(dim=0)).square()
        return gaps.mean() if self.reduction == "mean" else gaps.sum()

    def for_run(self, max_steps: int) -> Self:
        return self.model_copy(update=warmup_for_run(self, WARMUP_STEPS, max_steps))

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(environments)
        require_pairs(batch_size)


def _gradient_variance(environment: Environment, head: nn.Linear) -> Tensor:
    """An example's gradient is errors ⊗ features, so two matrix products give its moments without forming it."""
    logits, features = environment.logits, environment.features
    errors = logits.softmax(dim=1) - torch.zeros_like(logits).scatter(1, environment.labels[:, None], 1)
    # With `one_logit`, only the last logit has weights.
    errors, count = errors[:, -head.out_features :], len(errors)
    variance = errors.square().T @ features.square() / count - (errors.T @ features / count).square()
    return variance if head.bias is None else torch.cat([variance, errors.var(dim=0, correction=0)[:, None]], dim=1)
