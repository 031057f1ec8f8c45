from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step


class IRMv1(Penalized):
    """Arjovsky et al. 2019: penalise the gradient of each environment's risk with respect to a scale on the logits."""

    estimator: Literal["split", "squared"] = "split"
    """`split` multiplies the gradients of two half-batches, which is unbiased; `squared` squares the batch's."""

    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS
    search_space: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"loguniform": [0.1, 1e5]},
        "warmup_steps": {"lograndint": [1, 10000]},
    }

    def penalty(self, step: Step) -> Tensor:
        penalties = []
        for environment in step.environments:
            logits, labels = environment.logits, environment.labels
            # d/ds cross_entropy(s z, y) at s = 1 is (softmax(z) - onehot(y)) · z, so no second backward pass.
            grads = (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, labels[:, None])[:, 0]
            if self.estimator == "squared":
                penalties.append(grads.mean().square())
            else:
                penalties.append(grads[::2].mean() * grads[1::2].mean())
        return torch.stack(penalties).mean()

    def check(self, batch_size: int, environments: int) -> None:
        if self.estimator == "split" and batch_size < 2:
            raise ValueError(
                "the split estimator needs two half-batches; use batch_size 2 or more, or `estimator: squared`"
            )
