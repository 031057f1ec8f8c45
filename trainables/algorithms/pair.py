from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from ...datasets.loading.batches import Batch
from .base import Algorithm, require_environments
from .irm import IRMv1
from .step import Loss, Step, Trainer

IRM = IRMv1.model_validate({"estimator": "squared"})


class PAIR(Algorithm):
    """Chen et al. 2023: at each step, a linear program weights the risk, IRMv1's penalty and V-REx's."""

    preference: list[Annotated[float, Field(ge=1e-30, le=1e30)]] = Field(
        [1e-12, 0.01, 0.99], min_length=3, max_length=3
    )
    """For the risk, IRMv1's penalty and V-REx's. Training seeks losses in inverse proportion to these."""
    warmup_steps: int = Field(500, ge=0)
    """How many steps at the start are ERM's."""
    tolerance: float = Field(1e-4, ge=0)
    """The divergence from the preferred proportions below which a step lowers all three losses."""
    gradients_of: Literal["network", "head"] = "network"
    """Whose gradients choose the weights. `head` saves three backward passes. The whole network trains either way."""
    sgd_lr: float | None = Field(None, gt=0)
    """If set, SGD takes over after the warm-up, at this rate, with momentum 0.9 and no `weight_decay`."""

    search_space: ClassVar[dict[str, Any]] = {"warmup_steps": {"lograndint": [1, 10000]}}

    @property
    def whole_graph(self) -> bool:  # type: ignore[override]
        return self.gradients_of == "network"

    def loss(self, step: Step) -> Loss:
        losses = _losses(step)
        logs: dict[str, Tensor | float] = dict(zip(("mean_risk", "irm_penalty", "vrex_penalty"), losses, strict=True))
        if step.number <= self.warmup_steps:
            return Loss(losses[0], logs=logs)
        stacked, preference = torch.stack(losses), step.batch.tensor(self.preference).double()
        weights = objective_weights(stacked.detach().double(), self._gram(step), preference, self.tolerance).float()
        logs |= zip(("risk_weight", "irm_weight", "vrex_weight"), weights, strict=True)
        return Loss(weights @ stacked, logs=logs)

    def _gram(self, step: Step) -> Tensor:
        part = step.network if self.whole_graph else step.trainer.network.head
        if not self.whole_graph:
            # The logits may come from chunks, with no graph back to the head.
            step = replace(
                step, environments=[replace(env, logits=step.head(env.features)) for env in step.environments]
            )
        trained = [parameter for parameter in part.parameters() if parameter.requires_grad]
        grads = [
            torch.autograd.grad(loss, trained, retain_graph=True, materialize_grads=True) for loss in _losses(step)
        ]
        blocks = (torch.stack(three).reshape(3, -1).double() for three in zip(*grads, strict=True))
        return torch.stack([block @ block.T for block in blocks]).sum(dim=0)

    def train_step(self, trainer: Trainer, batch: Batch) -> None:
        trainer.backward(batch)
        if self.sgd_lr is None or trainer.number <= self.warmup_steps:
            trainer.optimizer_step()
            return
        # The run's optimizer is called only because it clips the gradients. Its update is overwritten.
        weights = trainer.weights()
        trainer.optimizer_step()
        velocities = trainer.state.setdefault("velocities", [torch.zeros_like(weight) for weight in weights])
        for weight, velocity, grad, lr in zip(
            weights, velocities, trainer.gradients(), trainer.learning_rates(), strict=True
        ):
            weight.sub_(velocity.mul_(0.9).add_(grad), alpha=lr)
        trainer.set_weights(weights)

    def lr_at(self, step: int, lr: float) -> float:
        return self.sgd_lr if self.sgd_lr and step > self.warmup_steps else lr

    def late_options(self, max_steps: int) -> dict[str, int]:
        return dict.fromkeys(["preference", "warmup_steps", "tolerance", "sgd_lr"], self.warmup_steps)

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(environments)


def _losses(step: Step) -> list[Tensor]:
    return [step.risks.mean(), IRM.penalty(step), step.risks.var()]


def objective_weights(losses: Tensor, gram: Tensor, preference: Tensor, tolerance: float) -> Tensor:
    """Three weights that add up to 1. `gram` holds the inner products of the losses' gradients. All are float64.

    This is the linear program of Mahapatra and Rajan 2020's exact Pareto optimal search.
    The weights' step evens out preference × losses. Once that is even to within `tolerance`, it lowers them all.
    """
    preference = preference / preference.sum()
    weighted = (preference * losses).clamp(min=1e-200)
    shares = weighted / weighted.sum()
    imbalance = shares @ (3 * shares).log()
    gains = gram @ (preference * ((3 * shares).log() - imbalance))
    # Each constraint is a row with row · weights ≥ 0. As the weights add up to 1, a bound is subtracted from its row.
    # To balance: the worst loss may not rise, one with a gain may, and any other only by as much as its gain says.
    worst = (weighted == weighted.max())[:, None]
    balance = torch.where(worst, gram, (gram - gains[:, None]) * (gains <= 0)[:, None])
    balance = torch.cat([balance, torch.zeros_like(gains)[None]])
    # To descend: no loss may rise, and nor may the imbalance, if that can be helped.
    descent = torch.cat([gram, (gains - gains.max().clamp(max=0))[None]])
    uneven = imbalance > tolerance
    objective, constraints = torch.where(uneven, gains, gram.sum(dim=0)), torch.where(uneven, balance, descent)
    return best_vertex(objective, constraints, fallback=preference)


def best_vertex(objective: Tensor, constraints: Tensor, fallback: Tensor) -> Tensor:
    """Maximise objective · w over the three-way weights w with constraints @ w ≥ 0. `fallback` if there are none.

    The maximum lies where two constraints meet. Trying every such point needs no value on the host, as a solver would.
    """
    rows = torch.cat([torch.eye(3, dtype=objective.dtype, device=objective.device), constraints])
    points = torch.linalg.cross(rows[:, None], rows[None]).flatten(end_dim=1)
    points = points / points.sum(dim=1, keepdim=True)
    # Rounding is judged against each sum's own terms, since the gradients' sizes are many powers of ten apart.
    satisfied = points @ rows.T >= -1e-9 * (points.abs() @ rows.abs().T)
    feasible = satisfied.all(dim=1) & points.isfinite().all(dim=1)
    best = torch.where(feasible, points @ objective, -torch.inf).argmax(dim=0, keepdim=True)
    return torch.where(feasible.any(), points[best][0], fallback)
