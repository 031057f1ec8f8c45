"""The optimizer that a run's settings name, its schedule, and restoring its state."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.adam import adam

from ..algorithms import OptimizerOptions
from ..models import Network
from ..settings import Settings

ADAM_OPTIONS = ("lr", "eps", "weight_decay", "decoupled_weight_decay", "amsgrad", "maximize", "fused", "foreach")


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


def fill_missing_momentum(optimizer: Optimizer) -> None:
    """Fused SGD fails if only some parameters have momentum yet. Starting the others from zero changes no number."""
    if isinstance(optimizer, SGD) and optimizer.state:
        for group in optimizer.param_groups:
            for parameter in group["params"] if group["momentum"] else []:
                if parameter.grad is not None and optimizer.state[parameter].get("momentum_buffer") is None:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def step_without_hooks(optimizer: Optimizer) -> None:
    """`optimizer.step()`, whose hooks and profiler marks take longer than Adam's arithmetic on a small model."""
    trained = [[weight for weight in group["params"] if weight.grad is not None] for group in optimizer.param_groups]
    states = [[optimizer.state[weight] for weight in weights] for weights in trained]
    # The optimizer itself makes a parameter's first moments.
    if not (isinstance(optimizer, Adam) and all(map(all, states))):
        optimizer.step()
        return
    for group, weights, own in zip(optimizer.param_groups, trained, states, strict=True):
        means, squares, steps = ([state[name] for state in own] for name in ("exp_avg", "exp_avg_sq", "step"))
        options = {name: group[name] for name in ADAM_OPTIONS} | {
            "beta1": group["betas"][0],
            "beta2": group["betas"][1],
        }
        with torch.no_grad():
            adam(weights, [weight.grad for weight in weights], means, squares, [], steps, **options)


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
