"""The global random generators, which dropout and users' code draw from."""

import random
from collections.abc import Callable

import numpy as np
import torch


def seed_globals(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def remember_generators(own: np.random.Generator, device: torch.device) -> Callable[[], None]:
    """Returns a function that puts the global generators and `own` back to where they are now."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state(), own.bit_generator.state
    on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def rewind() -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        own.bit_generator.state = states[3]
        if on_gpu is not None:
            torch.cuda.set_rng_state(on_gpu, device)

    return rewind
