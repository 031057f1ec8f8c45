"""Small models of one shape, whose losses and gradients are computed together by `torch.func.vmap`.

They have one seed, so their batches and random draws are the same. Each keeps its own weights, optimizer and state.
Every position is computed at every step, also when its run has ended or waits. The shapes, and with them the
rounding, therefore never depend on which runs are still training.
"""

import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...datasets.core.errors import InputError
from ...datasets.loading.batches import Batch
from ..algorithms import Algorithm
from ..algorithms.traits import kept_beside_options
from .comparison import FIRST_COMPARED_STEPS, FastPathDiffers, difference
from .objective import as_tensor_option, make_step, network_inputs, part_of, total_loss
from .trainer import Pass, RunTrainer

Tensors = dict[str, Tensor]
SHARED = {"number", "max_steps", "network", "modules", "random", "whole_graph"}
"""What of a trainer is right for every run of a stack."""


@dataclass(frozen=True)
class StackPlan:
    size: int
    options: dict[str, list[float]]
    """The algorithm's options that differ within the stack, with their value at each position."""


class _Outcome(NamedTuple):
    """Of one run's loss. Outside `vmap`, each tensor has a row for each position."""

    terms: Tensors
    state: Tensors
    penalty_weight: list[Tensor]
    """Empty for a loss without a penalty."""


class _Networks(nn.Module):
    """A run's network and modules as one, so that `functional_call` can give them other weights for any function."""

    def __init__(self, trainer: RunTrainer) -> None:
        super().__init__()
        self.network, self.own = trainer.network, trainer.modules
        self.weights: Tensors = dict(self.named_parameters())
        self.statistics = dict(self.named_buffers())

    def forward(self, function: Callable[[], _Outcome]) -> _Outcome:
        return function()


class _WeightsFirst(TorchFunctionMode):
    """With the weights on the left, a first layer is one matrix product for the whole stack, and five times as fast."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is not nn.functional.linear:
            return function(*arguments, **options or {})
        inputs, weight, bias = arguments
        product = (weight @ inputs.T).T.contiguous()
        return product if bias is None else product + bias


class Stack:
    def __init__(self, plan: StackPlan, device: torch.device) -> None:
        self._size = plan.size
        self._options = {name: as_tensor_option(values, device) for name, values in plan.options.items()}
        # It asks the user to write to torch's authors about an operator that is only computed run by run.
        warnings.filterwarnings("ignore", "There is a performance drop because we have not yet implemented")
        self._networks: dict[RunTrainer, _Networks] = {}

    def update(self, trainers: dict[int, RunTrainer], is_scored: bool) -> list[Tensors]:
        """As `RunTrainer.update`, for each of these. They are given by position, and have trained the same steps.

        Each is compared with its plain step at first, and at every step that `is_scored`.
        """
        first = next(iter(trainers.values()))
        for trainer in reversed(trainers.values()):
            # A user's `lr_at` may draw. The first trainer comes last, and its draws go on into the shared pass.
            if trainer is first or trainer.is_guarded:
                trainer.seed_step()
            trainer.start_step()
            if trainer not in self._networks:
                self._networks[trainer] = _Networks(trainer)
        if self._options:
            require_only_options(first.algorithm)
        filled = [trainers.get(position, first) for position in range(self._size)]
        with torch.no_grad():
            weights = _stacked([self._networks[each].weights for each in filled])
            statistics = _stacked([self._networks[each].statistics for each in filled])
        trained = [name for name, weight in self._networks[first].weights.items() if weight.requires_grad]
        leaves = [weights[name].requires_grad_() for name in trained]

        losses = torch.func.vmap(partial(self._loss, first, first.next_batch()), randomness="same")
        outcome = losses(weights | statistics, _stacked([each.state for each in filled]), self._options)
        require_unchanged(weights.values())
        found = torch.autograd.grad(outcome.terms["loss"].sum(), leaves, allow_unused=True)

        gradients = {name: grad.contiguous() for name, grad in zip(trained, found, strict=True) if grad is not None}
        own_gradients, own_states, own_terms = map(self._unstacked, (gradients, outcome.state, outcome.terms))
        penalty_weights = outcome.penalty_weight[0].tolist() if outcome.penalty_weight else []
        is_compared = is_scored or first.number <= FIRST_COMPARED_STEPS
        for position, trainer in trainers.items():
            networks, checkpointed = self._networks[trainer], trainer.checkpointed
            buffers = {name: values[position] for name, values in statistics.items()}
            if is_compared:
                self._compare(trainer, own_terms[position], own_states[position], own_gradients[position], buffers)
            for name, weight in networks.weights.items():
                weight.grad = own_gradients[position].get(name)
            for name, buffer in networks.statistics.items():
                buffer.copy_(buffers[name])
            trainer.optimizer_step()
            # Views keep the whole stack's gradients alive, also once their run has ended.
            for weight in networks.weights.values():
                weight.grad = None
            # A checkpoint of a view would hold the whole stack's values.
            checkpointed.algorithm_state = {name: value.clone() for name, value in own_states[position].items()}
            checkpointed.step = trainer.number
            checkpointed.read_max_steps |= first.checkpointed.read_max_steps
            if penalty_weights:
                checkpointed.latest_weight = penalty_weights[position]
        return [own_terms[position] for position in trainers]

    def _compare(self, trainer: RunTrainer, terms: Tensors, state: Tensors, grads: Tensors, buffers: Tensors) -> None:
        def make_plain() -> None:
            trainer.seed_step()
            trainer.start_step()
            trainer.backward(trainer.next_batch())

        weights = {name: weight for name, weight in self._networks[trainer].weights.items() if weight.requires_grad}
        stacked = Pass(terms, state, list(weights.values()), list(map(grads.get, weights)), list(buffers.values()))
        if name := difference(trainer, stacked, trainer.try_pass(make_plain), make_plain):
            kind = type(trainer.algorithm).__name__
            raise FastPathDiffers(f"at step {trainer.number}, {kind}'s {name} in a stack is not what it is alone")

    def _loss(self, trainer: RunTrainer, batch: Batch, weights: Tensors, state: Tensors, options: Tensors) -> _Outcome:
        """That of one position. The trainer lends it its networks."""

        def with_these_weights() -> _Outcome:
            algorithm, network = trainer.algorithm.model_copy(update=options), trainer.network.train()
            with _WeightsFirst():
                outputs = trainer.engine.whole_batch(network, *network_inputs(batch), algorithm.needs_layers)
            step = make_step(part_of(trainer, SHARED, "a stack", state=dict(state)), batch, outputs)
            with WithoutRequiresGrad() if trainer.is_guarded else nullcontext():
                loss = algorithm.loss(step)
            total = total_loss(loss, trainer.objective.l2, network.parameters())
            terms = trainer.objective.terms(loss, total, trainer.engine.device)
            weight = [] if loss.penalty is None else [torch.as_tensor(loss.weight, dtype=torch.float64)]
            return _Outcome({name: value.float().reshape(()) for name, value in terms.items()}, step.state, weight)

        outcome: _Outcome = torch.func.functional_call(self._networks[trainer], weights, (with_these_weights,))
        return outcome

    def _unstacked(self, stacked: Tensors) -> list[Tensors]:
        parts = {name: value.detach().unbind() for name, value in stacked.items()}
        return [{name: values[position] for name, values in parts.items()} for position in range(self._size)]


def _stacked(parts: list[Tensors]) -> Tensors:
    return {name: torch.stack([part[name] for part in parts]) for name in parts[0]}


def require_only_options(algorithm: Algorithm) -> None:
    """A private attribute or a cached property may have been computed from one run's value of an option."""
    if kept := kept_beside_options(algorithm):
        raise InputError(f"in a stack whose options differ, an algorithm cannot keep self.{min(kept)}")


class WithoutRequiresGrad(TorchFunctionMode):
    """Under `vmap` it is False for every tensor, so a sum over the trained weights would be empty."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if getattr(function, "__self__", None) is Tensor.requires_grad:
            raise InputError("in a stack, a loss cannot read requires_grad")
        return function(*arguments, **options or {})


def require_unchanged(weights: Iterable[Tensor]) -> None:
    """They are this step's copies, so a change to them would be lost."""
    if any(weight._version for weight in weights):
        raise InputError("in a stack, a loss cannot change a weight in place")
