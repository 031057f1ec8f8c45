"""Scoring a user's network, which may change itself as it predicts, without touching what is trained."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets.inputs import InputKind
from ..code_tracking.user_code import PREFIX
from ..models import Network
from .process_state import remember_generators, seed_globals

PROBED_EXAMPLES = 4


class _TensorState(NamedTuple):
    data: Tensor
    grad: Tensor | None
    requires_grad: bool


State = list[tuple[Any, Any]]
"""Each tensor, array, generator and container that a network holds, with its content."""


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


def probe_scoring(network: Network, kind: InputKind) -> None:
    """Set `reads_batch` and `draws_in_scoring`, from what the network makes of random inputs on the CPU."""
    inputs = kind.example(2 * PROBED_EXAMPLES)
    # The trial step before a launch has the better message for a network that cannot take its inputs.
    with suppress(Exception):
        if any(map(nn.parameter.is_lazy, [*network.parameters(), *network.buffers()])):
            # Not in isolation, since these weights must stay. They are drawn from the run's seed.
            with torch.no_grad():
                network.eval()(inputs.clone())
        alone = _first_outputs(network, inputs)
        network.draws_in_scoring = not alone.equal(_first_outputs(network, inputs, inputs, seed=1))
        network.reads_batch = reads_batch(network, inputs)


def reads_batch(network: Network, inputs: Tensor) -> bool:
    """Whether some examples' outputs change with the others that come before them and beside them."""
    ours, others = inputs.chunk(2)
    among_others = _first_outputs(network, others, torch.cat([ours[: len(ours) // 2], others[len(ours) // 2 :]]))
    return not among_others.equal(_first_outputs(network, ours, ours))


def _first_outputs(network: Network, *batches: Tensor, seed: int = 0) -> Tensor:
    """Of the first half of the last batch."""
    with Isolation(network, device := batches[0].device).active(), torch.no_grad():
        for batch in batches:
            seed_globals(seed, device)
            outputs = network(batch.clone(memory_format=torch.contiguous_format))
    return torch.cat([output[: len(output) // 2].flatten() for output in outputs]).nan_to_num()


def _state_of(network: nn.Module) -> State:
    state: State = []
    waiting: list[Any] = [network]
    seen = set()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, Tensor):
            if part.is_leaf:
                state.append((part, _TensorState(part.data, part.grad, part.requires_grad)))
        elif isinstance(part, dict | list | set | deque):
            state.append((part, content := dict(part) if isinstance(part, dict) else list(part)))
            waiting += content.values() if isinstance(content, dict) else content
        elif isinstance(part, np.ndarray) and part.flags.writeable:
            state.append((part, part.copy()))
        elif isinstance(part, torch.Generator | np.random.RandomState):
            state.append((part, part.get_state()))
        elif isinstance(part, np.random.Generator):
            state.append((part.bit_generator, part.bit_generator.state))
        elif isinstance(part, random.Random):
            state.append((part, part.getstate()))
        elif isinstance(part, tuple):
            waiting += part
        elif isinstance(part, nn.Module | torch.optim.Optimizer | SimpleNamespace) or type(part).__module__.startswith(
            PREFIX
        ):
            waiting.append(getattr(part, "__dict__", None))
    return state


def _install(state: State) -> None:
    for part, content in state:
        if isinstance(part, Tensor):
            part.data, part.grad, part.requires_grad = content
        elif isinstance(part, np.ndarray):
            part[...] = content
        elif isinstance(part, torch.Generator | np.random.RandomState):
            part.set_state(content)
        elif isinstance(part, np.random.BitGenerator):
            part.state = content
        elif isinstance(part, random.Random):
            part.setstate(content)
        elif part or content:
            part.clear()
            (part.update if isinstance(part, dict | set) else part.extend)(content)
