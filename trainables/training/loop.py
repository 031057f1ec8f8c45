"""The training loop, for one run or for several that train together. It needs neither Ray nor MLflow."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..backend.engine import running
from ..backend.gpu_options import NO_GPU_OPTIONS, GpuOptions
from .replay import trainer_for
from .setup import Setup
from .stack import Stack, StackPlan
from .state import RunState
from .trainer import RunTrainer
from .watcher import Hooks, TrainedRun, Watcher


class Member(NamedTuple):
    """A run that is to be trained."""

    setup: Setup
    hooks: Hooks
    finish: Callable[[TrainedRun], None]
    position: int = 0
    """In the stack, if there is one. Members with one position differ only in how they watch the same steps."""


@dataclass(eq=False)
class _Trained:
    """A network in training, and the runs that still watch it."""

    trainer: RunTrainer
    position: int
    watchers: dict[Watcher, Callable[[TrainedRun], None]]
    """Each with its member's `finish`."""

    @property
    def step(self) -> int:
        return self.trainer.checkpointed.step

    def finish_if_ended(self, watcher: Watcher, run: TrainedRun | None) -> None:
        if run:
            self.watchers.pop(watcher)(run)


def train(
    members: Iterable[Member],
    device: torch.device,
    threads: int = 1,
    gpu_options: GpuOptions = NO_GPU_OPTIONS,
    stack_plan: StackPlan | None = None,
) -> None:
    """Train each member to its end. Without a stack, all have one position."""
    with ExitStack() as engines:
        moved = unfinished = list(_start(members, device, threads, gpu_options, engines))
        stack = Stack(stack_plan, device) if stack_plan else None
        while True:
            for each in moved:
                for watcher in list(each.watchers):
                    each.finish_if_ended(watcher, watcher.check())
            if not (unfinished := [each for each in unfinished if each.watchers]):
                return
            # Checkpoints may be of different steps. Whoever is ahead waits.
            step = min(each.step for each in unfinished)
            moved = list({each.position: each for each in unfinished if each.step == step}.values())
            trainers = {each.position: each.trainer for each in moved}
            if stack:
                is_scored = any(watcher.scores_at(step + 1) for each in moved for watcher in each.watchers)
                all_terms = stack.update(trainers, is_scored)
            else:
                all_terms = [each.trainer.update() for each in moved]
            for each, terms in zip(moved, all_terms, strict=True):
                for watcher in list(each.watchers):
                    each.finish_if_ended(watcher, watcher.count(terms))


def _start(
    members: Iterable[Member], device: torch.device, threads: int, gpu_options: GpuOptions, engines: ExitStack
) -> Iterator[_Trained]:
    """Resume each member. Those that then have the same position, step and origin share one network."""
    started: dict[tuple[int, int, str | None], _Trained] = {}
    for setup, hooks, finish, position in members:
        with ExitStack() as own:
            engine = own.enter_context(
                running(setup.network, device, setup.precision, setup.chunk, setup.threads(threads), gpu_options)
            )
            if started:
                engine.feed = next(iter(started.values())).trainer.engine.feed
            trainer = trainer_for(setup, engine)
            hooks.resume(state := RunState(trainer.checkpointed))
            if shared := started.get(place := (position, state.trainer.step, state.trained_with)):
                state.trainer = shared.trainer.checkpointed
                setup.network, setup.modules = shared.trainer.network, shared.trainer.modules
            else:
                shared = started[place] = _Trained(trainer, position, {})
                engines.push(own.pop_all())
                yield shared
        shared.watchers[Watcher(setup, shared.trainer.engine, state, hooks)] = finish
