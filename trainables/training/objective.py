"""From a batch to the network's inputs, and from its outputs to the number that is minimised."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, SupportsFloat, cast

import torch
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ...datasets.loading.batches import Batch
from ..algorithms import Environment, Loss, Step, Trainer, UnlabelledOutputs, View
from .guards import StateCheck
from .setup import Setup


def network_inputs(batch: Batch) -> tuple[Tensor, list[int]]:
    """The inputs and then each view, with the number of rows of each environment in each. The target's come last."""
    parts = [batch.inputs, *batch.views, *_unlabelled_inputs(batch)]
    return torch.cat(parts) if parts[1:] else batch.inputs, _sizes(batch)


def _unlabelled_inputs(batch: Batch) -> list[Tensor]:
    return [batch.unlabelled.inputs, *batch.unlabelled.views] if batch.unlabelled else []


def _sizes(batch: Batch) -> list[int]:
    return [*batch.sizes * (1 + len(batch.views)), *map(len, _unlabelled_inputs(batch))]


def make_step(trainer: Trainer, batch: Batch, outputs: Sequence[Tensor]) -> Step:
    """Split the outputs for `network_inputs(batch)` by environment."""
    count, sizes = len(batch.sizes), _sizes(batch)
    labelled = count * (1 + len(batch.views))
    logits, features, *layers = (output.split_with_sizes(sizes) for output in outputs)
    labels = batch.labels.split_with_sizes(batch.sizes)
    targets = [None] * count if batch.targets is None else batch.targets.split(batch.sizes)
    attributes = [None] * count if batch.attributes is None else batch.attributes.split(batch.sizes)
    environments = [
        Environment(
            logits[number],
            labels[number],
            features[number],
            targets[number],
            views=[View(logits[part], features[part]) for part in range(count + number, labelled, count)],
            layers=[layer[number] for layer in layers],
            number=batch.numbers[number] if batch.numbers else number,
            attributes=attributes[number],
        )
        for number in range(count)
    ]
    unlabelled = None
    if batch.unlabelled:
        first, *views = map(View, logits[labelled:], features[labelled:])
        unlabelled = UnlabelledOutputs(first.logits, first.features, views, [layer[labelled] for layer in layers])
    step = Step(trainer.number, environments, trainer.state, unlabelled)
    step.batch, step.trainer = batch, trainer
    return step


def part_of(trainer: Trainer, allowed: set[str], place: str, **replaced: Any) -> Trainer:
    """What a fast path gives a loss in place of the trainer. It refuses the attributes that would be wrong there."""
    return cast(Trainer, _Part(trainer, allowed, place, replaced))


class _Part:
    def __init__(self, trainer: Trainer, allowed: set[str], place: str, replaced: dict[str, Any]) -> None:
        self._trainer, self._allowed, self._place = trainer, allowed, place
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        if name not in self._allowed:
            raise InputError(f"in {self._place}, a loss cannot use step.trainer.{name}")
        return getattr(self._trainer, name)


def as_tensor_option(values: list[float], device: torch.device) -> Tensor:
    """In float64, which computes as Python does. As an integer tensor, `2 ** -option` would be 0."""
    return torch.tensor(values, dtype=None if set(map(type, values)) == {bool} else torch.float64, device=device)


def total_loss(loss: Loss, l2: float, network_weights: Iterable[Tensor]) -> Tensor:
    total = loss.risk
    if loss.penalty is not None:
        total = total + _like(loss.penalty, loss.weight) * loss.penalty
    if l2:
        total = total + l2 * sum(weights.square().sum() for weights in network_weights)
    return total / _like(total, loss.divisor) if isinstance(loss.divisor, Tensor) or loss.divisor != 1 else total


def _like(term: Tensor, factor: float | Tensor) -> float | Tensor:
    """A factor rounds alike as a tensor and as Python's number."""
    return factor.to(term.dtype) if isinstance(factor, Tensor) and term.is_floating_point() else factor


class Objective:
    """It also checks what the algorithm hands over, and raises InputError for what could not train as meant."""

    def __init__(self, setup: Setup, network_parameters: list[nn.Parameter], parameters: list[nn.Parameter]) -> None:
        self._name, self.l2 = type(setup.algorithm).__name__, setup.spec.settings.l2
        self._network_parameters = network_parameters
        self._state_check = StateCheck(setup.algorithm, setup.modules, parameters) if setup.is_guarded else None

    def total(self, loss: Loss, must_learn: bool) -> Tensor:
        """The scalar to differentiate."""
        if self._state_check:
            self._check_loss(loss, must_learn)
        total = total_loss(loss, self.l2, self._network_parameters)
        if self._state_check:
            self._state_check.check_loss(total)
        return total

    def terms(self, loss: Loss, total: Tensor, device: torch.device) -> dict[str, Tensor]:
        """What the curves show of a loss, by their names."""
        penalty = {} if loss.penalty is None else {"penalty": loss.penalty.float()}
        return {"loss": total.float(), "risk": loss.risk.float()} | penalty | self.logs(loss.logs, device)

    def logs(self, values: dict[str, Tensor | float], device: torch.device) -> dict[str, Tensor]:
        return {f"algorithm/{name}": self._logged(name, value, device) for name, value in values.items()}

    def check_state(self, state: dict[str, Any]) -> None:
        if self._state_check:
            self._state_check.check_state(state)

    def checked_batch(self, batch: Batch) -> Batch:
        name = f"{self._name}.transform_batch"
        if not isinstance(batch, Batch):
            raise InputError(f"{name} must return a Batch, such as batch.replace(inputs=...)")
        parts = [batch.inputs, batch.labels, *batch.views, *([] if batch.targets is None else [batch.targets])]
        if any(len(part) != sum(batch.sizes) for part in parts):
            raise InputError(f"in {name}, the inputs, labels, targets and each view must all have sum(sizes) rows")
        if batch.attributes is not None and len(batch.attributes) != len(batch.labels):
            raise InputError(
                f"{name} changes the number of rows, so it must change `attributes` too, or set it to None"
            )
        if len(batch.numbers) != len(batch.sizes):
            # Its parts are no longer the run's environments.
            return batch.replace(numbers=(), environments=len(batch.sizes))
        return batch

    def _logged(self, name: str, value: Tensor | float, device: torch.device) -> Tensor:
        if not re.fullmatch(r"\w{1,100}", name, re.ASCII):
            raise InputError(f"{self._name} logs {name!r}, but a curve's name has only letters, digits and underscores")
        if isinstance(value, Tensor) and value.numel() == 1:
            return value.float().to(device, non_blocking=True)
        if isinstance(value, Tensor) or not isinstance(value, SupportsFloat):
            raise InputError(f"{self._name} logs {name!r}, which must be one number")
        return torch.full((), float(value), device=device)

    def _check_loss(self, loss: object, must_learn: bool) -> None:
        name = f"{self._name}.loss"
        if not isinstance(loss, Loss):
            raise InputError(f"{name} must return Loss(risk) or Loss(risk, penalty, weight), not {type(loss).__name__}")
        terms = [loss.risk] if loss.penalty is None else [loss.risk, loss.penalty]
        if not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms):
            raise InputError(f"in {name}, the risk and the penalty must each be a tensor that holds one number")
        if must_learn and not any(term.requires_grad for term in terms):
            raise InputError(f"{name} does not depend on the network, so nothing would be learnt")
        factors = [loss.divisor] if loss.penalty is None else [loss.weight, loss.divisor]
        if not all(isinstance(factor, SupportsFloat) for factor in factors):
            raise InputError(f"in {name}, the weight and the divisor must each be a number")
