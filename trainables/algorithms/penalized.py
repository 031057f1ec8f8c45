from abc import abstractmethod
from typing import ClassVar, Self

from pydantic import Field, model_validator
from torch import Tensor

from .base import Algorithm
from .step import Loss, Step, choose

WEIGHT_OPTIONS = {"penalty_weight", "warmup_steps", "warmup_weight", "rescale", "reset_optimizer"}


class Penalized(Algorithm):
    """Mean risk plus a weighted penalty, with an optional warm-up at another weight.

    Extend it and define `penalty`. The fields below become options of your algorithm.

        class RiskGap(Penalized):  # algorithms: {Mine: {use: ./idea.py:RiskGap, penalty_weight: 10}}
            def penalty(self, step: Step) -> Tensor:
                return step.risks.max() - step.risks.min()
    """

    penalty_weight: float = Field(1, ge=0)
    """The penalty's weight after the warm-up."""
    warmup_steps: int = Field(0, ge=0)
    """How many steps at the start use `warmup_weight`."""
    warmup_weight: float = Field(1, ge=0)
    """The penalty's weight during the warm-up."""
    rescale: bool | None = None
    """Divide the whole loss by the weight while that exceeds 1, as Arjovsky et al. do. Off unless set."""
    reset_optimizer: bool = False
    """Restart the optimizer when the warm-up ends, as DomainBed does."""

    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS

    @model_validator(mode="after")
    def _default_rescale(self) -> Self:
        if self.rescale is None:
            # With no weight above 1 it has no effect. It then defaults to on, as in the keys of stored runs.
            no_effect = max(self.penalty_weight, self.warmup_weight if self.warmup_steps else 0) <= 1
            object.__setattr__(self, "rescale", no_effect)
        return self

    @abstractmethod
    def penalty(self, step: Step) -> Tensor:
        """A scalar, before weighting. It is computed at every step, also while its weight is 0."""

    def loss(self, step: Step) -> Loss:
        weight = choose(step.number <= self.warmup_steps, self.warmup_weight, self.penalty_weight)
        divisor = choose(self.rescale, choose(weight > 1, weight, 1), 1)
        return Loss(step.risks.mean(), self.penalty(step), weight, divisor)

    def restarts_optimizer(self, step: int) -> bool:
        return self.reset_optimizer and step == self.warmup_steps + 1

    def late_options(self, max_steps: int) -> dict[str, int]:
        late = ["penalty_weight", "warmup_steps", "reset_optimizer", *(["rescale"] if self.warmup_weight <= 1 else [])]
        return dict.fromkeys(late, self.warmup_steps)
