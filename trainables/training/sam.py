"""Sharpness-aware minimisation (Foret et al. 2021), around any algorithm's loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..algorithms import Trainer
from ..backend.seeding import remember_generators


def sharpness_aware(one_pass: Callable[[bool], None], trainer: Trainer, radius: float) -> None:
    """Leave the gradient of the same loss at the network's weights moved `radius` along the first pass's gradient.

    Both passes start from the same state and draw the same random numbers. Only the first leaves its state, such as
    batch norm's statistics, behind.
    """
    state_before = _copied(trainer.state)
    rewind = remember_generators(trainer.parameters[0].device, trainer.random)
    one_pass(True)
    grads = {weight: weight.grad for weight in trainer.network.parameters() if weight.grad is not None}
    if not grads:
        return
    state_after = dict(trainer.state)
    # A module's fixed weights may follow the network's by hand, as a teacher's do.
    fixed = [weight for weight in trainer.modules.parameters() if not weight.requires_grad]
    lasting = [*grads, *fixed, *trainer.network.buffers(), *trainer.modules.buffers()]
    kept = [(tensor, tensor.detach().clone()) for tensor in lasting]
    scale = radius / (torch.nn.utils.get_total_norm(list(grads.values())) + 1e-12)
    for weight, grad in grads.items():
        weight.detach().add_(grad * scale)
    _replace(trainer.state, state_before)
    rewind()
    one_pass(False)
    _replace(trainer.state, state_after)
    for tensor, value in kept:
        tensor.detach().copy_(value)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return type(value)((key, _copied(part)) for key, part in value.items())
    if isinstance(value, list | tuple | set):
        return type(value)(map(_copied, value))
    return value.detach().clone().requires_grad_(value.requires_grad) if isinstance(value, Tensor) else value


def _replace(state: dict[str, Any], content: dict[str, Any]) -> None:
    state.clear()
    state.update(content)
