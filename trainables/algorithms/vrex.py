from typing import Any, ClassVar

from torch import Tensor

from .base import require_environments
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step


class VREx(Penalized):
    """Krueger et al. 2021: penalise the variance of the environments' risks."""

    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS
    search_space: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"loguniform": [0.1, 1e5]},
        "warmup_steps": {"lograndint": [1, 10000]},
    }

    def penalty(self, step: Step) -> Tensor:
        return step.risks.var(correction=0)

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(environments)
