from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from .aligning import Aligning
from .parts import Shapes
from .penalized import WEIGHT_OPTIONS, Penalized
from .step import Step

KERNEL_SCALES = (1e-3, 1e-2, 0.1, 1, 10, 100, 1000)
MAX_EXAMPLES = 4096
"""In one step, over all environments. Their kernel matrices then take about 1 GB."""


class MMD(Aligning, Penalized):
    """Li et al. 2018, in DomainBed's form: penalise the maximum mean discrepancy between environments' features."""

    needs_learned_features: ClassVar[bool] = True
    needs_mixed_classes: ClassVar[bool] = True

    can_replay: ClassVar[bool] = True
    late_options = Penalized.late_options
    stack_options: ClassVar[set[str] | None] = WEIGHT_OPTIONS
    search_space: ClassVar[dict[str, Any]] = {"penalty_weight": {"loguniform": [0.1, 10]}}

    def penalty(self, step: Step) -> Tensor:
        features = self.aligned_features(step)
        sizes = list(map(len, features))
        _require_room(sum(sizes), len(sizes))
        kernel = _kernel(torch.cat(features))
        by_row = torch.stack([rows.mean(dim=0) for rows in kernel.split(sizes)])
        means = torch.stack([columns.mean(dim=1) for columns in by_row.split(sizes, dim=1)])
        within = means.diagonal()
        # Each pair of environments is here twice, and each environment with itself adds 0.
        return (within[:, None] + within - 2 * means).sum() / (len(sizes) * (len(sizes) - 1))

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        # Refused here, before any run starts, since `check` first gets a full batch as the largest size there is.
        environments = self.aligned_count(shapes.environments)
        _require_room(shapes.batch_size * environments, environments)
        return {}


def _require_room(examples: int, environments: int) -> None:
    if examples > MAX_EXAMPLES:
        raise InputError(f"MMD compares every two examples, so use batch_size {MAX_EXAMPLES // environments} or less")


def _kernel(features: Tensor) -> Tensor:
    """The sum of exp(−scale ‖a − b‖²) over the scales, for every two rows."""
    # The narrowest kernel multiplies a rounding error by 1000. Centring keeps that error small, and norms that come
    # from the same product put each row at exactly 0 from itself.
    centred = features - features.detach().mean(dim=0)
    products = centred @ centred.T
    norms = products.diagonal()
    distances = (norms[:, None] + norms - 2 * products).clamp_min(0)
    return sum((torch.exp(-scale * distances) for scale in KERNEL_SCALES), torch.zeros_like(distances))
