"""A training is the steps on one network, with a readout for each run that shares them. It needs no Ray or MLflow."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ..backend.devices import NO_GPU_OPTIONS, GpuOptions
from ..backend.engine import running
from .readout import Hooks, Readout, TrainedRun
from .replay import trainer_for
from .setup import Setup
from .stack import Stack, StackPlan
from .state import RunState
from .trainer import RunTrainer


class Member(NamedTuple):
    """A run that is to be trained."""

    setup: Setup
    hooks: Hooks
    finish: Callable[[TrainedRun], None]
    position: int = 0
    """In the stack, if there is one. Members with one position differ only in their readouts."""


@dataclass(eq=False)
class Training:
    trainer: RunTrainer
    position: int
    readouts: dict[Readout, Callable[[TrainedRun], None]] = field(default_factory=dict)
    """Those of the runs that have not ended, each with its member's `finish`."""

    @property
    def step(self) -> int:
        return self.trainer.checkpointed.step

    def scores_at(self, step: int) -> bool:
        return any(readout.scores_at(step) for readout in self.readouts)

    def count(self, terms: dict[str, Tensor]) -> None:
        """Add the step that has just been trained to each run's curves and average."""
        for readout in list(self.readouts):
            if run := readout.count(terms):
                self.readouts.pop(readout)(run)

    def evaluate(self) -> None:
        """Score the runs for which that is due, and finish those that end here."""
        for readout in list(self.readouts):
            if run := readout.evaluate():
                self.readouts.pop(readout)(run)


def train(
    members: Iterable[Member],
    device: torch.device,
    threads: int = 1,
    gpu_options: GpuOptions = NO_GPU_OPTIONS,
    stack_plan: StackPlan | None = None,
) -> None:
    """Train each member to its end. Without a stack, all have one position."""
    if stack_plan:
        # A stack is compared with its runs' own passes, which must be the plain ones.
        gpu_options = gpu_options._replace(cuda_graphs=False, compile=False)
    with ExitStack() as engines:
        trainings = _resume(members, device, threads, gpu_options, engines)
        stack = Stack(stack_plan, device) if stack_plan else None
        for training in trainings:
            training.evaluate()
        while trainings := [training for training in trainings if training.readouts]:
            # Checkpoints may be of different steps. Whoever is ahead waits.
            step = min(training.step for training in trainings)
            due = {training.position: training for training in trainings if training.step == step}
            is_scored = any(training.scores_at(step + 1) for training in due.values())
            if stack:
                all_terms = stack.update({position: training.trainer for position, training in due.items()}, is_scored)
            else:
                all_terms = [training.trainer.update(is_scored) for training in due.values()]
            for training, terms in zip(due.values(), all_terms, strict=True):
                training.count(terms)
            for training in due.values():
                training.evaluate()


def _resume(
    members: Iterable[Member], device: torch.device, threads: int, gpu_options: GpuOptions, engines: ExitStack
) -> list[Training]:
    """Restore each member. Those that then have the same position, step and origin share one training."""
    trainings: dict[tuple[int, int, str | None], Training] = {}
    for setup, hooks, finish, position in members:
        with ExitStack() as own:
            engine = own.enter_context(
                running(setup.network, device, setup.precision, setup.chunk, setup.threads(threads), gpu_options)
            )
            if trainings:
                engine.feed = next(iter(trainings.values())).trainer.engine.feed
            trainer = trainer_for(setup, engine, hooks.warn)
            hooks.resume(state := RunState(trainer.checkpointed))
            if training := trainings.get(place := (position, state.trainer.step, state.trained_with)):
                state.trainer = training.trainer.checkpointed
                setup.network, setup.modules = training.trainer.network, training.trainer.modules
            else:
                training = trainings[place] = Training(trainer, position)
                engines.push(own.pop_all())
        training.readouts[Readout(setup, training.trainer.engine, state, hooks)] = finish
    return list(trainings.values())
