"""Scoring a user's network, which may change itself as it predicts, without touching what is trained."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..code_tracking.user_code import PREFIX
from ..models import Network
from .seeding import remember_generators, seed_globals

PROBED_EXAMPLES = 4


class _TensorState(NamedTuple):
    data: Tensor
    grad: Tensor | None
    requires_grad: bool


State = list[tuple[Any, Any]]
"""Each tensor and container that a network holds, with its content."""


class Isolation:
    """A second state of a network, which starts as a copy of the first in evaluation mode, with generators of its own.

    The objects stay the same and only their contents are exchanged. A deep copy would leave hooks and closures
    pointing at the original.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network, self._device = network, device
        self._state = [
            (part, content._replace(data=content.data.clone(), grad=None) if isinstance(part, Tensor) else content)
            for part, content in _state_of(network)
        ]
        # Dropout that stays on then draws the same numbers, whatever ran before.
        self._set_generators: Callable[[], None] = partial(seed_globals, 0, device)
        with self.active():
            network.eval()

    @contextmanager
    def active(self) -> Iterator[None]:
        original, rewind = _state_of(self._network), remember_generators(self._device)
        _install(self._state)
        self._set_generators()
        try:
            yield
        finally:
            self._state, self._set_generators = _state_of(self._network), remember_generators(self._device)
            _install(original)
            rewind()


def probe_scoring(network: Network, shape: tuple[int, ...]) -> None:
    """Set `reads_batch` and `draws_in_scoring`, from what the network makes of random inputs on the CPU."""
    cpu, random = torch.device("cpu"), torch.Generator().manual_seed(0)
    inputs, others = torch.rand(2, PROBED_EXAMPLES, *shape, generator=random)

    def first_outputs(*batches: Tensor, seed: int = 0) -> Tensor:
        """Of the last batch's first example."""
        with Isolation(network, cpu).active(), torch.no_grad():
            for batch in batches:
                seed_globals(seed, cpu)
                outputs = network(batch.clone())
        return torch.cat([output[0].flatten() for output in outputs]).nan_to_num()

    # The trial step before a launch has the better message for a network that cannot take its inputs.
    with suppress(Exception):
        alone = first_outputs(inputs)
        network.draws_in_scoring = not alone.equal(first_outputs(inputs, seed=1))
        network.reads_batch = not alone.equal(first_outputs(others, torch.cat([inputs[:1], others[1:]])))


def _state_of(network: nn.Module) -> State:
    state: State = []
    waiting: list[Any] = [network]
    seen = set()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, Tensor):
            if part.is_leaf and not nn.parameter.is_lazy(part):
                state.append((part, _TensorState(part.data, part.grad, part.requires_grad)))
        elif isinstance(part, dict | list | set | deque):
            state.append((part, content := dict(part) if isinstance(part, dict) else list(part)))
            waiting += content.values() if isinstance(content, dict) else content
        elif isinstance(part, tuple):
            waiting += part
        elif isinstance(part, nn.Module | torch.optim.Optimizer) or type(part).__module__.startswith(PREFIX):
            waiting.append(getattr(part, "__dict__", None))
    return state


def _install(state: State) -> None:
    for part, content in state:
        if isinstance(part, Tensor):
            part.data, part.grad, part.requires_grad = content
        elif part or content:
            part.clear()
            (part.update if isinstance(part, dict | set) else part.extend)(content)
