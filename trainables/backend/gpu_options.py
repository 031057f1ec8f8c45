"""Ways to keep a GPU busier. None of them is in a run's key."""

import gc
import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from .devices import usable_bytes

RESIDENT_SHARE = 0.25
"""The part of a run's memory on the card that its data may take without being asked to."""


class GpuOptions(NamedTuple):
    resident_data: bool | Literal["auto"] = False
    """Copy the data to the GPU once, and not batch by batch."""
    cuda_graphs: bool | Literal["auto"] = False
    """Replay training passes as CUDA graphs. `auto` does so only where `training/replay.py` knows it to be sound."""

    def only_asked_for(self) -> "GpuOptions":
        """Without what `auto` would turn on, which takes memory."""
        return GpuOptions(self.resident_data is True, self.cuda_graphs is True)

    def resident_bytes(self, device: torch.device) -> float:
        """How much data may stay on the device."""
        if self.resident_data == "auto":
            return RESIDENT_SHARE * usable_bytes(device) if device.type == "cuda" else 0
        return math.inf if self.resident_data else 0


NO_GPU_OPTIONS = GpuOptions()


def capture_graphs(network: nn.Module, inputs: Tensor) -> None:
    """From now on, replay the training passes over inputs of this shape. Evaluation is left as it is."""
    # Capturing runs the network a few times, which neither batch norm nor dropout's generator must count.
    buffers = [buffer.clone() for buffer in network.buffers()]
    with torch.random.fork_rng([inputs.device]):
        torch.cuda.make_graphed_callables(network, (inputs.clone(),), allow_unused_input=True)
    for buffer, before in zip(network.buffers(), buffers, strict=True):
        buffer.copy_(before)


def release_graphs(network: nn.Module) -> None:
    """Give their memory back to the card."""
    # torch keeps them in a `forward` that it sets on the network, and in a class, which only the collector frees.
    del network.forward
    network.zero_grad()
    gc.collect()
    torch.cuda.empty_cache()
