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
