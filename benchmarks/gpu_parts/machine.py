"""Describe the machine, or say at once why no part could run on it."""

import sys

from .context import CORES, LOG, ON_GPU

try:
    import shiftsweep.sweeps.launch  # noqa: F401
except ModuleNotFoundError as error:
    sys.exit(f"{error}. Install it, or put its wheel in .wheels: see `make gpu-wheels` in docs/performance.md.")

import torch

from shiftsweep.trainables.backend.devices import describe_device, find_gpus, take_device

if ON_GPU and not find_gpus()[0]:
    sys.exit(f"There is no GPU that torch can use, and --cpu rehearses without one. {find_gpus()[1]}")
LOG.add("machine", "", "passed", device=describe_device(take_device(ON_GPU)), cores=CORES, torch=torch.__version__)
