"""A graph repeats the operations of a function, with the same constants and into the same memory, without its Python.

On a GPU it is a CUDA graph. Elsewhere a recording does the same, no faster, so that a CPU can test what is replayed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_)
TO_THE_HOST = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.cpu)
READS_A_VALUE = "it reads a tensor's value in Python, or makes a tensor whose shape depends on one"


class NotReplayable(Exception):
    """A graph of the function could compute something else than the function. The message says what that does."""


def capture(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Returns what replays it. The tensors that it leaves hold no meaningful values until then."""
    if device.type == "cuda":
        # Compiled code is captured, but the compiler itself must not run here.
        with torch.compiler.set_stance("eager_on_recompile"), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            function()
        return graph.replay
    with torch.compiler.set_stance("force_eager"), _Recording() as recording:
        function()
    replay: Callable[[], None] = recording.replay
    return replay


@contextmanager
def only_what_a_graph_holds(device: torch.device) -> Iterator[None]:
    """Raise NotReplayable at any other operation. Within a capture, it would leave CUDA in a broken state."""
    with torch.compiler.set_stance("force_eager"), _OnTheDevice(device), _NothingToTheHost():
        yield


class _OnTheDevice(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if _waits_for_values(function, arguments):
            raise NotReplayable(READS_A_VALUE)
        result = function(*arguments, **options or {})
        # Python's numbers may arrive as scalars on the host.
        used = [each for each in _tensors([arguments, options]) if each.ndim] + _tensors(result)
        if function is aten.lift_fresh.default or any(each.device.type != self._device.type for each in used):
            raise NotReplayable("it makes a tensor on the host, or from Python's or NumPy's numbers")
        return result


def _waits_for_values(function: Any, arguments: Any) -> bool:
    if function.overloadpacket in INDEXING:
        return any(index.dtype == torch.bool for index in _tensors(arguments[1]))
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(function.tags)


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class _NothingToTheHost(TorchFunctionMode):
    """On a CPU these reach no operator."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function in TO_THE_HOST:
            raise NotReplayable(READS_A_VALUE)
        return function(*arguments, **options or {})


class _Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **options or {})
        if not (function.is_view or torch.Tag.inplace_view in function.tags):
            self._calls.append((function, arguments, options or {}, result))
        return result

    def replay(self) -> None:
        with torch.no_grad():
            for function, arguments, options, result in self._calls:
                for kept, new in zip(tree_leaves(result), tree_leaves(function(*arguments, **options)), strict=True):
                    if kept is not None and new is not None and kept.data_ptr() != new.data_ptr():
                        kept.copy_(new.view_as(kept))
