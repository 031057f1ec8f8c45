"""This process: how many cores it may use, and importing large libraries sooner."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


def usable_cores() -> int:
    """SLURM may grant a job fewer than it can see, since not every cluster confines its jobs."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, int(os.environ.get("SLURM_CPUS_ON_NODE") or visible))


@contextmanager
def without_collecting() -> Iterator[None]:
    """For imports only. What they make lasts, yet the garbage collector would search it again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
