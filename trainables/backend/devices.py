"""The device that a trial trains on: its share of a GPU's memory, the ways to keep that busy, and its arithmetic."""

import gc
import math
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import torch

CONTEXT_BYTES = 600 * 2**20
"""What a process needs on the card outside torch's allocator. It comes out of the trial's share."""
RESIDENT_SHARE = 0.25
"""The part of a run's memory on the card that its data may take without being asked to."""


@cache
def find_gpus() -> tuple[int, str]:
    """How many cards torch can train on. With none, also torch's reason, if it has one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        cards = [torch.cuda.get_device_capability(number) for number in range(count)]
    if not cards:
        if caught:
            return 0, " ".join(str(caught[0].message).split())
        no_build = Path("/proc/driver/nvidia").exists() and not torch.version.cuda
        return 0, f"torch {torch.__version__} is built without CUDA." if no_build else ""
    built_for = torch.cuda.get_arch_list()
    if not any(runs_on(card, built_for) for card in cards):
        return 0, (
            f"torch {torch.__version__} is built for {', '.join(built_for)}, and the card has compute capability "
            f"{cards[0][0]}.{cards[0][1]}. Install a build of torch for that card, such as one for CUDA 12.6."
        )
    return count, ""


def runs_on(capability: tuple[int, int], built_for: list[str]) -> bool:
    """Machine code runs on later cards of its own generation, and `compute_` code on every later card."""
    builds = [(m[1], divmod(int(m[2]), 10)) for name in built_for if (m := re.match(r"(sm|compute)_(\d+)", name))]
    return not builds or any(
        version <= capability and (kind == "compute" or version[0] == capability[0]) for kind, version in builds
    )


def take_device(gpu_share: float) -> torch.device:
    """The GPU, with this process limited to that share of its memory, or else the CPU."""
    # Ray sets CUDA_VISIBLE_DEVICES for any GPU that a node claims to have, so ask torch whether it works.
    if not gpu_share or not find_gpus()[0]:
        return torch.device("cpu")
    # Cycles of references, as in a failed trial's traceback, may still hold the last trial's tensors.
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(memory_fraction(gpu_share, total), 0)
    return torch.device("cuda", 0)


def memory_fraction(gpu_share: float, total_bytes: int) -> float:
    if gpu_share >= 1:
        return 1.0
    return max(gpu_share - CONTEXT_BYTES / total_bytes, gpu_share / 10)


def usable_bytes(device: torch.device) -> float:
    """What this process may allocate on a card: its share, or less if other programs leave less."""
    free, total = torch.cuda.mem_get_info(device)
    share = torch.cuda.get_per_process_memory_fraction(device.index or 0) * total
    return min(share, free + torch.cuda.memory_reserved(device))


def larger_share(gpu_share: float) -> float:
    """About twice as much, and still dividing a card evenly."""
    return int(1000 / max(1, int(1 / gpu_share + 1e-6) // 2)) / 1000


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({_processor().get('model name', platform.machine())})"


def is_fast_in_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and processor_has_bfloat16()


def processor_has_bfloat16() -> bool:
    return "avx512_bf16" in _processor().get("flags", "").split()


@cache
def _processor() -> dict[str, str]:
    """What Linux says of the first core."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().partition("\n\n")[0].splitlines() if info.exists() else []
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


class GpuOptions(NamedTuple):
    """Ways to keep a GPU busier. None of them is in a run's key."""

    resident_data: bool | Literal["auto"] = False
    """Copy the data to the GPU once, and not batch by batch."""
    cuda_graphs: bool | Literal["auto"] = False
    """Replay each step as a CUDA graph. `auto` does so for a built-in model that is small, or in mixed precision."""
    compile: bool | Literal["auto"] = False
    """Compile the network's body. `auto` does so for a built-in model that trains long enough to repay it."""

    def only_asked_for(self) -> "GpuOptions":
        """Without what `auto` would turn on, which takes memory."""
        return GpuOptions(self.resident_data is True, self.cuda_graphs is True, self.compile is True)

    def resident_bytes(self, device: torch.device) -> float:
        """How much data may stay on the device."""
        if self.resident_data == "auto":
            return RESIDENT_SHARE * usable_bytes(device) if device.type == "cuda" else 0
        return math.inf if self.resident_data else 0


NO_GPU_OPTIONS = GpuOptions()


def allow_tf32_for(precision: str) -> None:
    """For training. `float32` is torch's own default: TF32 in cuDNN's convolutions, and not in matrix products."""
    torch.backends.cudnn.allow_tf32 = precision in ("auto", "float32", "tf32")
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


@contextmanager
def scoring_precision() -> Iterator[None]:
    """No TF32, unless the run asked for it by name. It would round the confidences, and blur a stop rule's checks."""
    # Reading `allow_tf32` raises once a user's code has set `fp32_precision`.
    in_training = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = in_training
