"""How many cores this process may use."""

import os


def usable_cores() -> int:
    """SLURM may grant a job fewer than it can see, since not every cluster confines its jobs."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, int(os.environ.get("SLURM_CPUS_ON_NODE") or visible))
