from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from .dann import DANN
from .parts import OptimizerOptions, Shapes
from .step import Step


class CDANN(DANN):
    """Li et al. 2018, in DomainBed's form: DANN whose discriminator knows the class, and counts all classes alike."""

    needs_mixed_classes: ClassVar[bool] = False

    @model_validator(mode="after")
    def _needs_labels(self) -> Self:
        if self.unlabelled:
            raise ValueError("CDANN needs each example's label, so it cannot take `unlabelled`. CDAN uses predictions")
        return self

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        return super().build_modules(shapes) | {"class_embedding": nn.Embedding(shapes.classes, shapes.features)}

    def optimizer_options(self) -> dict[str, OptimizerOptions]:
        options = super().optimizer_options()
        return options | {"class_embedding": options["discriminator"]}

    def discriminator_inputs(self, step: Step, features: Tensor) -> Tensor:
        embedded: Tensor = step.modules["class_embedding"](step.labels)
        return features + embedded

    def average(self, step: Step, losses: Tensor) -> Tensor:
        classes = step.logits.shape[1]
        # Not bincount, which would wait for the device.
        counts = (step.labels[:, None] == torch.arange(classes, device=losses.device)).sum(dim=0)
        return (losses / counts[step.labels]).sum() / classes
