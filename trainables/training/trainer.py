"""The plain step: draw a batch, and give the algorithm the means to learn from it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ...datasets.core.streams import stream, stream_seed
from ...datasets.loading.augment import Draw, apply_augmentation
from ...datasets.loading.batches import Batch
from ..algorithms import Loss, Step, Trainer
from ..algorithms.base import defines
from ..backend.body import Form
from ..backend.engine import Engine
from ..backend.process_state import remember_generators, seed_globals
from ..models import Network
from ..settings import Settings
from .guards import guarded
from .objective import Objective, make_step, network_inputs
from .optimizers import (
    forget_moments,
    make_optimizer,
    match_gradient_layouts,
    schedule_factor,
    start_moments,
    step_without_hooks,
)
from .setup import Setup
from .state import TrainerState


@dataclass(frozen=True)
class Pass:
    """What a forward and backward pass leaves behind."""

    terms: dict[str, Tensor]
    state: dict[str, Any]
    weights: Sequence[Tensor]
    gradients: list[Tensor | None]
    buffers: list[Tensor]
    """Copies of the network's and the modules'."""
    penalty_weight: float | Tensor | None = None


class RunTrainer(Trainer):
    def __init__(self, setup: Setup, engine: Engine) -> None:
        self._setup, self.engine, self._settings, self.algorithm = setup, engine, setup.spec.settings, setup.algorithm
        self.is_guarded, self.is_scored = setup.is_guarded, False
        self.network, self.modules = engine.network, setup.modules
        self.number, self.whole_graph = 0, self.algorithm.whole_graph
        engine.adopt(self.modules)
        self.parameters = engine.parameters + [weight for weight in self.modules.parameters() if weight.requires_grad]
        options = self.algorithm.optimizer_options()
        self.optimizer, self._lr_factors = make_optimizer(
            self.network, self.modules, options, self._settings, engine.device
        )
        self.checkpointed = TrainerState(self.network, self.modules, self.optimizer)
        self.objective = Objective(setup, engine.parameters, self.parameters)
        self._body = set(self.network.body.parameters()) - set(self.network.head.parameters())
        self._stage = setup.stages[0]
        # Taken before any checkpoint is restored, so a checkpoint need not hold them.
        self._initial_weights = copy.deepcopy(self.network.state_dict()) if len(setup.stages) > 1 else {}
        self._random: np.random.Generator | None = None
        self._terms: dict[str, list[Tensor]] = {}
        self._for_the_loss: Trainer | None = None

    @property
    def setup(self) -> Setup:
        """It tells the run's length, so no longer run continues one whose algorithm has had it."""
        self.checkpointed.read_max_steps = True
        return self._setup

    @property
    def settings(self) -> Settings:
        return self.setup.spec.settings

    @property
    def max_steps(self) -> int:
        return self.settings.max_steps

    @property
    def state(self) -> dict[str, Any]:
        return self.checkpointed.algorithm_state

    @property
    def random(self) -> np.random.Generator:
        # Made on first use, since most algorithms draw nothing and a small model's step is short.
        self._random = self._random or stream(self._setup.spec.seed, "algorithm", self.number)
        return self._random

    def update(self, is_scored: bool = False) -> dict[str, Tensor]:
        """Train one step, without waiting for the device. Returns its `loss`, `risk`, any `penalty` and any logs.

        A fast path is compared with the plain pass at a step that `is_scored`.
        """
        self.is_scored = is_scored
        self.seed_step()
        self.start_step()
        self._learn(self.next_batch())
        if "loss" not in self._terms:
            raise InputError(f"{type(self.algorithm).__name__}.train_step must call trainer.backward, with record=True")
        self.objective.check_state(self.state)
        self.checkpointed.step = self.number
        return self.terms

    def _learn(self, batch: Batch) -> None:
        self.algorithm.train_step(self, batch)

    def _augmented(self, images: Tensor, draw: Draw) -> Tensor:
        return apply_augmentation(images, draw)

    def _form_for(self, inputs: Tensor, fixed: Sequence[nn.Parameter]) -> Form:
        """Of the network's body, in a pass over these inputs in which those weights get no gradient."""
        return Form.PLAIN

    @property
    def terms(self) -> dict[str, Tensor]:
        """The means over this step's recorded passes."""
        return {
            name: values[0] if len(values) == 1 else torch.stack(values).mean() for name, values in self._terms.items()
        }

    def seed_step(self) -> None:
        seed_globals(stream_seed(self._setup.spec.seed, "step", self.checkpointed.step + 1), self.engine.device)

    def start_step(self) -> None:
        """Set the step's number, its stage and its learning rates."""
        self.number, self._random, self._terms = self.checkpointed.step + 1, None, {}
        self._enter_stage()
        scheduled = schedule_factor(self._stage.settings, self.number - self._stage.steps_before)
        lr = self.algorithm.lr_at(self.number, self._settings.lr) * scheduled
        for group, factor in zip(self.optimizer.param_groups, self._lr_factors, strict=True):
            group["lr"] = lr * factor
        if self.algorithm.restarts_optimizer(self.number):
            forget_moments(self.optimizer)

    def next_batch(self) -> Batch:
        batch = self._setup.batch(self._setup.spec.seed, self.number, self.engine.feed, self._augmented)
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
                needs_guard = self.is_guarded and not (self.whole_graph or inputs.requires_grad)
                with guarded(outputs, self.network) if needs_guard else nullcontext(outputs) as given:
                    result = (loss or self.algorithm.loss)(make_step(self._for_the_loss or self, batch, given))
                total = self.objective.total(result, must_learn=loss is None and not fixed)
                if record and first:
                    self._record(result, total)
                return total

            if self.modules:
                self.modules.zero_grad()
            if batch.inputs.is_leaf:
                batch.inputs.grad = None
            self.engine.backward(inputs, total_loss, sizes, self.algorithm.needs_layers, form)

        (inputs, sizes), fixed = network_inputs(batch), self._fixed_parameters(only)
        with _without_gradients(fixed) if fixed else nullcontext():
            form = self._form_for(inputs, fixed)
            if self._settings.sam:
                _sharpness_aware(one_pass, self, self._settings.sam)
            else:
                one_pass(first=True)

    def forward(self, batch: Batch, network: nn.Module | None = None) -> Step:
        network = self.network.train() if network is None else network
        if not isinstance(network, Network):
            raise InputError("trainer.forward takes the network or a frozen_copy of it. Call any other module itself")
        inputs, sizes = network_inputs(batch)
        outputs = self.engine.forward(network, inputs, sizes, self.algorithm.needs_layers)
        return make_step(self._for_the_loss or self, batch, outputs)

    def optimizer_step(self) -> None:
        self._finish_gradients()
        self._apply_gradients()

    def _finish_gradients(self) -> None:
        # An algorithm may have set these gradients by hand.
        for parameter in self._fixed_parameters(None):
            parameter.grad = None
        if self._settings.clip_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters, self._settings.clip_grad_norm)
        match_gradient_layouts(self.parameters)

    def _apply_gradients(self) -> None:
        start_moments(self.optimizer)
        # A user's code may have registered one of torch's hooks.
        if self.is_guarded:
            self.optimizer.step()
        else:
            step_without_hooks(self.optimizer)

    def learning_rates(self) -> list[float]:
        rates = {parameter: group["lr"] for group in self.optimizer.param_groups for parameter in group["params"]}
        rates |= dict.fromkeys(self._fixed_parameters(None), 0.0)
        return [rates[parameter] for parameter in self.parameters]

    def log(self, **values: Tensor | float) -> None:
        self._add_terms(self.objective.logs(values, self.engine.device))

    def try_pass(self, make_pass: Callable[[], None]) -> Pass:
        """What that pass would leave. The trainer and the random generators stay as they are."""
        before, rewind = self._latest_pass(), remember_generators(self.engine.device, self.random)
        terms, self._terms, self.checkpointed.algorithm_state = self._terms, {}, _copied(self.state)
        try:
            make_pass()
            return self._latest_pass()
        finally:
            self.keep_pass(before)
            self._terms = terms
            rewind()

    def keep_pass(self, result: Pass) -> None:
        self._terms = {name: [value] for name, value in result.terms.items()}
        self.checkpointed.algorithm_state, self.checkpointed.latest_weight = result.state, result.penalty_weight
        for weight, gradient in zip(self.parameters, result.gradients, strict=True):
            weight.grad = gradient
        put_back(self._buffers(), result.buffers)

    def _latest_pass(self) -> Pass:
        gradients, buffers = [weight.grad for weight in self.parameters], [each.clone() for each in self._buffers()]
        penalty_weight = self.checkpointed.latest_weight
        return Pass(self.terms, self.state, self.parameters, gradients, buffers, penalty_weight)

    def _buffers(self) -> list[Tensor]:
        return [*self.network.buffers(), *self.modules.buffers()]

    def _enter_stage(self) -> None:
        self._stage = next(stage for stage in reversed(self._setup.stages) if stage.steps_before < self.number)
        if self.number == self._stage.steps_before + 1 > 1:
            self.network.load_state_dict(self._initial_weights)
            forget_moments(self.optimizer)

    def _fixed_parameters(self, only: Sequence[nn.Module] | None) -> list[nn.Parameter]:
        body_is_fixed = self.number - self._stage.steps_before <= self._settings.head_only_steps
        if only is None and not body_is_fixed:
            return []
        trained = set(self.parameters) if only is None else {weight for part in only for weight in part.parameters()}
        return [
            weight for weight in self.parameters if weight not in trained or (body_is_fixed and weight in self._body)
        ]

    def _record(self, loss: Loss, total: Tensor) -> None:
        self._add_terms(self.objective.terms(loss, total, self.engine.device))
        if loss.penalty is not None:
            weight = loss.weight
            self.checkpointed.latest_weight = weight.detach().clone() if isinstance(weight, Tensor) else float(weight)

    def _add_terms(self, terms: dict[str, Tensor]) -> None:
        for name, value in terms.items():
            self._terms.setdefault(name, []).append(value.detach().reshape(()) if value.ndim else value.detach())


def put_back(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """Through `data`, so that it does not count as a change to them."""
    for tensor, value in zip(tensors, values, strict=True):
        tensor.data.copy_(value)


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
