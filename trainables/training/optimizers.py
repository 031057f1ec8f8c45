"""The optimizer that a run's settings name, its schedule, and restoring its state."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ..algorithms import OptimizerOptions
from ..models import Network
from ..settings import Settings

ADAM_OPTIONS = ("eps", "weight_decay", "decoupled_weight_decay", "amsgrad", "maximize", "fused", "foreach")
SGD_OPTIONS = ("weight_decay", "momentum", "dampening", "nesterov", "maximize", "fused", "foreach")
ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


def make_optimizer(
    network: Network,
    modules: nn.ModuleDict,
    options: dict[str, OptimizerOptions],
    settings: Settings,
    device: torch.device,
) -> tuple[Optimizer, list[float]]:
    """Also returns what each group multiplies the learning rate by.

    One optimizer serves all modules. It keeps its state by parameter and skips those without a gradient, so it acts
    as separate optimizers would.
    """
    groups: list[dict[str, Any]] = []
    factors: list[float] = []
    grouped: set[nn.Parameter] = set()

    def add_group(name: str, parameters: Iterable[nn.Parameter], factor: float = 1) -> None:
        own = options.get(name, OptimizerOptions())
        if trained := [parameter for parameter in parameters if parameter.requires_grad and parameter not in grouped]:
            grouped.update(trained)
            changes = {"weight_decay": own.weight_decay, "betas": None if settings.optimizer == "sgd" else own.betas}
            groups.append({"params": trained} | {key: value for key, value in changes.items() if value is not None})
            factors.append(factor * own.lr_factor)

    if settings.backbone_lr_factor != 1:
        add_group("network", network.body.parameters(), settings.backbone_lr_factor)
    add_group("network", network.parameters())
    for name, module in modules.items():
        add_group(name, module.parameters())

    shared: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": device.type in ("cpu", "cuda")}
    if settings.optimizer == "sgd":
        return SGD(groups, settings.lr, momentum=settings.momentum, **shared), factors
    kind = AdamW if settings.optimizer == "adamw" else Adam
    return kind(groups, settings.lr, betas=(settings.betas[0], settings.betas[1]), **shared), factors


def match_gradient_layouts(parameters: Iterable[nn.Parameter]) -> None:
    """The fused optimizers pair elements by position in memory. A gradient that was set by hand may lie otherwise."""
    for parameter in parameters:
        if (gradient := parameter.grad) is not None and gradient.stride() != parameter.stride():
            parameter.grad = torch.empty_like(parameter).copy_(gradient.detach())


def start_moments(optimizer: Optimizer) -> None:
    """Give zeros to each parameter that has its first gradient.

    The optimizer would do so itself, but a graph would then repeat it, and fused SGD fails if only some are missing.
    """
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is None or optimizer.state.get(weight):
                continue
            if isinstance(optimizer, Adam):
                step = torch.zeros((), dtype=torch.float32, device=weight.device if group["fused"] else "cpu")
                optimizer.state[weight] = {"step": step} | {name: torch.zeros_like(weight) for name in ADAM_MOMENTS}
            elif group["momentum"]:
                optimizer.state[weight] = {"momentum_buffer": torch.zeros_like(weight)}


def moments_of(optimizer: Optimizer) -> list[Tensor]:
    return [value for state in optimizer.state.values() for value in state.values()]


def forget_moments(optimizer: Optimizer) -> None:
    """In place, since a graph may hold them."""
    for value in moments_of(optimizer):
        value.zero_()


@torch.no_grad()
def step_without_hooks(optimizer: Optimizer, rates: Sequence[Tensor] | None = None) -> None:
    """`optimizer.step()`, whose hooks and profiler marks take longer than Adam's arithmetic on a small model.

    It follows `start_moments`. `rates` replace the groups' own, and are read whenever a graph of this step is replayed.
    """
    for number, group in enumerate(optimizer.param_groups):
        weights = [weight for weight in group["params"] if weight.grad is not None]
        gradients, lr = [weight.grad for weight in weights], rates[number] if rates else group["lr"]
        if isinstance(optimizer, Adam):
            states = [optimizer.state[weight] for weight in weights]
            means, squares, steps = ([state[name] for state in states] for name in (*ADAM_MOMENTS, "step"))
            (beta1, beta2), options = group["betas"], {name: group[name] for name in ADAM_OPTIONS}
            adam(weights, gradients, means, squares, [], steps, lr=lr, beta1=beta1, beta2=beta2, **options)
        else:
            momenta = [optimizer.state[weight]["momentum_buffer"] if group["momentum"] else None for weight in weights]
            sgd(weights, gradients, momenta, lr=lr, **{name: group[name] for name in SGD_OPTIONS})


def schedule_factor(settings: Settings, step: int) -> float:
    """What the learning rate is multiplied by at this step, counted from 1. It has no state to checkpoint."""
    schedule = settings.lr_schedule
    drops = schedule.factor ** sum(step > drop for drop in schedule.steps)
    if step <= schedule.warmup_steps:
        return drops * step / schedule.warmup_steps
    if schedule.use in ("constant", "step"):
        return drops
    progress = (step - 1 - schedule.warmup_steps) / (settings.max_steps - schedule.warmup_steps)
    remaining = (1 + math.cos(math.pi * progress)) / 2 if schedule.use == "cosine" else 1 - progress
    return schedule.final_factor + (1 - schedule.final_factor) * remaining


def load_moments(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """Restore from a `state_dict()`. The options stay as they are: it may come from another kind of device."""
    moments = {
        parameter: {name: value.cpu() for name, value in state.items()} for parameter, state in saved["state"].items()
    }
    optimizer.load_state_dict({"state": moments, "param_groups": optimizer.state_dict()["param_groups"]})
    # The fused optimizers pair elements by position in memory, and the other device may have had another layout.
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if value.shape == parameter.shape and value.stride() != parameter.stride():
                state[name] = torch.empty_like(parameter).copy_(value)
