"""Batch norm's statistics for a mean of weights. Those of training belong to other weights."""

from collections.abc import Callable

import torch

from ...datasets.core.streams import stream_seed
from ..backend.engine import Engine
from ..models.base import BATCH_NORM
from .setup import Setup


@torch.no_grad()
def measure_batch_norm(setup: Setup, engine: Engine, batches: int, heartbeat: Callable[[], None]) -> bool:
    """On training batches. Returns whether any layer needed it. torch's `update_bn` would also reset frozen layers."""
    network, spec = engine.network.train(), setup.spec
    layers = [layer for layer in network.modules() if isinstance(layer, BATCH_NORM) and layer.training]
    if not (layers := [layer for layer in layers if layer.track_running_stats]):
        return False
    # Dropout stays off, as it is in scoring.
    network.eval()
    for layer in layers:
        layer.reset_running_stats()
        layer.training, layer.momentum = True, None
    batches_differ = spec.settings.batch_size != "full" or spec.settings.augment
    seed = stream_seed(spec.seed, "batch norm")
    for number in range(batches if batches_differ else 1):
        batch = setup.batch(seed, number, engine.feed)
        engine.whole_batch(network, batch.inputs, batch.sizes, layers=False)
        heartbeat()
    return True
