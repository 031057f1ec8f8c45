"""Refuses code that would silently train something else than it says: lost state, and gradients that are cut off."""

import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from ...datasets.core.errors import InputError
from ..algorithms import Algorithm
from ..code_tracking.user_code import PREFIX
from ..models import Network

PLAIN = (type(None), bool, int, float, str)
MODULE_ATTRIBUTES = set(vars(nn.Module()))
"""torch's own, which hold the parameters, the buffers and the mode. A checkpoint has those."""


class StateCheck:
    """Refuses state between steps that the loop would not train or checkpoint.

    It compares with the previous call, so most faults show at the second step.
    """

    def __init__(self, algorithm: Algorithm, modules: nn.ModuleDict, parameters: list[nn.Parameter]) -> None:
        self.algorithm, self.name, self.modules, self.parameters = (
            algorithm,
            type(algorithm).__name__,
            modules,
            parameters,
        )
        self.trained = set(map(id, parameters))
        self.other_leaves, self.earlier_leaves = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self.attributes: dict[str, list[tuple[Any, Any]]] = {}

    def check_state(self, state: dict[str, Any]) -> None:
        """Call it at the end of each step."""
        self.earlier_leaves.update(self.other_leaves)
        self._check_attributes()
        if not all(parameter.requires_grad for parameter in self.parameters):
            raise InputError(
                f"{self.name} turns off requires_grad and leaves it so, and a checkpoint would lose that. "
                "Name the parts that learn in each pass instead, with trainer.backward(batch, only=[...])"
            )
        for name, value in state.items():
            if kind := _unsaved_type([name, value]):
                raise InputError(
                    f"{self.name} keeps a value of type {kind} in step.state[{name!r}], which a checkpoint cannot "
                    "hold. Keep tensors, Python's numbers and text, or lists and dicts of them; "
                    "torch.as_tensor converts from NumPy"
                )

    def check_loss(self, loss: Tensor) -> None:
        for leaf in _leaves(loss):
            if id(leaf) in self.trained:
                continue
            if leaf in self.earlier_leaves and torch.equal(self.earlier_leaves[leaf], leaf):
                raise InputError(
                    f"the loss of {self.name} depends on a lasting tensor of shape {tuple(leaf.shape)} that requires "
                    "gradients and would never be trained: only the registered parameters of the network and of "
                    "build_modules are. Make it part of one (layers in a list need nn.ModuleList). "
                    "If it is a constant, call requires_grad_(False) on it, or make it anew in each step"
                )
            self.other_leaves[leaf] = leaf.detach().clone()

    def _check_attributes(self) -> None:
        for name, value in (vars(self.algorithm) | (self.algorithm.__pydantic_private__ or {})).items():
            self._check_unchanged(f"self.{name}", value, "Keep it in step.state, as tensors or numbers")
        for path, module in self.modules.named_modules():
            for name in vars(module).keys() - MODULE_ATTRIBUTES:
                self._check_unchanged(f"its module's {path}.{name}", vars(module)[name], "Use register_buffer for it")

    def _check_unchanged(self, name: str, value: Any, cure: str) -> None:
        now, before = list(_contents(value)), self.attributes.get(name)
        if any(isinstance(part, torch.optim.Optimizer) for part, _ in now):
            raise InputError(
                f"{self.name} keeps an optimizer in {name}, and a checkpoint would lose its state. The trainer "
                "optimises whatever build_modules returns, as optimizer_options says"
            )
        # Filling an empty attribute once is a cache, not state.
        if before and [fingerprint for _, fingerprint in before] != [fingerprint for _, fingerprint in now]:
            raise InputError(f"{self.name} changes {name} from step to step, and a checkpoint would lose that. {cure}")
        self.attributes[name] = now


def unsaved_attributes(network: nn.Module) -> list[object]:
    """A fingerprint of what the network holds besides its state dict."""
    saved = network.state_dict().keys()
    values: list[Any] = [buffer for name, buffer in network.named_buffers() if name not in saved]
    for module in network.modules():
        values += [value for name, value in vars(module).items() if name not in MODULE_ATTRIBUTES]
    return [fingerprint for value in values for _, fingerprint in _contents(value)]


def python_state(algorithm: Algorithm) -> list[object]:
    """A fingerprint of its attributes, and of the variables of its classes and of their files."""
    kinds = [kind for kind in type(algorithm).__mro__ if kind not in Algorithm.__mro__]
    spaces = [vars(algorithm), algorithm.__pydantic_private__ or {}, *map(vars, kinds)]
    spaces += [vars(module) for kind in kinds if (module := sys.modules.get(kind.__module__))]
    values = [value for space in spaces for name, value in space.items() if not name.startswith("__")]
    return [fingerprint for value in values for _, fingerprint in _contents(value)]


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    """Every tensor that a backward pass from `loss` would leave a gradient in."""
    waiting = [torch.autograd.graph.get_gradient_edge(loss).node] if loss.requires_grad else []
    seen = set()
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if (leaf := getattr(node, "variable", None)) is not None:
                yield leaf
            waiting += [earlier for earlier, _ in node.next_functions if earlier is not None]


def _contents(value: Any, depth: int = 5) -> Iterator[tuple[Any, Any]]:
    """Each part of a value, with a fingerprint that changes when it does. Holding the part keeps its id unique."""
    if isinstance(value, nn.Module):
        value = [*value.parameters(), *value.buffers()]
    elif isinstance(value, SimpleNamespace) or (
        type(value).__module__.startswith(PREFIX) and hasattr(value, "__dict__")
    ):
        value = vars(value)
    elif isinstance(value, np.random.Generator | torch.Generator):
        value = value.get_state().numpy() if isinstance(value, torch.Generator) else value.bit_generator.state
    if not depth:
        return
    if isinstance(value, Tensor):
        yield value, (id(value), value._version)
    elif isinstance(value, np.ndarray | np.generic):
        yield value, value.tobytes()
    elif isinstance(value, dict | list | tuple | set | deque):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _contents(part, depth - 1)
    elif value is not None:
        yield value, repr(value) if isinstance(value, PLAIN) else id(value)


def _unsaved_type(value: Any) -> str | None:
    """The first type in it that torch's safe loader refuses."""
    if type(value) in (dict, OrderedDict, list, tuple, set):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return next(filter(None, map(_unsaved_type, parts)), None)
    return None if type(value) in (*PLAIN, Tensor, nn.Parameter, torch.Size) else type(value).__name__


@contextmanager
def guarded(outputs: Sequence[Tensor], network: Network) -> Iterator[Sequence[Tensor]]:
    """The same outputs. Within the block, a gradient that passes through them to the network's weights raises.

    In chunks, the outputs that a loss gets are cut off from the weights, so such a gradient would silently be zero. The
    refusal is the same for any batch size and device, so that a method cannot work in a small test and fail in a study.
    """
    loss_is_done, (logits, *of_body) = Event(), outputs
    # Features do not depend on the head, so `step.head(features)` may be differentiated in the head's weights.
    yield (
        *_Guard.apply(loss_is_done, 1, logits, *network.parameters()),
        *_Guard.apply(loss_is_done, len(of_body), *of_body, *network.body.parameters()),
    )
    loss_is_done.set()


class _Guard(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss_is_done: Event, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.loss_is_done, ctx.weights = loss_is_done, len(tensors) - count
        return tuple(output.view_as(output) for output in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if not ctx.loss_is_done.is_set():
            raise InputError(
                "a loss that differentiates with respect to the network's weights must say so, with "
                "`whole_graph: ClassVar[bool] = True` in its class"
            )
        return None, None, *grads, *[None] * ctx.weights
