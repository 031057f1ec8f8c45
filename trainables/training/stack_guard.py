"""Refuses what a loss would silently get wrong in a stack, where it is called once, with one run's trainer.

The stack's runs then go on alone.
"""

from collections.abc import Iterable
from typing import Any, cast

from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...datasets.core.errors import InputError
from ..algorithms import Algorithm, Trainer

SHARED = {"number", "max_steps", "network", "modules", "random", "whole_graph"}
"""What of a trainer is right for every run of a stack."""


class _SharedPart:
    def __init__(self, trainer: Trainer, state: dict[str, Tensor]) -> None:
        self._trainer, self.state = trainer, state

    def __getattr__(self, name: str) -> Any:
        if name not in SHARED:
            raise InputError(f"in a stack, a loss cannot use step.trainer.{name}")
        return getattr(self._trainer, name)


def shared_part(trainer: Trainer, state: dict[str, Tensor]) -> Trainer:
    return cast(Trainer, _SharedPart(trainer, state))


def require_only_options(algorithm: Algorithm) -> None:
    """A private attribute or a cached property may have been computed from one run's value of an option."""
    if kept := {*vars(algorithm), *(algorithm.__pydantic_private__ or ())} - type(algorithm).model_fields.keys():
        raise InputError(f"in a stack whose options differ, an algorithm cannot keep self.{min(kept)}")


class WithoutRequiresGrad(TorchFunctionMode):
    """Under `vmap` it is False for every tensor, so a sum over the trained weights would be empty."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if getattr(function, "__self__", None) is Tensor.requires_grad:
            raise InputError("in a stack, a loss cannot read requires_grad")
        return function(*arguments, **options or {})


def require_unchanged(weights: Iterable[Tensor]) -> None:
    """They are this step's copies, so a change to them would be lost."""
    if any(weight._version for weight in weights):
        raise InputError("in a stack, a loss cannot change a weight in place")
