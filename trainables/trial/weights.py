"""Reading a finished run's weights."""

from pathlib import Path
from typing import IO

import torch
from torch import Tensor

from ..store.files import ResultsError


def load_weights(file: Path | IO[bytes], name: str) -> dict[str, Tensor]:
    try:
        weights = torch.load(file, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception:
        weights = None
    if not isinstance(weights, dict):
        raise ResultsError(f"{name} is damaged, or holds more than weights. Restore it from a copy.")
    return weights
