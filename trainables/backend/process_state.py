"""What all code in a process shares: torch's global settings, and the random generators that dropout draws from."""

import pickle
import random
import sys
from collections.abc import Callable

import numpy as np
import torch

HOOK_MODULES = ("torch.nn.modules.module", "torch.optim.optimizer")


def _read() -> list[object]:
    hooks = [
        list(value)
        for module in HOOK_MODULES
        for name, value in vars(sys.modules[module]).items()
        if name.startswith("_global_") and isinstance(value, dict)
    ]
    return [torch.get_default_dtype(), torch.get_default_device(), hooks]


_AT_START = _read()


def process_changed() -> bool:
    """Whether torch's default dtype, default device or global hooks have changed since this module was imported."""
    return _read() != _AT_START


def seed_globals(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def host_generators() -> object:
    """Changes with each draw from Python's or NumPy's global generator."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


def remember_generators(device: torch.device, own: np.random.Generator | None = None) -> Callable[[], None]:
    """Returns a function that puts the global generators and `own` back to where they are now."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    own_state = own.bit_generator.state if own else {}
    on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def rewind() -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        if own:
            own.bit_generator.state = own_state
        if on_gpu is not None:
            torch.cuda.set_rng_state(on_gpu, device)

    return rewind
