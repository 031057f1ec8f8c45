from typing import ClassVar

import numpy as np
from pydantic import Field
from torch import nn

from ...datasets.core.errors import InputError
from ...datasets.loading.batches import Batch
from ..models import Network
from ..models.base import require_channels_first
from ..models.context import WithContextChannel
from .base import Algorithm
from .parts import Shapes
from .step import Loss, Step


class ARM(Algorithm):
    """Zhang et al. 2021, adaptive risk minimisation (ARM-CML): a summary of the batch is one more input channel."""

    context_width: int = Field(64, ge=1, le=1024)
    """Channels in the two hidden layers of the network that summarises the batch."""

    needs_mixed_classes: ClassVar[bool] = True

    def adapt_network(self, shapes: Shapes) -> Network:
        if len(shapes.input) != 3:
            raise InputError(
                f"ARM adds a channel to an image, but an example has shape {shapes.input}. "
                "It cannot train on a table, on text, or on a frozen backbone's features"
            )
        require_channels_first(shapes.input)
        width = self.context_width
        context = nn.Sequential(
            *(nn.Conv2d(shapes.input[0], width, 5, padding=2, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.Conv2d(width, width, 5, padding=2, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
            nn.Conv2d(width, 1, 5, padding=2),
        )
        return WithContextChannel(shapes.network, shapes.batch_size, shapes.input, context)

    def transform_batch(self, batch: Batch, random: np.random.Generator) -> Batch:
        size = min(batch.sizes)
        if size < max(batch.sizes):
            # The network tells the environments apart by counting rows, so each gives as many as the smallest.
            positions = np.split(np.arange(len(batch.labels)), np.cumsum(batch.sizes)[:-1])
            rows = batch.tensor(np.concatenate([random.permutation(own)[:size] for own in positions]))
            attributes = None if batch.attributes is None else batch.attributes[rows]
            batch = batch.replace(inputs=batch.inputs[rows], labels=batch.labels[rows], attributes=attributes)
        # All in one pass. Batch norm on each environment alone would hide their differences, but only in training.
        return batch.replace(sizes=[len(batch.labels)])

    def loss(self, step: Step) -> Loss:
        return Loss(step.risks.mean())

    def check(self, batch_size: int, environments: int) -> None:
        if batch_size < 2:
            raise ValueError("it describes an environment by a batch's mean, so it needs batch_size 2 or more")
