from typing import ClassVar

from torch import Tensor, nn
from torch.nn.functional import mse_loss

from ...datasets.loading.samplers import SamplerName
from .parts import Shapes
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step

FEATURE_WEIGHT = 0.3


class SelfReg(Penalized):
    """Kim et al. 2021: pull an example's logits and features toward those of others of its class."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    needs_learned_features: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        width = shapes.features
        hidden = 2 * width if width < 2048 else width
        projection = nn.Sequential(
            *(nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU()),
            *(nn.Linear(hidden, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU()),
            *(nn.Linear(hidden, width, bias=False), nn.BatchNorm1d(width)),
        )
        return {"projection": projection}

    def penalty(self, step: Step) -> Tensor:
        share, first, second = float(step.random.beta(0.5, 0.5)), _partners(step), _partners(step)

        def distance(own: Tensor, others: Tensor) -> Tensor:
            partner = others[first]
            blend = share * partner + (1 - share) * others[second]
            return share * mse_loss(own, partner) + (1 - share) * mse_loss(own, blend)

        projected = step.modules["projection"](step.features)
        distances = distance(step.logits, step.logits) + FEATURE_WEIGHT * distance(step.features, projected)
        # It fades with the risk, which it would otherwise come to outweigh.
        return step.risks.mean().detach().clamp(max=1) * distances

    def check(self, batch_size: int, environments: int) -> None:
        if batch_size * environments < 2:
            raise ValueError("it compares examples, so it needs two or more in a step")


def _partners(step: Step) -> Tensor:
    """A random permutation of the rows within each class. Sorting finds it without reading the labels on the host."""
    shuffled = step.batch.tensor(step.random.permutation(len(step.labels)))
    by_class = shuffled[step.labels[shuffled].argsort(stable=True)]
    return by_class[step.labels.argsort(stable=True).argsort()]
