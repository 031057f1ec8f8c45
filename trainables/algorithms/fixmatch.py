import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ...datasets.loading.batches import Batch
from .parts import Shapes
from .pseudo_label import PseudoLabel
from .step import Step

OPERATIONS = 2


class FixMatch(PseudoLabel):
    """Sohn et al. 2020: the class predicted for a target image is the label of a strongly augmented copy."""

    ramp_share: float = Field(0, ge=0, le=1)
    """The weight rises in a line from 0 over this share of `max_steps`."""
    magnitude: int = Field(9, ge=0, le=30)
    """Of RandAugment's operations."""

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        if not shapes.kind.can_augment:
            raise InputError(
                "FixMatch augments the pixels of grey or RGB images. It cannot train on a table, on text, or on a "
                "frozen backbone's features, but PseudoLabel can"
            )
        return {}

    def transform_batch(self, batch: Batch, random: np.random.Generator) -> Batch:
        # Imported late, since it takes a second.
        from torchvision.transforms.v2 import RandAugment

        assert batch.unlabelled
        augment = RandAugment(OPERATIONS, self.magnitude)
        # One at a time, or all images would get the same operations.
        strong = torch.stack([augment(image) for image in batch.unlabelled.inputs])
        views = [strong.contiguous(memory_format=torch.channels_last)]
        return batch.replace(unlabelled=batch.unlabelled.replace(views=views))

    def taught_logits(self, step: Step) -> Tensor:
        return step.unlabelled.views[0].logits
