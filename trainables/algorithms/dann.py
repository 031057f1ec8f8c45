from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ...datasets.loading.batches import Batch
from .aligning import Aligning
from .parts import OptimizerOptions, Shapes, reversed_gradient
from .step import Loss, Step, Trainer


class DANN(Aligning):
    """Ganin et al. 2016: a discriminator tells the environment from the features, which learn to defeat it."""

    penalty_weight: float = Field(1, ge=0)
    """The network minimises its risk minus this times the discriminator's loss."""
    gradient_penalty: float = Field(0, ge=0)
    """The weight, in the discriminator's loss, of that loss's squared gradient in the features."""
    beta1: float = Field(0.5, ge=0, lt=1)
    """Adam's betas are this and 0.9, for both networks, in place of the run's `betas`."""
    discriminator_steps: int = Field(1, ge=0)
    """Steps that train only the discriminator, for each that trains the network. With 0, every step trains both."""
    discriminator_width: int = Field(256, ge=1, le=16384)
    """Units in each of its hidden layers."""
    discriminator_depth: int = Field(3, ge=1, le=64)
    """Its linear layers, the last one included."""
    discriminator_dropout: float = Field(0, ge=0, lt=1)
    """The share of its hidden units that are dropped."""
    discriminator_lr_factor: float = Field(1, gt=0)
    """Its learning rate, as a multiple of the run's."""
    discriminator_weight_decay: float = Field(0, ge=0)
    """Its weight decay. The run's applies only to the network."""

    needs_learned_features: ClassVar[bool] = True
    needs_mixed_classes: ClassVar[bool] = True

    search_space: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"loguniform": [0.01, 100]},
        "gradient_penalty": {"loguniform": [0.01, 10]},
        "beta1": {"choice": [0, 0.5]},
        "discriminator_steps": {"lograndint": [1, 8]},
        "discriminator_width": {"lograndint": [64, 1024]},
        "discriminator_depth": {"choice": [3, 4, 5]},
        "discriminator_dropout": {"choice": [0, 0.1, 0.5]},
        "discriminator_lr_factor": {"loguniform": [0.1, 10]},
        "discriminator_weight_decay": {"loguniform": [1e-6, 0.01]},
    }

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        layers, width = nn.Sequential(), shapes.features
        for _ in range(self.discriminator_depth - 1):
            layers.extend(
                [nn.Linear(width, self.discriminator_width), nn.Dropout(self.discriminator_dropout), nn.ReLU()]
            )
            width = self.discriminator_width
        return {"discriminator": layers.append(nn.Linear(width, self.aligned_count(shapes.environments)))}

    def optimizer_options(self) -> dict[str, OptimizerOptions]:
        betas = (self.beta1, 0.9)
        own = OptimizerOptions(self.discriminator_lr_factor, self.discriminator_weight_decay, betas)
        return {"network": OptimizerOptions(betas=betas), "discriminator": own}

    def train_step(self, trainer: Trainer, batch: Batch) -> None:
        turns = self.discriminator_steps
        player = trainer.network if trainer.number % (turns + 1) == turns else trainer.modules
        trainer.backward(batch, only=[player] if turns else None)
        trainer.optimizer_step()

    def loss(self, step: Step) -> Loss:
        features = reversed_gradient(torch.cat(self.aligned_features(step)), self.penalty_weight)
        inputs = self.discriminator_inputs(step, features).requires_grad_()
        sources = torch.cat([torch.full_like(env.labels, env.number) for env in step.environments])
        if self.unlabelled:
            sources = torch.cat([sources, sources.new_full([len(step.unlabelled.features)], step.batch.environments)])
        losses = cross_entropy(step.modules["discriminator"](inputs), sources, reduction="none")
        total = self.average(step, losses)
        if self.gradient_penalty:
            [slopes] = torch.autograd.grad(losses.sum(), inputs, create_graph=True)
            total = total + self.gradient_penalty * slopes.square().sum(dim=1).mean()
        # It adds its gradient but not its value, so that the curve `risk` stays the classifier's.
        return Loss(step.risks.mean() + (total - total.detach()), logs={"discriminator_loss": total})

    def discriminator_inputs(self, step: Step, features: Tensor) -> Tensor:
        return features

    def average(self, step: Step, losses: Tensor) -> Tensor:
        """The discriminator's loss, from each example's."""
        return losses.mean()
