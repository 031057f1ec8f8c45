"""The plain step: draw a batch, and give the algorithm the means to learn from it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ...datasets.core.streams import stream, stream_seed
from ...datasets.loading.batches import Batch
from ..algorithms import Loss, Step, Trainer
from ..algorithms.base import defines
from ..backend.engine import Engine
from ..backend.process_state import remember_generators, seed_globals
from ..code_tracking.user_code import sources_of
from ..models import Network
from .guards import guarded
from .objective import Objective, make_step, network_inputs
from .optimizers import (
    fill_missing_momentum,
    make_optimizer,
    match_gradient_layouts,
    schedule_factor,
    step_without_hooks,
)
from .setup import Setup
from .state import TrainerState


class RunTrainer(Trainer):
    def __init__(self, setup: Setup, engine: Engine) -> None:
        self.setup, self.engine, self.settings, self.algorithm = setup, engine, setup.spec.settings, setup.algorithm
        self.network, self.modules = engine.network, setup.modules
        self.number, self.whole_graph = 0, self.algorithm.whole_graph
        engine.adopt(self.modules)
        engine.needs_capture &= self._makes_one_plain_pass()
        if not sources_of(setup.spec.model, setup.spec.algorithm):
            engine.speed_up_frozen_batch_norm()
        self.parameters = engine.parameters + [weight for weight in self.modules.parameters() if weight.requires_grad]
        options = self.algorithm.optimizer_options()
        self.optimizer, self._lr_factors = make_optimizer(
            self.network, self.modules, options, self.settings, engine.device
        )
        self.checkpointed = TrainerState(self.network, self.modules, self.optimizer)
        self.objective = Objective(setup, engine.parameters, self.parameters)
        self._body = set(self.network.body.parameters()) - set(self.network.head.parameters())
        self._stage = setup.stages[0]
        # Taken before any checkpoint is restored, so a checkpoint need not hold them.
        self._initial_weights = copy.deepcopy(self.network.state_dict()) if len(setup.stages) > 1 else {}
        self._random: np.random.Generator | None = None
        self._terms: dict[str, list[Tensor]] = {}

    @property
    def max_steps(self) -> int:
        self.checkpointed.read_max_steps = True
        return self.settings.max_steps

    @property
    def state(self) -> dict[str, Any]:
        return self.checkpointed.algorithm_state

    @property
    def random(self) -> np.random.Generator:
        # Made on first use, since most algorithms draw nothing and a small model's step is short.
        self._random = self._random or stream(self.setup.spec.seed, "algorithm", self.number)
        return self._random

    def update(self) -> dict[str, Tensor]:
        """Train one step, without waiting for the device. Returns its `loss`, `risk`, any `penalty` and any logs."""
        self.seed_step()
        self.start_step()
        self.algorithm.train_step(self, self.next_batch())
        if "loss" not in self._terms:
            raise InputError(f"{type(self.algorithm).__name__}.train_step must call trainer.backward, with record=True")
        self.objective.check_state(self.state)
        self.checkpointed.step = self.number
        return self.terms

    @property
    def terms(self) -> dict[str, Tensor]:
        """The means over this step's recorded passes."""
        return {
            name: values[0] if len(values) == 1 else torch.stack(values).mean() for name, values in self._terms.items()
        }

    def seed_step(self) -> None:
        seed_globals(stream_seed(self.setup.spec.seed, "step", self.checkpointed.step + 1), self.engine.device)

    def start_step(self) -> None:
        """Set the step's number, its stage and its learning rates."""
        self.number, self._random, self._terms = self.checkpointed.step + 1, None, {}
        self._enter_stage()
        scheduled = schedule_factor(self._stage.settings, self.number - self._stage.steps_before)
        lr = self.algorithm.lr_at(self.number, self.settings.lr) * scheduled
        for group, factor in zip(self.optimizer.param_groups, self._lr_factors, strict=True):
            group["lr"] = lr * factor
        if self.algorithm.restarts_optimizer(self.number):
            self.optimizer.state.clear()

    def next_batch(self) -> Batch:
        batch = self.setup.batch(self.setup.spec.seed, self.number, self.engine.feed)
        if not defines(self.algorithm, "transform_batch"):
            return batch
        return self.objective.checked_batch(self.algorithm.transform_batch(batch, self.random))

    def backward(
        self,
        batch: Batch,
        loss: Callable[[Step], Loss] | None = None,
        only: Sequence[nn.Module] | None = None,
        record: bool = True,
    ) -> None:
        def one_pass(first: bool) -> None:
            def total_loss(*outputs: Tensor) -> Tensor:
                needs_guard = self.objective.has_user_code and not (self.whole_graph or inputs.requires_grad)
                with guarded(outputs, self.network) if needs_guard else nullcontext(outputs) as given:
                    result = (loss or self.algorithm.loss)(make_step(self, batch, given))
                total = self.objective.total(result, must_learn=loss is None and not fixed)
                if record and first:
                    self._record(result, total)
                return total

            if self.modules:
                self.modules.zero_grad()
            if batch.inputs.is_leaf:
                batch.inputs.grad = None
            self.engine.backward(inputs, total_loss, sizes, self.algorithm.needs_layers)

        (inputs, sizes), fixed = network_inputs(batch), self._fixed_parameters(only)
        with _without_gradients(fixed) if fixed else nullcontext():
            if self.settings.sam:
                _sharpness_aware(one_pass, self, self.settings.sam)
            else:
                one_pass(first=True)

    def forward(self, batch: Batch, network: nn.Module | None = None) -> Step:
        network = self.network.train() if network is None else network
        if not isinstance(network, Network):
            raise InputError("trainer.forward takes the network or a frozen_copy of it. Call any other module itself")
        inputs, sizes = network_inputs(batch)
        return make_step(self, batch, self.engine.forward(network, inputs, sizes, self.algorithm.needs_layers))

    def optimizer_step(self) -> None:
        # An algorithm may have set these gradients by hand.
        for parameter in self._fixed_parameters(None):
            parameter.grad = None
        if self.settings.clip_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_grad_norm)
        match_gradient_layouts(self.parameters)
        fill_missing_momentum(self.optimizer)
        # A user's code may have registered one of torch's hooks.
        if self.objective.has_user_code:
            self.optimizer.step()
        else:
            step_without_hooks(self.optimizer)

    def learning_rates(self) -> list[float]:
        rates = {parameter: group["lr"] for group in self.optimizer.param_groups for parameter in group["params"]}
        rates |= dict.fromkeys(self._fixed_parameters(None), 0.0)
        return [rates[parameter] for parameter in self.parameters]

    def log(self, **values: Tensor | float) -> None:
        self._add_terms(self.objective.logs(values, self.engine.device))

    def _enter_stage(self) -> None:
        self._stage = next(stage for stage in reversed(self.setup.stages) if stage.steps_before < self.number)
        if self.number == self._stage.steps_before + 1 > 1:
            self.network.load_state_dict(self._initial_weights)
            self.optimizer.state.clear()

    def _fixed_parameters(self, only: Sequence[nn.Module] | None) -> list[nn.Parameter]:
        body_is_fixed = self.number - self._stage.steps_before <= self.settings.head_only_steps
        if only is None and not body_is_fixed:
            return []
        trained = set(self.parameters) if only is None else {weight for part in only for weight in part.parameters()}
        return [
            weight for weight in self.parameters if weight not in trained or (body_is_fixed and weight in self._body)
        ]

    def _record(self, loss: Loss, total: Tensor) -> None:
        self._add_terms(self.objective.terms(loss, total, self.engine.device))
        if loss.penalty is not None:
            self.checkpointed.penalty_weight = float(loss.weight)

    def _add_terms(self, terms: dict[str, Tensor]) -> None:
        for name, value in terms.items():
            self._terms.setdefault(name, []).append(value.detach().reshape(()) if value.ndim else value.detach())

    def _makes_one_plain_pass(self) -> bool:
        """A CUDA graph replays one pass of one shape, into the same memory."""
        special = self.whole_graph or self.algorithm.needs_layers or self.settings.sam or self.settings.head_only_steps
        hooks = ("train_step", "transform_batch", "adapt_network")
        return not (special or any(defines(self.algorithm, hook) for hook in hooks))


@contextmanager
def _without_gradients(parameters: list[nn.Parameter]) -> Iterator[None]:
    """The backward pass then also skips whatever leads only to these."""
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


def _sharpness_aware(one_pass: Callable[[bool], None], trainer: Trainer, radius: float) -> None:
    """Leave the gradient of the same loss at the network's weights moved `radius` along the first pass's gradient.

    This is SAM (Foret et al. 2021). Both passes start from the same state and draw the same random numbers. Only the
    first leaves its state, such as batch norm's statistics, behind.
    """
    state_before = _copied(trainer.state)
    rewind = remember_generators(trainer.parameters[0].device, trainer.random)
    one_pass(True)
    grads = {weight: weight.grad for weight in trainer.network.parameters() if weight.grad is not None}
    if not grads:
        return
    state_after = dict(trainer.state)
    # A module's fixed weights may follow the network's by hand, as a teacher's do.
    fixed = [weight for weight in trainer.modules.parameters() if not weight.requires_grad]
    lasting = [*grads, *fixed, *trainer.network.buffers(), *trainer.modules.buffers()]
    kept = [(tensor, tensor.detach().clone()) for tensor in lasting]
    scale = radius / (torch.nn.utils.get_total_norm(list(grads.values())) + 1e-12)
    for weight, grad in grads.items():
        weight.detach().add_(grad * scale)
    _replace(trainer.state, state_before)
    rewind()
    one_pass(False)
    _replace(trainer.state, state_after)
    for tensor, value in kept:
        tensor.detach().copy_(value)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return type(value)((key, _copied(part)) for key, part in value.items())
    if isinstance(value, list | tuple | set):
        return type(value)(map(_copied, value))
    return value.detach().clone().requires_grad_(value.requires_grad) if isinstance(value, Tensor) else value


def _replace(state: dict[str, Any], content: dict[str, Any]) -> None:
    state.clear()
    state.update(content)
