"""The device that a trial trains on, and its share of a GPU's memory."""

import platform
from pathlib import Path

import torch

CONTEXT_BYTES = 600 * 2**20
"""What a process needs on the card outside torch's allocator. It comes out of the trial's share."""


def take_device(gpu_share: float) -> torch.device:
    # Ray sets CUDA_VISIBLE_DEVICES for any GPU that a node claims to have, so only torch can tell.
    if not gpu_share or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(memory_fraction(gpu_share, total), 0)
    return torch.device("cuda", 0)


def memory_fraction(gpu_share: float, total_bytes: int) -> float:
    if gpu_share >= 1:
        return 1.0
    return max(gpu_share - CONTEXT_BYTES / total_bytes, gpu_share / 10)


def out_of_memory_advice(gpu_share: float) -> str:
    if not 0 < gpu_share < 1:
        return "Out of memory with a whole device. Lower batch_size, or use a larger GPU.\n"
    # The next share that still divides a card evenly.
    larger = 1 / max(1, int(1 / gpu_share + 1e-6) // 2)
    return (
        f"Out of memory with {gpu_share:g} of a GPU. Ask for `resources: {{gpu: {int(larger * 1000) / 1000:g}}}`; "
        "finished runs are kept, because resources are not part of a run's key.\n"
    )


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"CPU ({next(names, platform.machine())})"
