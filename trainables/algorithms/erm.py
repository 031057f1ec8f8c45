from typing import ClassVar

from ...datasets.loading.samplers import SamplerName
from .base import Algorithm
from .step import Loss, Step


class ERM(Algorithm):
    """Empirical risk minimisation: the mean of the environments' cross-entropies."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    can_replay: ClassVar[bool] = True
    stack_options: ClassVar[set[str] | None] = set()

    def loss(self, step: Step) -> Loss:
        return Loss(step.risks.mean())
