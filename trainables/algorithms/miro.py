import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import softplus

from ...datasets.loading.samplers import SamplerName
from .parts import OptimizerOptions, Shapes, frozen_copy
from .penalized import Penalized
from .step import Step

FIRST_VARIANCE, LEAST_VARIANCE = 0.1, 1e-5


class MIRO(Penalized):
    """Cha et al. 2022: keep each layer informative about what it gave at the start. It is for pretrained models."""

    penalty_weight: float = Field(0.1, ge=0)
    """The penalty's weight after the warm-up. The paper has 0.01 for PACS and VLCS."""
    variance_lr_factor: float = Field(10, gt=0, le=1e6)
    """The channels' variances learn at this times the run's `lr`."""
    random_start: bool = False
    """Accept a network without pretrained weights, and hold it near its random start."""

    benchmark_sampler: ClassVar[SamplerName] = "pooled"
    needs_learned_features: ClassVar[bool] = True
    needs_layers: ClassVar[bool] = True

    late_options = Penalized.late_options
    search_space: ClassVar[dict[str, Any]] = {"penalty_weight": {"choice": [0.01, 0.1]}}

    @property
    def needs_pretrained_weights(self) -> bool:  # type: ignore[override]
        return not self.random_start

    def options(self) -> dict[str, Any]:
        # It changes no number, so it stays out of the key.
        return {name: value for name, value in super().options().items() if name != "random_start"}

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        before_softplus = math.log(math.expm1(FIRST_VARIANCE - LEAST_VARIANCE))
        variances = nn.ParameterList(torch.full(size, before_softplus) for size in _per_channel(shapes))
        return {"pretrained": frozen_copy(shapes.network), "variances": variances}

    def optimizer_options(self) -> dict[str, OptimizerOptions]:
        return {"variances": OptimizerOptions(lr_factor=self.variance_lr_factor)}

    def penalty(self, step: Step) -> Tensor:
        pretrained = step.trainer.forward(step.batch, step.modules["pretrained"])
        variances = [softplus(each) + LEAST_VARIANCE for each in step.modules["variances"].parameters()]
        terms = [
            ((layer - original).square() / variance).mean() + variance.log().mean()
            for now, before in zip(step.environments, pretrained.environments, strict=True)
            for layer, original, variance in zip(now.layers, before.layers, variances, strict=True)
        ]
        return torch.stack(terms).sum() / (2 * len(step.environments))


def _per_channel(shapes: Shapes) -> list[tuple[int, ...]]:
    """Tokens have their channels last. So do Swin's maps, of which the final one has a channel for each feature."""
    maps = [shape for shape in shapes.layers if len(shape) == 3]
    channels_last = maps and maps[-1][2] == shapes.features and shapes.features not in maps[-1][:2]
    return [(shape[0], 1, 1) if shape in maps and not channels_last else shape[-1:] for shape in shapes.layers]
