"""For a loss whose options are numbers in a single run, and tensors in a stack of runs."""

from typing import Any

import torch
from torch import Tensor


def choose(condition: bool | Tensor | None, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, which Python cannot decide for a whole stack at once."""
    if not isinstance(condition, Tensor):
        return if_true if condition else if_false
    values = (torch.as_tensor(each, dtype=torch.float64, device=condition.device) for each in (if_true, if_false))
    return torch.where(condition, *values)
