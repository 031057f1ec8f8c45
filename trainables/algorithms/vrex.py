from torch import Tensor

from .base import Step, require_environments
from .penalized import Penalized


class VREx(Penalized):
    """Krueger et al. 2021: penalise the variance of the environments' risks."""

    def penalty(self, step: Step) -> Tensor:
        return step.risks.var(correction=0)

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(environments)
