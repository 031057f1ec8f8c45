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
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...datasets.core.errors import InputError
from ...datasets.loading.batches import Batch
from ..algorithms import Algorithm, Trainer
from .objective import make_step, network_inputs, total_loss
from .trainer import RunTrainer

Tensors = dict[str, Tensor]
SHARED = {"number", "max_steps", "network", "modules", "random", "whole_graph"}
"""What of a trainer is right for every run of a stack."""
FIRST_COMPARED_STEPS = 4
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-6
"""Of the norm of a term, a state or the whole gradient."""


class StackDiffers(Exception):
    """A run's step in the stack is not its plain step. Those since the last comparison may be wrong too."""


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
        # In float64, which computes as Python does. As an integer tensor, `2 ** -option` would be 0.
        self._options = {
            name: torch.tensor(values, dtype=None if set(map(type, values)) == {bool} else torch.float64, device=device)
            for name, values in plan.options.items()
        }
        # It asks the user to write to torch's authors about an operator that is only computed run by run.
        warnings.filterwarnings("ignore", "There is a performance drop because we have not yet implemented")
        self._networks: dict[RunTrainer, _Networks] = {}

    def update(self, trainers: dict[int, RunTrainer], is_scored: bool) -> list[Tensors]:
        """As `RunTrainer.update`, for each of these. They are given by position, and have trained the same steps.

        A user's algorithm is compared with its plain step at first, and at every step that `is_scored`.
        """
        first = next(iter(trainers.values()))
        for trainer in reversed(trainers.values()):
            # A user's `lr_at` may draw. The first trainer comes last, and its draws go on into the shared pass.
            if trainer is first or trainer.objective.has_user_code:
                trainer.seed_step()
            trainer.start_step()
            if trainer not in self._networks:
                self._networks[trainer] = _Networks(trainer)
        if self._options and first.objective.has_user_code:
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
        is_compared = first.objective.has_user_code and (is_scored or first.number <= FIRST_COMPARED_STEPS)
        for position, trainer in trainers.items():
            networks, checkpointed = self._networks[trainer], trainer.checkpointed
            if is_compared:
                self._compare(trainer, own_terms[position], own_states[position], own_gradients[position])
            for name, weight in networks.weights.items():
                weight.grad = own_gradients[position].get(name)
            for name, buffer in networks.statistics.items():
                buffer.copy_(statistics[name][position])
            trainer.optimizer_step()
            # Views keep the whole stack's gradients alive, also once their run has ended.
            for weight in networks.weights.values():
                weight.grad = None
            # A checkpoint of a view would hold the whole stack's values.
            checkpointed.algorithm_state = {name: value.clone() for name, value in own_states[position].items()}
            checkpointed.step = trainer.number
            checkpointed.read_max_steps |= first.checkpointed.read_max_steps
            if penalty_weights:
                checkpointed.penalty_weight = penalty_weights[position]
        return [own_terms[position] for position in trainers]

    def _compare(self, trainer: RunTrainer, terms: Tensors, state: Tensors, gradients: Tensors) -> None:
        """Make the plain pass. The caller then overwrites the gradients, statistics and state that it leaves."""
        trainer.seed_step()
        trainer.start_step()
        trainer.backward(trainer.next_batch())
        weights = self._networks[trainer].weights

        def joined(gradient_of: Callable[[str], Tensor | None]) -> Tensors:
            found = [(gradient_of(name), weight) for name, weight in weights.items()]
            return {"gradient": torch.cat([(0 * own if each is None else each).flatten() for each, own in found])}

        for stacked, plain in [
            (terms, trainer.terms),
            (state, trainer.state),
            (joined(gradients.get), joined(lambda name: weights[name].grad)),
        ]:
            for name in stacked.keys() | plain.keys():
                if not (name in stacked and name in plain and _is_close(stacked[name], plain[name])):
                    kind = type(trainer.algorithm).__name__
                    raise StackDiffers(f"at step {trainer.number}, {kind}'s {name} in a stack is not what it is alone")

    def _loss(self, trainer: RunTrainer, batch: Batch, weights: Tensors, state: Tensors, options: Tensors) -> _Outcome:
        """That of one position. The trainer lends it its networks."""

        def with_these_weights() -> _Outcome:
            algorithm, network = trainer.algorithm.model_copy(update=options), trainer.network.train()
            with _WeightsFirst():
                outputs = trainer.engine.whole_batch(network, *network_inputs(batch), algorithm.needs_layers)
            step = make_step(shared_part(trainer, dict(state)), batch, outputs)
            with WithoutRequiresGrad() if trainer.objective.has_user_code else nullcontext():
                loss = algorithm.loss(step)
            total = total_loss(loss, trainer.settings.l2, network.parameters())
            terms = trainer.objective.terms(loss, total, trainer.engine.device)
            weight = [] if loss.penalty is None else [torch.as_tensor(loss.weight, dtype=torch.float64)]
            return _Outcome({name: value.float().reshape(()) for name, value in terms.items()}, step.state, weight)

        outcome: _Outcome = torch.func.functional_call(self._networks[trainer], weights, (with_these_weights,))
        return outcome

    def _unstacked(self, stacked: Tensors) -> list[Tensors]:
        parts = {name: value.detach().unbind() for name, value in stacked.items()}
        return [{name: values[position] for name, values in parts.items()} for position in range(self._size)]


def _is_close(stacked: Tensor, plain: Tensor) -> bool:
    """A run that diverges is left to its readouts."""
    stacked, plain = stacked.detach().double(), plain.detach().double()
    if not (stacked.isfinite().all() and plain.isfinite().all()):
        return bool(stacked.isfinite().all() == plain.isfinite().all())
    limit = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * plain.norm()
    return stacked.shape == plain.shape and bool((stacked - plain).norm() <= limit)


def _stacked(parts: list[Tensors]) -> Tensors:
    return {name: torch.stack([part[name] for part in parts]) for name in parts[0]}


class _SharedPart:
    def __init__(self, trainer: Trainer, state: dict[str, Tensor]) -> None:
        self._trainer, self.state = trainer, state

    def __getattr__(self, name: str) -> Any:
        if name not in SHARED:
            raise InputError(f"in a stack, a loss cannot use step.trainer.{name}")
        return getattr(self._trainer, name)


def shared_part(trainer: Trainer, state: dict[str, Tensor]) -> Trainer:
    return cast(Trainer, _SharedPart(trainer, state))


def require_only_options(algorithm: Algorithm) -> None:
    """A private attribute or a cached property may have been computed from one run's value of an option."""
    if kept := {*vars(algorithm), *(algorithm.__pydantic_private__ or ())} - type(algorithm).model_fields.keys():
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
