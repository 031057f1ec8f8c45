"""The run setting `average`: a mean of the weights along training, which is scored in place of the network.

The mean is scored in a copy of the network, so training goes exactly as it would without it.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..backend.engine import Engine
from ..settings import Average
from .batch_norm import measure_batch_norm
from .evaluation import Evaluator
from .setup import Setup
from .state import AverageState, RunState
from .swad import add_to_segment
from .weight_mean import WeightMean


def add_step(state: AverageState, options: Average, weights: Sequence[Tensor], step: int, start: int = 0) -> None:
    """Count the weights that this step has left. Its stage began after `start` steps. It never waits for the device."""
    if options.use == "swad":
        add_to_segment(state, weights, step)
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
            for parameter, value in zip(self.engine.parameters, mean.weights, strict=True):
                parameter.copy_(value)
            measure_batch_norm(self._setup, self.engine, self._options.bn_batches, self._heartbeat)
        self._refreshed_at = step
