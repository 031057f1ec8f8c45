"""Reading a finished run's weights."""

import torch
from torch import Tensor

from ..store.files import ResultsError
from ..store.layout import RunFile
from ..store.results import Results


def read_weights(results: Results, key: str) -> dict[str, Tensor]:
    path = results.run_file(key, RunFile.WEIGHTS)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception:
        weights = None
    if not isinstance(weights, dict):
        raise ResultsError(f"{path} is damaged, or holds more than weights. Restore it from a copy.")
    return weights
