"""Forward and backward passes, in chunks where the model allows it.

Each chunk runs on one thread and the chunks' gradients are added in order, so results do not depend
on how many cores a trial has. The loss always sees the whole batch, so it need not be a sum over examples.
"""

import copy
import ctypes
import math
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets.base import Examples
from ...datasets.loading.batches import scoring_batch
from ...datasets.loading.feed import Feed
from ..models import Network
from ..models.base import recording_layers
from . import winograd
from .body import Form, body_dtypes, run_as
from .chunks import only_body_in_chunks
from .devices import NO_GPU_OPTIONS, GpuOptions, allow_tf32_for, scoring_precision, usable_bytes
from .isolation import Isolation

Outputs = list[Tensor]
"""Logits, features, and then any intermediate layers."""
ModuleT = TypeVar("ModuleT", bound=nn.Module)
MAX_EVALUATION_VALUES = 2**22
"""The most input values in an evaluation batch, which bounds its memory whatever the images' size."""
MAX_EVALUATION_VALUES_ON_GPU = 2**25
GPU_BYTES_PER_VALUE = 2**11
"""A GPU takes a larger batch where the run has this much memory for each of its input values."""
MAX_BATCHES_PER_WAIT = 4
SCORED_ROWS_AHEAD = 128
FLOAT16_TOLERANCE = 0.02
"""Of the norm of the first batch's logits. With a wider gap to float32's, the rest is scored in float32."""


def fastest_layout(network: nn.Module, device: torch.device) -> torch.memory_format:
    """Of images in memory. On a GPU, torch's group norm takes only channels first, and would copy at every layer."""
    has_group_norm = any(isinstance(layer, nn.GroupNorm) for layer in network.modules())
    return torch.contiguous_format if device.type != "cpu" and has_group_norm else torch.channels_last


def laid_out(network: ModuleT, layout: torch.memory_format) -> ModuleT:
    """In place. `Module.to` would also try it on the five-dimensional weights of a Conv3d, and fail."""
    return network._apply(lambda tensor: tensor.to(memory_format=layout) if tensor.ndim == 4 else tensor)


class Engine:
    """A network on a device. Make one with `running`."""

    def __init__(
        self,
        network: Network,
        device: torch.device,
        precision: str,
        chunk: int | None,
        threads: int,
        gpu_options: GpuOptions,
    ) -> None:
        self.layout = fastest_layout(network, device)
        self.network = laid_out(network.to(device), self.layout)
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.device, self.precision = device, precision
        self.feed = Feed(device, gpu_options.resident_bytes(device))
        self.gpu_options = gpu_options
        self.training_dtype, self.scoring_dtype = body_dtypes(network.body, device, precision)
        self._trusts_float16 = False
        self._evaluation_values = _evaluation_values(device)
        self.chunk = chunk if device.type == "cpu" else None
        if self.chunk and not self.training_dtype:
            winograd.use_where_faster(network)
        self.workers = threads if self.chunk else 1
        self.pool = ThreadPoolExecutor(self.workers, initializer=torch.set_num_threads, initargs=(1,))

    @property
    def rounds_to_tf32(self) -> bool:
        return self.device.type == "cuda" and self.precision != "strict_float32"

    def adopt(self, modules: nn.Module) -> None:
        """Put an algorithm's own modules on the device. A copy of the network gets the same fast layers."""
        laid_out(modules.to(self.device), self.layout)
        for module in modules.modules():
            if isinstance(module, Network) and self.chunk and not self.training_dtype:
                winograd.use_where_faster(module)

    def with_copy_of_network(self) -> Self:
        """For scoring other weights. It shares the threads and any data on the device, and trains in float32."""
        engine = copy.copy(self)
        engine.network, engine.parameters = copy.deepcopy((self.network, self.parameters))
        engine.training_dtype = None
        return engine

    def backward(
        self,
        inputs: Tensor,
        objective: Callable[..., Tensor],
        sizes: Sequence[int] = (),
        layers: bool = False,
        form: Form = Form.PLAIN,
    ) -> None:
        """Leave in each parameter the gradient of `objective(logits, features, *intermediate_layers)`.

        `sizes` are the environments' numbers of rows. Parameters that require no gradient get none.
        """
        self.network.train()
        self.network.zero_grad()
        # Chunks carry the gradient back to the weights only, and not to the inputs or whatever made them.
        if self.chunk is None or len(inputs) <= self.chunk or inputs.requires_grad:
            loss = objective(*self.whole_batch(self.network, inputs, sizes, layers, form))
            # Another pass may use the same inputs, and so the graph that made them.
            _differentiate(loss, retain_graph=inputs.requires_grad)
        else:
            self._backward_in_chunks(inputs.split(self.chunk), objective, sizes, layers, form)

    def forward(self, network: Network, inputs: Tensor, sizes: Sequence[int] = (), layers: bool = False) -> Outputs:
        """The outputs of the network or of a frozen copy, without gradients."""
        with torch.no_grad():
            if self.chunk is None or (network is not self.network and network.training):
                return self.whole_batch(network, inputs, sizes, layers)
            chunks = self._forward_chunks(network, inputs.split(self.chunk), layers)
            return self._after_chunks(network, _joined(chunks), sizes)

    def whole_batch(
        self, network: Network, inputs: Tensor, sizes: Sequence[int], layers: bool, form: Form = Form.PLAIN
    ) -> Outputs:
        with recording_layers(network, layers) as recorded, self._body_as(network, form):
            groups = _context_groups(network, self._in_layout(inputs), sizes)
            return _joined([[*(output.float() for output in network(group)), *recorded()] for group in groups])

    def features(self, inputs: Tensor, form: Form) -> Tensor:
        """The body's output alone, as in training."""
        with self._body_as(self.network, form):
            features: Tensor = self.network.body(self._in_layout(inputs))
        return features

    def _forward_chunks(
        self, network: Network, inputs: Sequence[Tensor], layers: bool, form: Form = Form.PLAIN
    ) -> list[Outputs]:
        body_only, with_grad = only_body_in_chunks(network), torch.is_grad_enabled()

        def forward(chunk: Tensor) -> Outputs:
            # This mode belongs to a thread.
            with torch.set_grad_enabled(with_grad):
                outputs = [network.body(chunk)] if body_only else network(chunk)
            return [*(output.float() for output in outputs), *recorded()]

        with recording_layers(network, layers) as recorded, self._body_as(network, form):
            return list(self._map(forward, inputs))

    def _after_chunks(self, network: Network, joined: Outputs, sizes: Sequence[int]) -> Outputs:
        if not only_body_in_chunks(network):
            return joined
        groups = _context_groups(network, joined[0], sizes)
        return _joined([[output.float() for output in network.outputs_from(group)] for group in groups]) + joined[1:]

    def _backward_in_chunks(
        self, inputs: Sequence[Tensor], objective: Callable[..., Tensor], sizes: Sequence[int], layers: bool, form: Form
    ) -> None:
        """Differentiate the loss with respect to the whole batch's outputs, then carry that through each chunk."""
        chunks = self._forward_chunks(self.network, inputs, layers, form)
        joined = [torch.cat(parts).detach().requires_grad_() for parts in zip(*chunks, strict=True)]
        _differentiate(objective(*self._after_chunks(self.network, joined, sizes)))
        # An output that the loss does not use has no gradient.
        rows = [len(part) for part in inputs]
        grads = {output: whole.grad.split(rows) for output, whole in enumerate(joined) if whole.grad is not None}
        used = [output for output in grads if chunks[0][output].requires_grad]
        trained = [parameter for parameter in self.parameters if parameter.requires_grad]

        def chunk_gradients(number: int) -> tuple[Tensor | None, ...]:
            outputs = [chunks[number][output] for output in used]
            output_grads = [grads[output][number] for output in used]
            return torch.autograd.grad(outputs, trained, output_grads, allow_unused=True)

        for gradients in self._map(chunk_gradients, range(len(chunks) if used else 0)):
            for parameter, gradient in zip(trained, gradients, strict=True):
                if gradient is not None:
                    if parameter.grad is None:
                        # The fused optimizers pair elements by position in memory, so the layouts must match.
                        parameter.grad = torch.zeros_like(parameter)
                    parameter.grad.add_(gradient)

    def logit_batches(self, examples: Examples) -> Iterator[np.ndarray]:
        """Logits in order, a little at a time, so that the caller can stop early. The network stays as it is."""
        # One at a time, however many callers have paused, since each holds a copy of the weights.
        self._isolation = None if self.network.is_built_in else Isolation(self.network, self.device)
        if not self._isolation:
            self.network.eval()
        size = self.network.context_size or min(
            self.chunk or 1024, max(1, self._evaluation_values // math.prod(examples.all_inputs.shape[1:]))
        )

        starts = list(range(0, len(examples), size))
        # A few examples that are left over would make a poor context, so they join the batch before.
        if self.network.context_size and len(starts) > 1 and len(examples) % size:
            starts.pop()
        batches = [slice(start, end) for start, end in pairwise([*starts, len(examples)])]

        def logits(rows: slice) -> Tensor:
            inputs = scoring_batch(examples.take(rows), self.feed)
            with torch.no_grad():
                return self.network(self._in_layout(inputs))[0].float()

        def logits_in(dtype: torch.dtype | None, group: list[slice]) -> np.ndarray:
            form = Form.FOLDED if dtype is torch.float16 else Form.PLAIN
            with (
                scoring_precision(),
                self._isolation.active() if self._isolation else nullcontext(),
                run_as(self.network.body, form, dtype, self.device),
            ):
                return torch.cat(list(self._map(logits, group))).cpu().numpy()

        def checked_logits(group: list[slice]) -> np.ndarray:
            found = logits_in(self.scoring_dtype, group)
            # float16 ends at 65,504, which a sound network may exceed.
            if self.scoring_dtype is not torch.float16 or (self._trusts_float16 and np.isfinite(found).all()):
                return found
            plain = logits_in(None, group)
            self._trusts_float16 = bool(np.linalg.norm(found - plain) <= FLOAT16_TOLERANCE * np.linalg.norm(plain))
            self.scoring_dtype = torch.float16 if self._trusts_float16 else None
            return found if self._trusts_float16 else plain

        done, at_once = 0, self.workers
        while group := batches[done : done + at_once]:
            self.feed.read_ahead(examples.take(slice(group[0].start, group[-1].stop + SCORED_ROWS_AHEAD)))
            yield checked_logits(group)
            done += at_once
            # Reading logits waits for a GPU. A caller that has not stopped early probably wants many more.
            if self.device.type != "cpu":
                at_once = min(2 * at_once, MAX_BATCHES_PER_WAIT)

    def _in_layout(self, inputs: Tensor) -> Tensor:
        """Images arrive channels-last."""
        differs = self.layout != torch.channels_last and inputs.ndim == 4
        return inputs.to(memory_format=self.layout) if differs else inputs

    def _body_as(self, network: Network, form: Form) -> AbstractContextManager[None]:
        return run_as(network.body, form, self.training_dtype, self.device)

    def _map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        return self.pool.map(function, items) if self.workers > 1 else map(function, items)


def _evaluation_values(device: torch.device) -> int:
    affordable = int(usable_bytes(device) / GPU_BYTES_PER_VALUE) if device.type == "cuda" else 0
    return min(max(affordable, MAX_EVALUATION_VALUES), MAX_EVALUATION_VALUES_ON_GPU)


def _context_groups(network: Network, rows: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    """A network that takes its context from the batch must not see two environments at once."""
    return rows.split(list(sizes)) if network.context_size and sizes else [rows]


def _joined(parts: list[Outputs]) -> Outputs:
    return parts[0] if len(parts) == 1 else [torch.cat(outputs) for outputs in zip(*parts, strict=True)]


def _differentiate(loss: Tensor, retain_graph: bool = False) -> None:
    # It requires none when every weight that it depends on is held fixed in this pass.
    if loss.requires_grad:
        loss.backward(retain_graph=retain_graph)


@contextmanager
def running(
    network: Network,
    device: torch.device,
    precision: str,
    chunk: int | None,
    threads: int,
    gpu_options: GpuOptions = NO_GPU_OPTIONS,
) -> Iterator[Engine]:
    """An engine. It sets torch's process-wide switches, since a reused worker still has the last trial's."""
    engine = Engine(network, device, precision, chunk, threads, gpu_options)
    threads_before = torch.get_num_threads()
    torch.set_num_threads(1 if engine.chunk else threads)
    allow_tf32_for(precision)
    torch.backends.cudnn.benchmark = False
    _keep_freed_memory()
    try:
        with torch.enable_grad():
            yield engine
    finally:
        engine.pool.shutdown()
        torch.set_num_threads(threads_before)


def _keep_freed_memory() -> None:
    """Keep glibc from returning large blocks to the kernel, which costs page faults at every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold, max_mappings = ctypes.CDLL(None).mallopt, -1, -3, -4
        mallopt(trim_threshold, 2**31 - 1)
        # Up to glibc 2.34 a threshold above 32 MiB is refused. Turning mmap off has the same effect.
        if not mallopt(mmap_threshold, 2**30):
            mallopt(max_mappings, 0)
