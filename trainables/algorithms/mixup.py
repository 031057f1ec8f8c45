from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from ...datasets.loading.batches import Batch
from .base import Algorithm
from .step import Loss, Step


class Mixup(Algorithm):
    """Zhang et al. 2018, across environments as in DomainBed: train on blends of two examples and of their labels."""

    alpha: float = Field(0.2, gt=0)
    """An example's share of a blend is drawn from Beta(alpha, alpha). Near 0, hardly anything is blended."""

    stack_options: ClassVar[set[str] | None] = set()
    search_space: ClassVar[dict[str, Any]] = {"alpha": {"loguniform": [0.1, 10]}}

    def transform_batch(self, batch: Batch, random: np.random.Generator) -> Batch:
        if not batch.inputs.is_floating_point():
            return batch
        inputs, targets = self._blended(batch.inputs, batch, random)
        return batch.replace(inputs=inputs, targets=targets)

    def loss(self, step: Step) -> Loss:
        if step.batch.inputs.is_floating_point():
            return Loss(step.risks.mean())
        # Token ids cannot be blended, so the texts' features are (Guo et al. 2019).
        features, targets = self._blended(step.features, step.batch, step.random)
        losses = cross_entropy(step.head(features), targets, reduction="none")
        return Loss(torch.stack([own.mean() for own in losses.split(step.batch.sizes)]).mean())

    def _blended(self, values: Tensor, batch: Batch, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """`values` has a row for each example. The second result is the blended labels."""
        ends = np.cumsum(batch.sizes)
        # Shuffled, or a full batch would blend the same two examples at every step.
        rows = [end - size + random.permutation(size) for end, size in zip(ends, batch.sizes, strict=True)]
        ring = random.permutation(len(rows))
        partners, shares = np.empty(ends[-1], np.int64), np.empty(ends[-1])
        for own, other in zip(ring, np.roll(ring, -1), strict=True):
            # A smaller environment's rows are repeated, so that none of a larger one's is left out.
            partners[rows[own]] = np.resize(rows[other], len(rows[own]))
            shares[rows[own]] = random.beta(self.alpha, self.alpha)
        partner, share = batch.tensor(partners), batch.tensor(shares)
        targets = one_hot(batch.labels, batch.classes).float()
        blend = values[partner].lerp_(values, share.view(-1, *[1] * (values.ndim - 1)))
        return blend, targets[partner].lerp_(targets, share[:, None])

    def check(self, batch_size: int, environments: int) -> None:
        if environments < 2:
            raise ValueError("it blends examples of different training environments, so it needs two or more")
