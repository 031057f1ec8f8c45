from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from torch.nn.functional import one_hot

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
        return batch.replace(
            inputs=batch.inputs[partner].lerp_(batch.inputs, share.view(-1, *[1] * (batch.inputs.ndim - 1))),
            targets=targets[partner].lerp_(targets, share[:, None]),
        )

    def loss(self, step: Step) -> Loss:
        return Loss(step.risks.mean())

    def check(self, batch_size: int, environments: int) -> None:
        if environments < 2:
            raise ValueError("it blends examples of different training environments, so it needs two or more")
