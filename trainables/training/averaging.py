"""The run setting `average`: a mean of the weights along training, which is scored in place of the network.

The mean is scored in a copy of the network, so training goes exactly as it would without it.
"""

from collections.abc import Callable, Sequence
from statistics import fmean

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...datasets.core.streams import stream_seed
from ..backend.engine import Engine
from ..models.base import BATCH_NORM
from ..models.partial import load_average
from ..settings import Average
from .evaluation import Evaluator
from .objective import network_inputs
from .setup import Setup
from .state import AverageState, RunState, WeightMean


def add_step(state: AverageState, options: Average, weights: Sequence[Tensor], step: int, start: int = 0) -> None:
    """Count the weights that this step has left. Its stage began after `start` steps. It never waits for the device."""
    if options.use == "swad":
        _add_to_segment(state, weights, step)
    elif state.mean is None:
        state.mean = WeightMean.of(weights, step) if step - start >= options.first_step else None
    elif options.use == "sma":
        state.mean.add(weights, step)
    else:
        get_ema_multi_avg_fn(options.decay)(state.mean.weights, list(weights), 0)
        state.mean.last_step = step


def evaluator_for(setup: Setup, live: Evaluator, state: RunState) -> Evaluator:
    """What scores the run: `live` itself, or under `average` an evaluator of the averaged network."""
    if not (options := setup.spec.settings.average):
        return live
    averaged = AveragedNetwork(setup, options, live.engine, state, live.heartbeat)
    return Evaluator(averaged.engine, live.heartbeat, averaged.refresh, live.scoring)


class AveragedNetwork:
    """Until there is a mean, it has the weights of the network in training."""

    def __init__(
        self, setup: Setup, options: Average, live: Engine, state: RunState, heartbeat: Callable[[], None]
    ) -> None:
        self._setup, self._options, self._live, self._state, self._heartbeat = setup, options, live, state, heartbeat
        self.engine = live.with_copy_of_network()
        self._refreshed_at: int | None = None

    @torch.no_grad()
    def refresh(self) -> None:
        """Bring it up to the current step. The result depends only on what a checkpoint holds."""
        if self._refreshed_at == (step := self._state.trainer.step):
            return
        # Buffers and frozen weights are not averaged.
        self.engine.network.load_state_dict(self._live.network.state_dict())
        if mean := self._state.average.mean:
            load_average(self.engine.network, self.engine.parameters, mean.weights)
            measure_batch_norm(self._setup, self.engine, self._options.bn_batches, self._heartbeat)
        self._refreshed_at = step


def _add_to_segment(state: AverageState, weights: Sequence[Tensor], step: int) -> None:
    # Once the window is open, all waiting steps join it together or not at all, so they need only one mean.
    if not state.segments or (state.threshold is None and state.checked_step == step - 1):
        state.segments.append(WeightMean.of(weights, step))
    else:
        state.segments[-1].add(weights, step)


def add_check(state: AverageState, options: Average, loss: float, step: int) -> None:
    """Move SWAD's window (Cha et al. 2021). `loss` is the validation loss of this step's own weights.

    A segment is the steps from one check to the next. The window opens at the first check whose loss is the least of
    the `n_converge` checks from there, and starts with the segment that led to it. The threshold is the mean of those
    losses times 1 + `tolerance_ratio`. The window reaches to the latest check that was within the threshold, and closes
    once `n_tolerance` checks in a row were above it.
    """
    state.checked_step = step
    state.losses.append(loss)
    if state.threshold is None:
        if len(state.losses) < options.n_converge:
            return
        if state.losses[0] > min(state.losses):
            del state.losses[0], state.segments[0]
            return
        state.threshold = (1 + options.tolerance_ratio) * fmean(state.losses)
        _take_into_window(state, 1 + max(index for index, each in enumerate(state.losses) if each <= state.threshold))
    elif loss <= state.threshold:
        _take_into_window(state, len(state.losses))
    else:
        state.closed = len(state.losses) >= options.n_tolerance


def _take_into_window(state: AverageState, checks: int) -> None:
    for segment in state.segments[:checks]:
        if state.mean is None:
            state.mean = segment
        else:
            state.mean.extend(segment)
    del state.segments[:checks], state.losses[:checks]


@torch.no_grad()
def measure_batch_norm(setup: Setup, engine: Engine, batches: int, heartbeat: Callable[[], None]) -> bool:
    """Measure its statistics for a mean of weights, on training batches. Returns whether any layer needed it.

    torch's `update_bn` would also reset frozen layers.
    """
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
        engine.whole_batch(network, *network_inputs(setup.batch(seed, number, engine.feed)), layers=False)
        heartbeat()
    return True
